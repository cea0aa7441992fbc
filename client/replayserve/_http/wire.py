"""A connected socket with a limit on silence, up to the head of the final reply.

Both kinds of connection use it, because http.client, which is under urllib3, neither waits for
`100 Continue` nor skips any other interim reply.
"""

import os
import re
import select
import socket
import ssl
import struct
from collections.abc import Callable
from contextlib import suppress

from .messages import BrokenReply, Request

_RECEIVE_BYTES = 1 << 16
_MAX_HEAD_BYTES = 1 << 18
_MAX_INTERIM_REPLIES = 10_000
_CONTINUE_SECONDS = 1.0  # as in curl
_END_OF_HEAD = re.compile(rb"\n\r?\n")
_STATUS = re.compile(rb"HTTP/1\.[01] ([1-9]\d\d)\b")
_NOT_READY = (TimeoutError, BlockingIOError, ssl.SSLWantReadError)


def socket_options(timeout: float) -> list[tuple[int, int, int]]:
    """Keep-alive probes find a dead peer while a reply may rightly take an hour.

    They are not sent while data is unacknowledged, which `TCP_USER_TIMEOUT` covers.
    """
    tcp = {
        "TCP_NODELAY": 1,
        "TCP_KEEPIDLE": 10,
        "TCP_KEEPALIVE": 10,  # the same option on macOS
        "TCP_KEEPINTVL": 5,
        "TCP_KEEPCNT": 4,
        "TCP_USER_TIMEOUT": round(1000 * min(max(timeout, 30), 3600)),
    }
    return [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)] + [
        (socket.IPPROTO_TCP, getattr(socket, name), value)
        for name, value in tcp.items()
        if hasattr(socket, name)
    ]


class Wire:
    def __init__(self, connected: socket.socket, *, kernel_timeouts: bool = False):
        """With `kernel_timeouts`, the kernel enforces the limit on silence instead of Python.

        Under Python's time-outs a large reply takes dozens of reads, and after each the thread waits up to 5
        ms for a busy trainer to give up the GIL. Under the kernel's, it takes one read.
        """
        self._socket = connected
        self.pending = b""  # received, and not yet consumed
        self._kernel_timeouts = kernel_timeouts and os.name == "posix"
        self._receive_flags = socket.MSG_WAITALL if self._kernel_timeouts else 0
        self._silence: float | None = None
        self._interim_replies = 0
        if self._kernel_timeouts:
            connected.settimeout(None)
            self._readable = select.poll()
            self._readable.register(connected, select.POLLIN)

    def allow_silence(self, seconds: float) -> None:
        if not self._kernel_timeouts:
            self._socket.settimeout(seconds)
        elif seconds != self._silence:
            self._silence = seconds
            timeval = struct.pack("ll", *divmod(max(1, round(seconds * 1e6)), 1_000_000))
            for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
                self._socket.setsockopt(socket.SOL_SOCKET, option, timeval)

    def send(self, data: bytes | memoryview) -> None:
        try:
            if self._kernel_timeouts:
                self._socket.sendall(data)
                return
            rest = memoryview(data)
            while rest:  # Python's time-out would apply to all of a `sendall`, however well it was going
                rest = rest[self._socket.send(rest) :]
        except BlockingIOError:
            raise TimeoutError from None

    def send_body(self, request: Request, silence: float) -> bool:
        """Send the body. Returns False if that stopped early, because the peer began its final reply."""
        if "Expect" in request.headers and self._is_answered(min(_CONTINUE_SECONDS, silence)):
            return False
        for number, chunk in enumerate([request.body] if isinstance(request.body, bytes) else request.body):
            if number and self._is_answered(0):
                return False
            self.allow_silence(silence)
            try:
                self.send(chunk)
            except OSError:
                if self.has_refused():
                    return False
                raise
        return True

    def has_refused(self) -> bool:
        """Whether a failed send was caused by the peer replying and no longer reading."""
        try:
            return self._is_answered(0)
        except OSError:
            return False

    def poll(self, may_go_on: Callable[[], bool]) -> None:
        """Stay awake until there is something to receive. With TLS, or outside POSIX, it returns at once."""
        while self._kernel_timeouts and not self._readable.poll(0) and may_go_on():
            pass

    def await_head(self) -> int:
        """Receive until `pending` starts with the head of the final reply, and give that head's size."""
        while not (self.pending and (size := self._final_head_size())):
            self.receive_more()
        self._interim_replies = 0
        return size

    def receive(self, most: int) -> bytes:
        """Receive up to `most` bytes. The result is empty once the peer has closed."""
        if self.pending:
            part, self.pending = self.pending[:most], self.pending[most:]
            return part
        return self._receive(most)

    def receive_more(self) -> None:
        """Add to `pending`."""
        if not (part := self._receive(_RECEIVE_BYTES)):
            raise BrokenReply("the connection was closed before the reply was whole")
        self.pending += part

    def receive_into(self, memory: memoryview) -> None:
        """Fill all of `memory`."""
        size = len(memory)
        filled = min(len(self.pending), size)
        memory[:filled], self.pending = self.pending[:filled], self.pending[filled:]
        try:
            while filled < size:
                if not (count := self._socket.recv_into(memory[filled:], 0, self._receive_flags)):
                    raise BrokenReply(f"the reply was cut off after {filled:,} of {size:,} bytes")
                filled += count
        except BlockingIOError:
            raise TimeoutError from None

    def interrupt(self) -> None:
        with suppress(OSError):
            # The TLS socket's own method would take its state away from the thread that is reading.
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def close(self, *, abort: bool = False) -> None:
        if abort:  # drop unsent data, so that this request cannot arrive after later ones
            with suppress(OSError):
                self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self._socket.close()

    def __del__(self) -> None:
        self._socket.close()

    def _receive(self, most: int) -> bytes:
        try:
            return self._socket.recv(most)
        except BlockingIOError:
            raise TimeoutError from None

    def _is_answered(self, seconds: float) -> bool:
        """Whether the final reply is here. The wait also ends when an interim reply comes."""
        self._socket.settimeout(seconds)
        try:
            self.receive_more()
        except _NOT_READY:
            pass
        finally:
            if self._kernel_timeouts:
                self._socket.settimeout(None)
        return bool(self._final_head_size())

    def _final_head_size(self) -> int:
        """Drops the interim replies from `pending`. Gives 0 until a final head is whole."""
        while self.pending:
            status = _STATUS.match(self.pending)
            if not status and len(self.pending) >= len(b"HTTP/1.1 200"):
                raise BrokenReply(f"it answered with {self.pending[:40]!r}, which is not HTTP")
            end = _END_OF_HEAD.search(self.pending)
            if not status or not end:
                break
            if status[1] >= b"200":
                return end.end()
            self.pending = self.pending[end.end() :]
            self._interim_replies += 1
        if len(self.pending) > _MAX_HEAD_BYTES or self._interim_replies > _MAX_INTERIM_REPLIES:
            raise BrokenReply("the head of its reply has no end")
        return 0
