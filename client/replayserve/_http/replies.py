"""Reads a reply's body into memory, or turns it into an error, for either kind of connection."""

import json
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from typing import Any

import zstandard

from .. import errors, frame
from .messages import BrokenReply, Response

Allocate = Callable[[int], frame.Array]

_PART_BYTES = 1 << 20
_MAX_BODY_BYTES = 5 << 30  # a frame holds at most 4 GiB
_MAX_REFUSAL_BYTES = 1 << 20
_FIRST_BYTES = (b"", b"{", b"\x84")  # how JSON or a frame can begin


@dataclass(slots=True)
class Reply:
    body: Any
    wire_bytes: int  # this and `seconds` are 0 unless `read_body` has measured them
    seconds: float  # from the head's arrival to the body's
    content: Any = None  # what the request's `parse` made of the body


def check_success(url: str, response: Response, *, decodes: bool) -> None:
    """Refuse what a proxy sent in the server's place, such as a page to log in on."""
    if response.fields.get("content-type", "").lower().startswith("text/html"):
        raise errors.Error(
            f"{url} answered with a web page ({_excerpt(response.read(4096))}); is it a replayserve server?",
            response.status,
        )
    encoding = response.fields.get("content-encoding", "").lower()
    if encoding not in ("", "identity") and not (decodes and encoding == "zstd"):
        raise errors.Error(
            f"{url} answered in the Content-Encoding {encoding!r:.40}, which was not asked for; "
            "turn off the proxy's compression",
            response.status,
        )


def read_body(response: Response, allocate: Allocate) -> Reply:
    """Read and decompress the body, into the exactly sized memory of the last call of `allocate`."""
    started, size = time.perf_counter(), response.length
    if size is not None and size > _MAX_BODY_BYTES:
        raise BrokenReply(f"its reply claims to have {size:,} bytes")
    is_compressed = response.fields.get("content-encoding", "").lower() == "zstd"
    if size is not None and not is_compressed:
        body = allocate(size)
        response.read_into(body.data)
        return Reply(body, size, time.perf_counter() - started)
    if size is None:
        parts = list(iter(lambda: response.read(_PART_BYTES), b""))
    else:
        parts = [whole := bytearray(size)]  # type: ignore[list-item]
        response.read_into(memoryview(whole))
    seconds = time.perf_counter() - started
    if is_compressed:
        body = _decompressed(parts[0] if len(parts) == 1 else b"".join(parts), allocate)
    else:
        body = _joined(parts, allocate)
    return Reply(body, sum(map(len, parts)), seconds)


def parse_body(url: str, response: Response, body: frame.Array, parse: Callable[[Any], Any]) -> Any:
    """Parse the body. `parse` must raise ValueError for content that a replayserve server never sends."""
    try:
        return parse(body)
    except ValueError as error:
        if response.ends_at_close and bytes(body[:1]) in _FIRST_BYTES:
            raise BrokenReply(f"the reply was cut off: {error}") from error
        raise errors.Error(
            f"{url} answered with {bytes(body[:60])!r} ({error}); is it a replayserve server?",
            response.status,
        ) from None


def read_refusal(response: Response) -> errors.Error:
    text = b""
    while len(text) < _MAX_REFUSAL_BYTES and (part := response.read(_MAX_REFUSAL_BYTES)):
        text += part
    try:
        problem = json.loads(text)
        if isinstance(problem["detail"], str):
            kind = errors.BY_CODE.get(problem["code"], errors.Error)
            error = kind(problem["detail"], response.status, problem["code"])
            if isinstance(error, errors.Timeout):
                error.setting = problem.get("setting")
            return error
    except (ValueError, KeyError, TypeError, RecursionError):
        is_problem = response.fields.get("content-type", "").startswith("application/problem+json")
        if is_problem and response.ends_at_close:
            raise BrokenReply("the reply was cut off") from None
    words = f": {_excerpt(text)}" if text.strip() else ""
    return errors.Error(
        f"HTTP {response.status} {response.reason}, from a proxy or another kind of server{words}",
        response.status,
    )


def retry_after(response: Response) -> float | None:
    """Return Retry-After in seconds. A date is compared with the reply's Date, since clocks may differ."""
    value = response.fields.get("retry-after", "")
    if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", value):
        return float(value)
    if (then := _timestamp(value)) is None:
        return None
    return max(0.0, then - (_timestamp(response.fields.get("date", "")) or time.time()))


def _timestamp(date: str) -> float | None:
    try:
        parts = parsedate_tz(date)
        return mktime_tz(parts) if parts else None
    except (ValueError, OverflowError, IndexError):
        return None


def _excerpt(text: bytes) -> str:
    """The first words of a text or a web page."""
    words = re.sub(r"<[^<>]*>", " ", text[:4096].decode(errors="replace")).split()
    return repr(" ".join(words)[:200])


def _joined(parts: list[bytes], allocate: Allocate) -> frame.Array:
    body, filled = allocate(sum(map(len, parts))), 0
    for part in parts:
        body.data[filled : filled + len(part)] = part
        filled += len(part)
    return body


def _decompressed(compressed: bytes, allocate: Allocate) -> frame.Array:
    decompressor = zstandard.ZstdDecompressor()
    try:
        # The server sends one zstd frame that gives its size, which can be decoded in place.
        if 0 < (size := zstandard.frame_content_size(compressed)) <= _MAX_BODY_BYTES:
            body, reader = allocate(size), decompressor.stream_reader(compressed, read_across_frames=True)
            if reader.readinto(body) == size and not reader.read(1):
                return body
        parts = []
        while compressed:
            decoder = decompressor.decompressobj()
            parts.append(decoder.decompress(compressed))
            if not decoder.eof:
                raise BrokenReply("the compressed reply was cut off")
            compressed = decoder.unused_data
    except zstandard.ZstdError as error:
        raise BrokenReply(f"its reply is not valid zstd: {error}") from error
    return _joined(parts, allocate)
