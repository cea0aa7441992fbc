"""Rows that are stored encoded, and their decoding. A codec's library is imported when it is first used.

An encoded row describes itself: it is the length of a msgpack map as 4 little-endian bytes, that map, and a
payload. The map has the `codec` and its parameters. A row has its column's codec, or else `zstd`, which any
installation decodes. A row of no bytes stands for zeros.

A video row's payload is every packet from a key frame up to its own. So the rows of one group of pictures are
prefixes of each other, which lets them share their bytes and be decoded in one go.
"""

import functools
import importlib.util
from collections.abc import Mapping
from typing import Any

import msgpack

from ...errors import InvalidRequest
from ...frame import Array
from . import stills, video

# Each codec's modules, and the extra that installs them.
_NEEDS = {
    "jpeg": ("simplejpeg", "images"),
    "png": ("PIL", "images"),
    "zstd": ("zstandard", ""),
    "video": ("av", "video"),
}
_LENGTH_BYTES = 4


@functools.cache
def is_installed(codec: str) -> bool:
    return codec in _NEEDS and importlib.util.find_spec(_NEEDS[codec][0]) is not None


def how_to_install(codec: str) -> str:
    return f"install replayserve's {_NEEDS[codec][1]!r} extra" if codec in _NEEDS else "upgrade replayserve"


def row_header(codec: str, **parameters: Any) -> bytes:
    """The bytes that go before a payload."""
    packed = msgpack.packb({"codec": codec, **parameters})
    return len(packed).to_bytes(_LENGTH_BYTES, "little") + packed


def split_row(row: memoryview) -> tuple[dict[str, Any], memoryview]:
    """A row's codec and parameters, and its payload."""
    start = _LENGTH_BYTES + int.from_bytes(row[:_LENGTH_BYTES], "little")
    return msgpack.unpackb(row[_LENGTH_BYTES:start]), row[start:]


def decode_prefixes(row: memoryview, outs: Mapping[int, Array]) -> None:
    """Decode `row[:size]` into `outs[size]`, which is C-contiguous, for each size.

    Damaged bytes raise nearly any kind of exception.
    """
    parameters, payload = split_row(row)
    codec, header_bytes = parameters["codec"], len(row) - len(payload)
    if codec in _NEEDS and not is_installed(codec):
        raise InvalidRequest(
            f"frames that are stored as {codec} cannot be decoded here; {how_to_install(codec)}"
        )
    if codec == "video":
        video.decode_run(parameters, payload, {size - header_bytes: out for size, out in outs.items()})
        return
    for size, out in outs.items():
        stills.DECODERS[codec](parameters, payload[: size - header_bytes], out)
