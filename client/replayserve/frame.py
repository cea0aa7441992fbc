"""The frame codec: named arrays and a little metadata in one msgpack map.

`data` comes last and starts at a multiple of 64 bytes, as does each array within it. So a server can
gather straight into a frame, and a client can read one without a copy.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import Any

import msgpack
import numpy as np
from numpy.typing import NDArray

from .errors import FrameError, InvalidRequest

Array = NDArray[Any]
Described = tuple[str, np.dtype[Any], tuple[int, ...]]  # an array's name, dtype and shape
Entry = tuple[str, tuple[int, ...], np.dtype[Any], int]  # name, shape, dtype, and offset within `data`

MEDIA_TYPE = "application/msgpack"
VERSION = 1
MAX_HEADER_BYTES = 4 << 20
MAX_DATA_BYTES = 2**32 - 1  # msgpack's longest bin

_ALIGNMENT = 64
_USUAL_HEADER_BYTES = 2048
_STREAMED_BYTES = 4 << 20
_BIN_LENGTH_BYTES = {0xC4: 1, 0xC5: 2, 0xC6: 4}
# By size and not by C type, since torch refuses the `unsigned long long` that NumPy's "Q" stands for.
_CODES = "b1", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"
DTYPES = {np.dtype(f"<{code}").str: np.dtype(f"<{code}") for code in _CODES}
_DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}


@dataclass(slots=True)
class Frame:
    """A decoded frame: its `meta`, and its `arrays` by name, which are views of the frame's bytes."""

    meta: dict[str, Any]
    arrays: dict[str, Array]
    _data_start: int
    _entries: list[Entry]

    @property
    def fields(self) -> list[str]:
        """The names of a batch's fields, in the order that they have when no images are shared."""
        if "stacks" not in self.meta:
            return list(self.arrays)
        return self.meta.get("fields") or [name for name in self.arrays if not name.startswith("#frames/")]

    @property
    def offsets(self) -> dict[str, int]:
        """Where each array begins, in bytes from the start of the frame."""
        return {name: self._data_start + offset for name, _, _, offset in self._entries}


def plain_value(value: Any) -> Any:
    """The list or number that stands for an option which neither JSON nor msgpack knows."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, range | set | frozenset):
        return list(value)
    raise InvalidRequest(f"{value!r:.100} cannot be an option; use numbers, text, lists and dicts")


class Layout:
    """Where each array of a frame goes, known before any of them exists."""

    def __init__(self, meta: Mapping[str, Any], arrays: Iterable[Described]):
        described, self.offsets, self._gaps, end = _place(tuple(arrays))  # offsets are within `data`
        packed = msgpack.packb({"version": VERSION, **meta}, default=plain_value)
        start = b"\x84\xa4meta%b\xa6arrays%b" % (packed, described)
        pad = -(len(start) + 16) % _ALIGNMENT  # the framing of the last two keys takes 16 bytes
        self.header = b"%b\xa3pad\xc4%c%b\xa4data\xc6%b" % (start, pad, bytes(pad), end.to_bytes(4, "big"))
        self.nbytes = len(self.header) + end

    def start(self, block: Array) -> Array:
        """Write all but the arrays into `block`, uint8[nbytes], and give the part that is `data`."""
        block.data[: len(self.header)] = self.header
        data = block[len(self.header) :]
        for gap_start, gap_stop in self._gaps:
            data[gap_start:gap_stop] = 0
        return data


@lru_cache(64)  # a trainer asks for the same shapes again and again
def _place(arrays: tuple[Described, ...]) -> tuple[bytes, list[int], list[tuple[int, int]], int]:
    """The packed `arrays` map, the offsets, the gaps between the arrays, and their end."""
    described, offsets, gaps, end = {}, [], [], 0
    for name, dtype, shape in arrays:
        offset = end + -end % _ALIGNMENT
        if offset > end:
            gaps.append((end, offset))
        described[name] = {"dtype": _DTYPE_NAMES[dtype], "shape": shape, "offset": offset}
        offsets.append(offset)
        end = offset + prod(shape) * dtype.itemsize
    if end > MAX_DATA_BYTES:
        raise FrameError(f"{end:,} bytes of arrays exceed a frame's 4 GiB; send them in parts or as a file")
    return msgpack.packb(described), offsets, gaps, end


class Encoder:
    """A frame as a series of chunks, so that large arrays are sent without being copied whole."""

    def __init__(self, meta: Mapping[str, Any], arrays: Mapping[str, Array]):
        self._arrays = [(array, _wire_dtype(name, array)) for name, array in arrays.items()]
        described = zip(arrays, self._arrays, strict=True)
        self._layout = Layout(meta, [(name, dtype, array.shape) for name, (array, dtype) in described])
        self.nbytes = self._layout.nbytes

    def __iter__(self) -> Iterator[Any]:
        yield self._layout.header
        end = 0
        for (array, dtype), offset in zip(self._arrays, self._layout.offsets, strict=True):
            yield bytes(offset - end)
            end = offset + array.nbytes
            if array.nbytes <= _STREAMED_BYTES:
                yield np.asarray(array, dtype).tobytes()
                continue
            rows = max(1, _STREAMED_BYTES * len(array) // array.nbytes)
            for start in range(0, len(array), rows):
                yield np.ascontiguousarray(array[start : start + rows], dtype).data.cast("B")


def _wire_dtype(name: str, array: Array) -> np.dtype[Any]:
    if array.dtype in _DTYPE_NAMES:  # the usual case, in which spelling out the dtype would be the main cost
        return array.dtype
    dtype = DTYPES.get(array.dtype.str.replace(">", "<"))
    if dtype is None:
        raise FrameError(f"{name} has dtype {array.dtype}; only numbers and booleans can be sent")
    return dtype


def encode(meta: Mapping[str, Any], arrays: Mapping[str, Array]) -> bytes:
    """A whole frame. Raises `FrameError` if an array is not numeric, or they exceed 4 GiB together."""
    return b"".join(Encoder(meta, arrays))


def has_arrays(buffer: Any) -> bool:
    """Whether a frame has any array. It reads neither `meta` nor any array's entry."""
    return _read_header(memoryview(buffer), MAX_HEADER_BYTES, skip_meta=True)[1] != b"\x80"


