"""One process's connections: those that are idle, and those that another thread may interrupt."""

import ssl
import threading
from collections import defaultdict, deque
from contextlib import suppress

from .._forks import ProcessBound
from .address import Origin
from .messages import Connection
from .socket_connection import SocketConnection

_MOST_IDLE = 16  # of each kind, to each origin
_CONNECT_SECONDS = 5.0


class Interrupter(ProcessBound):
    """Lets another thread cut short the requests that were made with this interrupter."""

    def __init__(self) -> None:
        super().__init__()
        self.interrupted = threading.Event()
        self.connections: set[Connection] = set()

    def interrupt(self) -> None:
        if not self.is_inherited:
            self.interrupted.set()
            for connection in self.connections.copy():
                connection.interrupt()


class Pool:
    """Keeps idle connections for reuse. It needs no lock, since each operation on a deque is atomic."""

    def __init__(self, timeout: float):
        self._timeout = timeout
        self._idle: dict[tuple[Origin, bool], deque[Connection]] = defaultdict(deque)

    def take(self, origin: Origin, frequent: bool, tls: ssl.SSLContext | None, silence: float) -> Connection:
        try:
            return self._idle[origin, frequent].pop()
        except IndexError:
            pass
        if frequent:
            return SocketConnection(origin, tls, min(silence, _CONNECT_SECONDS), self._timeout)
        from .urllib3_connection import Urllib3Connection  # here, so that importing the SDK stays quick

        return Urllib3Connection(origin, tls, min(silence, _CONNECT_SECONDS), self._timeout)

    def put_back(self, origin: Origin, frequent: bool, connection: Connection) -> None:
        idle = self._idle[origin, frequent]
        if len(idle) < _MOST_IDLE:
            idle.append(connection)
        else:
            connection.close()

    def close_idle(self) -> None:
        """Close the idle connections. Dropping them is not enough, as an error's traceback may hold one."""
        for idle in self._idle.copy().values():
            with suppress(IndexError):
                while True:
                    idle.pop().close()
