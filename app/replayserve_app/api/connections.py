"""uvicorn's HTTP connection, extended to limit the number of connections and to drop clients that stall."""

import asyncio
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar

from starlette.types import Scope
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from replayserve._http.polling import Polling

_MAX_HEAD_BYTES = 1 << 20
_PROGRESS_SECONDS = 2  # how often the pace of a body or a reply is judged
_PROMPT_REQUEST_SECONDS = 0.0002


@dataclass(slots=True)
class _Progress:
    """How far a body has arrived, or how far a client has read its reply."""

    judged_at: float
    judged_position: int
    moved_at: float
    position: int


class _JoiningWriter:
    """Stands in for the transport of uvicorn's replies, which it writes as a head and then a body.

    In one piece, a small reply saves a system call on each side, and wakes its client only once.
    """

    def __init__(self, transport: asyncio.Transport):
        self._transport, self.close, self.is_closing = transport, transport.close, transport.is_closing
        self._held: list[bytes] | None = None

    def join_next_two(self) -> None:
        self._held = []

    def write(self, data: bytes) -> None:
        if self._held is None:
            self._transport.write(data)
        elif not self._held:
            self._held.append(data)
        else:
            parts, self._held = [*self._held, data], None
            self._transport.writelines(parts)


class Connection(HttpToolsProtocol):
    max_open: ClassVar[int] = 1 << 30
    _idle: ClassVar[dict["Connection", None]] = {}  # those with no request in progress, longest idle first
    _in_head: ClassVar[dict["Connection", float]] = {}  # when each began to wait for a request's headers
    _transferring: ClassVar[dict["Connection", _Progress]] = {}
    _head_bytes = _received_bytes = 0
    _is_over_limit = _is_in_body = False

    @classmethod
    def drop_stalled(cls, seconds: float, may_go_on: Callable[[Scope, int], bool]) -> int:
        """Abort the connections that have stalled, and return how many there were.

        Headers may take `seconds` to arrive, and a reply may go unread for as long. For other transfers
        `may_go_on` decides, given the request and the bytes that it has moved since it was last judged.
        """
        now = time.monotonic()
        stalled = {connection for connection, since in cls._in_head.items() if now - since > seconds}
        for connection, progress in cls._transferring.items():
            position = connection.bytes_moved()
            if position != progress.position:
                progress.position, progress.moved_at = position, now
            if connection.flow.write_paused and now - progress.moved_at > seconds:
                stalled.add(connection)
            elif now - progress.judged_at >= _PROGRESS_SECONDS:
                moved = abs(position - progress.judged_position)
                progress.judged_at, progress.judged_position = now, position
                is_clients_turn = connection.flow.write_paused or not connection.flow.read_paused
                if is_clients_turn and connection.scopes and not may_go_on(connection.scopes[0], moved):
                    stalled.add(connection)
        for connection in stalled:
            connection.transport.abort()
        return len(stalled)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.scopes: deque[Any] = deque()  # the request being answered, then any that are pipelined
        self._polling = Polling(_PROMPT_REQUEST_SECONDS)
        self._writer: Any = _JoiningWriter(transport)
        self._is_over_limit = len(self.connections) > self.max_open and not self._make_room()
        self._idle[self], self._in_head[self] = None, time.monotonic()
        if self.client and self.client[0] in ("127.0.0.1", "::1"):
            # Loopback has no congestion. Where the system's default is BBR, its pacing slows large replies.
            with suppress(AttributeError, OSError):
                transport.get_extra_info("socket").setsockopt(
                    socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno"
                )

    def connection_lost(self, exc: Exception | None) -> None:
        for tracked in (self._idle, self._in_head, self._transferring):
            tracked.pop(self, None)
        self.scopes.clear()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._received_bytes += len(data) * self._is_in_body
        if self._is_in_body:
            self._track()
        elif self in self._in_head:
            self._head_bytes += len(data)
            if self._head_bytes > _MAX_HEAD_BYTES:
                self.transport.abort()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._polling.note_arrival()
        self._in_head[self], self._head_bytes = time.monotonic(), 0

    def on_headers_complete(self) -> None:
        self._in_head.pop(self, None)
        self._idle.pop(self, None)
        self.scopes.append(self.scope)
        self._is_in_body = True
        super().on_headers_complete()
        self.cycle.transport, self.scopes[-1]["join_head_and_body"] = self._writer, self._writer.join_next_two
        if self._is_over_limit:
            self.scopes[-1]["is_over_max_connections"], self.cycle.keep_alive = True, False

    def on_message_complete(self) -> None:
        self.scope["has_arrived"] = True  # type: ignore[typeddict-unknown-key]
        self._is_in_body = False
        self._untrack()
        super().on_message_complete()

    def on_response_complete(self) -> None:
        if self.scopes:
            self.scopes.popleft()
            if not self.scopes:
                self._idle[self] = None
        super().on_response_complete()
        if self._polling.start_waiting():
            self.loop.call_soon(self._poll)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._track()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._untrack()

    def bytes_moved(self) -> int:
        return self._received_bytes - self.transport.get_write_buffer_size()

    def _poll(self) -> None:
        """Keep the loop awake, since it sleeps only when no callback is due."""
        if not self.scopes and self._polling.may_go_on():
            self.loop.call_soon(self._poll)

    def _track(self) -> None:
        if self not in self._transferring:
            now, position = time.monotonic(), self.bytes_moved()
            self._transferring[self] = _Progress(now, position, now, position)

    def _untrack(self) -> None:
        if not (self._is_in_body or self.flow.write_paused):
            self._transferring.pop(self, None)

    def _make_room(self) -> bool:
        """Close an idle or else a waiting connection, whose client can safely retry. False if none is."""
        waiting = (
            other
            for other in self.connections
            if isinstance(other, Connection) and other.scopes and other.scopes[0].get("is_waiting")
        )
        # One that has only just been accepted is idle too, but its request may not have been read yet.
        used = (other for other in self._idle if other.cycle)
        closed = next(used, None) or next(waiting, None) or next(iter(self._idle), None)
        if closed:
            self._idle.pop(closed, None)
            self.connections.discard(closed)
            closed.transport.abort()
        return closed is not None
