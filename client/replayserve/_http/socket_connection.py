"""HTTP/1.1 on a plain socket, for the frequent calls: batches, adds and priorities.

A request leaves in one send, and a reply is read straight into its final memory.
"""

import re
import socket
import ssl
import threading
from collections.abc import Mapping

from .address import Origin
from .messages import LARGE_BODY_BYTES, BrokenReply, ConnectTimeout, Request
from .polling import Polling
from .wire import Wire, socket_options

_MAX_LINE_BYTES = 1 << 16
_PROMPT_REPLY_SECONDS = 0.001
_CHUNK_SIZE = re.compile(rb"([0-9A-Fa-f]{1,15})[ \t]*(;.*)?")


class SocketResponse:
    def __init__(self, wire: Wire, head: bytes):
        first, *lines = head.decode("latin-1").rstrip().split("\n")
        self.status, self.reason = int(first[9:12]), first[12:].strip()
        fields = {}
        for line in lines:
            name, _, value = line.partition(":")
            fields[name.lower()] = value.strip()
        self.fields: Mapping[str, str] = fields
        self._wire = wire
        self._is_chunked = False
        self.length: int | None = None
        if self.status in (204, 304):
            self.length = 0
        elif "transfer-encoding" in fields:
            self._is_chunked = fields["transfer-encoding"].lower().endswith("chunked")
        elif (length := fields.get("content-length")) is not None:
            if not length.isdecimal() or len(length) > 18:
                raise BrokenReply(f"its reply has the Content-Length {length!r:.40}")
            self.length = int(length)
        self.ends_at_close = self.length is None and not self._is_chunked
        wants_close = first[7] == "0" or "close" in fields.get("connection", "").lower()  # "0" is HTTP/1.0
        self.will_close = self.ends_at_close or wants_close
        self.is_read = self.length == 0
        self._left = self.length or 0  # unread bytes of the body, or of the current chunk

    def read(self, most: int) -> bytes:
        if self.ends_at_close:
            return self._wire.receive(most)
        if self._is_chunked and not self._left and not self.is_read:
            self._begin_chunk()
        if self.is_read:
            return b""
        if not (part := self._wire.receive(min(most, self._left))):
            raise BrokenReply("the reply was cut off")
        self._left -= len(part)
        if not self._left:
            if not self._is_chunked:
                self.is_read = True
            elif self._line():
                raise BrokenReply("a chunk of its reply is longer than it said")
        return part

    def read_into(self, body: memoryview) -> None:
        self._wire.receive_into(body)
        self.is_read = True

    def _begin_chunk(self) -> None:
        line = self._line()
        if not (size := _CHUNK_SIZE.fullmatch(line)):
            raise BrokenReply(f"a chunk of its reply has the size {line[:40]!r}")
        self._left = int(size[1], 16)
        if not self._left:
            while self._line():  # trailers
                pass
            self.is_read = True

    def _line(self) -> bytes:
        wire = self._wire
        while (end := wire.pending.find(b"\n")) < 0:
            if len(wire.pending) > _MAX_LINE_BYTES:
                raise BrokenReply("a line between the chunks of its reply has no end")
            wire.receive_more()
        return wire.receive(end + 1).rstrip(b"\r\n")


class SocketConnection:
    def __init__(self, origin: Origin, tls: ssl.SSLContext | None, connect_seconds: float, timeout: float):
        try:
            connected = socket.create_connection((origin.host, origin.port), connect_seconds)
            try:
                for option in socket_options(timeout):
                    connected.setsockopt(*option)
                if tls:
                    connected = tls.wrap_socket(connected, server_hostname=origin.host)
            except BaseException:
                connected.close()
                raise
        except TimeoutError as error:
            raise ConnectTimeout from error
        self._wire = Wire(connected, kernel_timeouts=tls is None)
        self._response: SocketResponse | None = None
        self._polling = Polling(_PROMPT_REPLY_SECONDS)

    def exchange(self, request: Request, silence: float, head_silence: float) -> SocketResponse:
        wire = self._wire
        wire.allow_silence(silence)
        is_sent = self._send(request, silence)
        if head_silence != silence:
            wire.allow_silence(head_silence)
        # Any other thread would keep taking the GIL from a trainer.
        if self._polling.start_waiting() and threading.current_thread() is threading.main_thread():
            wire.poll(self._polling.may_go_on)
        response = self._response = SocketResponse(wire, wire.receive(wire.await_head()))
        self._polling.note_arrival()
        if head_silence != silence:
            wire.allow_silence(silence)
        if not is_sent:  # the peer would take the next request for the rest of this one's body
            response.will_close = True
        return response

    def finish(self) -> bool:
        response, self._response = self._response, None
        return response is not None and response.is_read and not (response.will_close or self._wire.pending)

    def interrupt(self) -> None:
        self._wire.interrupt()

    def close(self, *, abort: bool = False) -> None:
        self._wire.close(abort=abort)

    def _send(self, request: Request, silence: float) -> bool:
        """Send the request, and return whether all of it was sent before the peer replied."""
        lines = "".join([f"{name}: {value}\r\n" for name, value in request.headers.items()])
        head = f"{request.method} {request.target} HTTP/1.1\r\n{lines}\r\n".encode("latin-1")
        body = request.body
        if request.body_bytes >= LARGE_BODY_BYTES:
            self._wire.send(head)
            return self._wire.send_body(request, silence)
        try:
            self._wire.send(head + body if isinstance(body, bytes) else b"".join([head, *body]))
        except OSError:
            if self._wire.has_refused():
                return False
            raise
        return True
