"""The interface between the retry loop and the two kinds of connection.

A connection reports every failure as an `OSError`, and silence as a `TimeoutError`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from .address import Origin

# A body this large is announced with `Expect: 100-continue`, so that the server can refuse it unsent.
LARGE_BODY_BYTES = 1 << 20


class ConnectTimeout(TimeoutError):
    """Nothing accepted the connection in time, so there may be no server at all."""


class BrokenReply(ConnectionError):
    """A reply was cut off, or is not HTTP."""


class Chunks(Protocol):
    """A body that is sent in parts, and can be sent again."""

    nbytes: int

    def __iter__(self) -> Iterator[Any]: ...


@dataclass(slots=True)
class Request:
    method: str
    origin: Origin
    target: str  # the path and the query
    headers: dict[str, str]
    body: bytes | Chunks
    body_bytes: int


class Response(Protocol):
    """A final reply whose head has been read."""

    status: int
    reason: str
    fields: Mapping[str, str]  # by lower-case name
    length: int | None  # the size of the whole body, if the head gives it
    ends_at_close: bool  # if so, a body that was cut off cannot be told from a whole one

    def read(self, most: int) -> bytes:
        """The next part of the body, which is empty only at its end."""

    def read_into(self, body: memoryview) -> None:
        """Read the whole body into `body`, which must have exactly `length` bytes."""


class Connection(Protocol):
    """Carries one request at a time."""

    def exchange(self, request: Request, silence: float, head_silence: float) -> Response:
        """Send the request and read the reply's head.

        The peer may be silent for `head_silence` seconds before that head, and otherwise for `silence`.
        """

    def finish(self) -> bool:
        """End the exchange, and return whether the connection can be reused."""

    def interrupt(self) -> None:
        """Wake the thread that is using this connection."""

    def close(self, *, abort: bool = False) -> None:
        """Close the connection. With `abort`, data that is still unsent is dropped."""