def decode(buffer: Any, most_header_bytes: int = MAX_HEADER_BYTES) -> Frame:
    """Read a frame, or raise `FrameError`. Its arrays are views of `buffer`, and writable if that is."""
    view = memoryview(buffer)
    meta, packed, start = _read_header(view, most_header_bytes)
    if not isinstance(meta, dict) or not packed:
        raise FrameError("a frame needs the maps 'meta' and 'arrays' before 'data'")
    if meta.get("version", VERSION) != VERSION:
        raise FrameError(f"frame version {meta['version']!r} is not supported; this release reads {VERSION}")
    read = _read_arrays if len(packed) <= _USUAL_HEADER_BYTES else _read_arrays.__wrapped__
    entries = read(packed, len(view) - start)
    arrays = {
        name: np.ndarray(shape, dtype, buffer, start + offset) for name, shape, dtype, offset in entries
    }
    return Frame(meta, arrays, start, entries)


@lru_cache(64)
def _read_arrays(packed: bytes, data_bytes: int) -> list[Entry]:
    try:
        described = msgpack.unpackb(packed).items()
    except (ValueError, TypeError, AttributeError) as error:
        raise FrameError(f"a frame's 'arrays' must be a map: {error}") from error
    entries, room = [], data_bytes
    for name, entry in described:
        try:
            dtype, shape, offset = DTYPES[entry["dtype"]], entry["shape"], entry["offset"]
            if (
                type(name) is not str
                or type(shape) is not list
                or any(type(n) is not int or n < 0 for n in (offset, *shape))
            ):
                raise ValueError("a bad name, shape or offset")
            # An array of one repeated element, because NumPy has limits on shapes too.
            nbytes = np.ndarray(shape, dtype, bytes(8), 0, [0] * len(shape)).nbytes
            if offset + nbytes > data_bytes:
                raise ValueError("beyond the data")
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise FrameError(
                f"array {name!r:.80} must have a little-endian numeric or bool dtype, and a shape "
                f"and an offset that lie within the data; it has {entry!r:.200}"
            ) from error
        entries.append((name, tuple(shape), dtype, offset))
        room -= nbytes
    if room < 0:
        raise FrameError("the frame's arrays overlap: together they are larger than its data")
    return entries


def _read_header(view: memoryview, most_bytes: int, *, skip_meta: bool = False) -> tuple[Any, bytes, int]:
    """`meta`, `arrays` still packed, and where the bytes of `data` start."""
    for size in (_USUAL_HEADER_BYTES, min(1 << 16, most_bytes), most_bytes):
        unpacker = msgpack.Unpacker(read_size=size, max_buffer_size=MAX_HEADER_BYTES)
        unpacker.feed(view[:size])
        meta, packed = {}, b""
        try:
            for _ in range(unpacker.read_map_header() - 1):
                key, value_start = unpacker.unpack(), unpacker.tell()
                if key == "meta" and not skip_meta:
                    meta = unpacker.unpack()
                    continue
                unpacker.skip()
                if key == "arrays":
                    packed = bytes(view[value_start : unpacker.tell()])
            last_key = unpacker.unpack()
            marker = unpacker.read_bytes(1)
        except msgpack.OutOfData:
            continue
        except (ValueError, TypeError) as error:
            raise FrameError(f"not a msgpack frame: {error}") from error
        if not marker:
            continue
        if last_key != "data" or marker[0] not in _BIN_LENGTH_BYTES:
            raise FrameError("a frame's last key must be 'data', holding bytes")
        start = unpacker.tell() + _BIN_LENGTH_BYTES[marker[0]]
        expected = start + int.from_bytes(view[unpacker.tell() : start], "big")
        if expected != len(view):
            raise FrameError(f"the frame has {len(view):,} bytes where its header promises {expected:,}")
        return meta, packed, start
    raise FrameError("the frame is cut off, or its header is over 4 MiB")
