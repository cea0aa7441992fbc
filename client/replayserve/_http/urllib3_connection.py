"""HTTP through urllib3, for all but the frequent calls.

This uses urllib3's connections and not its pools, whose requests cannot be interrupted from another thread.
"""

import http.client
import io
import socket
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from urllib3 import HTTPResponse, exceptions
from urllib3.connection import HTTPConnection, HTTPSConnection

from .address import Origin
from .messages import BrokenReply, ConnectTimeout, Request
from .wire import Wire, socket_options

_PART_BYTES = 1 << 20


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except exceptions.NewConnectionError as error:
        raise ConnectionError(str(error.__cause__ or error)) from error
    except (exceptions.ConnectTimeoutError, exceptions.ReadTimeoutError) as error:
        raise TimeoutError from error
    except (exceptions.HTTPError, http.client.HTTPException) as error:
        raise BrokenReply(f"the reply was cut off or malformed: {error}") from error


class _FinalReply(io.RawIOBase):
    """Stands in for the socket. It first replays what was already received of the final reply."""

    def __init__(self, received: bytes, connected: socket.socket):
        self._received = io.BytesIO(received)
        self._rest = connected.makefile("rb", buffering=0)

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, memory: Any) -> int | None:
        return self._received.readinto(memory) or self._rest.readinto(memory)

    def close(self) -> None:
        self._rest.close()
        super().close()


class Urllib3Response:
    def __init__(self, response: HTTPResponse):
        self._response = response
        self.status, self.reason = response.status, response.reason or ""
        self.fields: Mapping[str, str] = {name.lower(): value for name, value in response.headers.items()}
        self.length = response.length_remaining
        self.ends_at_close = self.length is None and not response.chunked
        self.is_read = self.length == 0

    def read(self, most: int) -> bytes:
        with _as_os_errors():
            part = self._response.read(most)
        self.is_read = not part or self._response.length_remaining == 0
        return part

    def read_into(self, body: memoryview) -> None:
        filled = 0
        while part := self.read(_PART_BYTES):
            body[filled : filled + len(part)] = part
            filled += len(part)
        if filled != len(body):
            raise BrokenReply(f"the reply was cut off after {filled:,} of {len(body):,} bytes")

    def close(self) -> None:
        self._response.close()


class Urllib3Connection:
    def __init__(self, origin: Origin, tls: ssl.SSLContext | None, connect_seconds: float, timeout: float):
        options: dict[str, Any] = {"timeout": connect_seconds, "socket_options": socket_options(timeout)}
        self._connection = (
            HTTPSConnection(origin.host, origin.port, ssl_context=tls, **options)
            if tls
            else HTTPConnection(origin.host, origin.port, **options)
        )
        try:
            with _as_os_errors():
                self._connection.connect()
        except BaseException as error:
            self._connection.close()
            if isinstance(error, TimeoutError):
                raise ConnectTimeout from error
            raise
        wire = self._wire = Wire(self._connection.sock)

        def read_final_reply(connected: socket.socket, *arguments: Any, **options: Any) -> Any:
            source: Any = _FinalReply(wire.pending, connected)
            wire.pending = b""
            return http.client.HTTPResponse(source, *arguments, **options)

        self._connection.response_class = read_final_reply  # type: ignore[assignment]
        self._response: Urllib3Response | None = None
        self._is_sent = False

    def exchange(self, request: Request, silence: float, head_silence: float) -> Urllib3Response:
        connection, wire = self._connection, self._wire
        connection.timeout = silence
        with _as_os_errors():
            connection.request(
                request.method,
                request.target,
                headers=request.headers,
                preload_content=False,
                decode_content=False,
            )
            self._is_sent = not request.body_bytes or wire.send_body(request, silence)
            wire.allow_silence(head_silence)
            wire.await_head()
            self._response = Urllib3Response(connection.getresponse())
        return self._response

    def finish(self) -> bool:
        response, self._response = self._response, None
        if response is None:
            return False
        response.close()
        return self._is_sent and response.is_read and not self._connection.is_closed

    def interrupt(self) -> None:
        self._wire.interrupt()

    def close(self, *, abort: bool = False) -> None:
        self._wire.close(abort=abort)
        self._connection.close()
