"""Arrays that stay in their file until a range of rows is asked for."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from replayserve.errors import BadFile

from ...model import TEXT, Array, Column, rows_per_piece

# Given `start` and `stop`, this returns the rows from `start` up to but not including `stop`.
Read = Callable[[int, int], Array]
# Given a row, this yields everything from that row on, in consecutive blocks of any size.
Blocks = Callable[[int], Iterator[Array]]

# Rows with this dtype are object arrays of `str`. Only the metadata tells it from any other object dtype.
TEXT_DTYPE = np.dtype(object, metadata={"text": True})
# Rows with this dtype are a pickle. Their shape is known, but reading them is refused.
PICKLE_DTYPE = np.dtype(object, metadata={"pickle": True})
BYTES_COLUMN = Column(np.dtype(object), ())


def as_strings(values: Iterable[str]) -> Array:
    """An object array of `str`, without the lone surrogates that JSON allows and UTF-8 does not."""
    return np.fromiter((str(value).encode(errors="replace").decode() for value in values), object)


def pickle_refusal(what: str) -> BadFile:
    return BadFile(f"holds {what} as a pickle, which is never loaded; save it as a numeric array")


@dataclass(frozen=True)
class Rows:
    """An array whose rows are read on demand, by the function that `open()` returns.

    Open files and buffers belong to that function, and are released when it is garbage collected.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    open: Callable[[], Read]
    # For frames that the file holds as JPEG, PNG or video: the same rows, as the store's encoded ones.
    source: "Rows | None" = None

    @classmethod
    def of(cls, array: Array) -> "Rows":
        return cls(array.shape, array.dtype, lambda: lambda a, b: array[a:b] if array.ndim else array)

    @classmethod
    def of_texts(cls, strings: Iterable[str]) -> "Rows":
        return replace(cls.of(as_strings(strings)), dtype=TEXT_DTYPE)

    @classmethod
    def repeated(cls, value: Any, length: int) -> "Rows":
        """Rows that all have one string, number or array."""
        if isinstance(value, str):
            return replace(cls.of(np.broadcast_to(as_strings([value]), length)), dtype=TEXT_DTYPE)
        return cls.of(np.broadcast_to(value, (length, *np.shape(value))))

    @classmethod
    def zeros(cls, length: int, column: Column) -> "Rows":
        return cls.repeated("" if column.is_text else np.zeros(column.shape, column.dtype), length)

    @classmethod
    def pickled(cls, name: str, shape: tuple[int, ...]) -> "Rows":
        def refuse() -> Read:
            raise pickle_refusal(repr(name))

        return cls(shape, PICKLE_DTYPE, refuse)

    @classmethod
    def sequential(cls, shape: tuple[int, ...], dtype: np.dtype[Any], blocks: Blocks) -> "Rows":
        """Rows of compressed data, which is cheap to read only in order and in its own block size."""
        return cls(shape, dtype, lambda: _Cursor(np.empty((0, *shape[1:]), dtype), blocks))

    @property
    def length(self) -> int:
        return self.shape[0] if self.shape else 0

    @property
    def column(self) -> Column:
        return TEXT if self.is_text else Column(self.dtype, self.shape[1:])

    @property
    def is_text(self) -> bool:
        return "text" in (self.dtype.metadata or ())

    @property
    def is_pickle(self) -> bool:
        return "pickle" in (self.dtype.metadata or ())

    @property
    def is_numeric(self) -> bool:
        return self.dtype.kind in "biuf"

    def load(self) -> Array:
        return self.open()(0, self.length)

    def blocks(self) -> Iterator[Array]:
        read, size = self.open(), rows_per_piece([self.column])
        return (read(start, min(start + size, self.length)) for start in range(0, self.length, size))

    def between(self, start: int, stop: int) -> "Rows":
        def open_range() -> Read:
            read = self.open()
            return lambda a, b: read(start + a, start + b)

        return Rows(
            (stop - start, *self.shape[1:]),
            self.dtype,
            open_range,
            self.source and self.source.between(start, stop),
        )

    def map(self, convert: Callable[[Array], Array], column: Column) -> "Rows":
        def open_converted() -> Read:
            read = self.open()
            return lambda a, b: convert(read(a, b))

        return Rows((self.length, *column.shape), column.dtype, open_converted)

    def cast(self, dtype: np.dtype[Any]) -> "Rows":
        return self.map(lambda block: block.astype(dtype, copy=False), Column(dtype, self.shape[1:]))

    def reshaped(self, shape: tuple[int, ...]) -> "Rows":
        return self.map(lambda block: block.reshape(len(block), *shape), Column(self.dtype, shape))

    def in_lists(self, size: int) -> "Rows":
        """Every `size` rows as one."""

        def open_lists() -> Read:
            read = self.open()
            return lambda a, b: read(a * size, b * size).reshape(b - a, size, *self.shape[1:])

        return Rows((self.length // size, size, *self.shape[1:]), self.dtype, open_lists)

    def items(self) -> "Rows":
        """The rows' own rows, end to end. This undoes `in_lists`."""
        (count, size), shape = self.shape[:2], self.shape[2:]

        def blocks(start: int) -> Iterator[Array]:
            read, step = self.open(), rows_per_piece([self.column])
            for row in range(start // size, count, step):
                yield read(row, min(row + step, count)).reshape(-1, *shape)[max(0, start - row * size) :]

        return Rows.sequential((count * size, *shape), self.dtype, blocks)


class _Cursor:
    """Reads ranges of rows from consecutive blocks, and starts over if a range is out of order."""

    def __init__(self, empty: Array, blocks: Blocks) -> None:
        self._empty, self._blocks = empty, blocks
        self._upcoming: Iterator[Array] | None = None
        self._held = empty  # This is the current block, which begins at row `_start`.
        self._start = 0

    def __call__(self, start: int, stop: int) -> Array:
        if self._upcoming is None or not self._start <= start <= self._start + len(self._held):
            self._upcoming, self._held, self._start = self._blocks(start), self._empty, start
        # Rows are copied out, so that no caller keeps a large block alive while the next is read.
        out = np.empty((stop - start, *self._empty.shape[1:]), self._empty.dtype)
        row = start
        while row < stop:
            if row == self._start + len(self._held):
                self._held, self._start = self._empty, row
                self._held = next(self._upcoming, self._empty)
                if not len(self._held):
                    raise BadFile(f"is cut off: an array stops at row {row}")
            upto = min(stop, self._start + len(self._held))
            out[row - start : upto - start] = self._held[row - self._start : upto - self._start]
            row = upto
        return out


def end_to_end(parts: Sequence[Rows]) -> Rows:
    """Join parts that have the same row shape along their rows. Only one of them is open at a time."""
    starts = np.cumsum([0, *(part.length for part in parts)]).tolist()
    dtypes = {part.dtype for part in parts}
    dtype = dtypes.pop() if len(dtypes) == 1 else np.result_type(*dtypes)

    def open_joined() -> Read:
        open_part = lru_cache(1)(lambda i: parts[i].open())

        def read(a: int, b: int) -> Array:
            blocks = [
                open_part(i)(max(a, starts[i]) - starts[i], min(b, starts[i + 1]) - starts[i])
                for i in range(bisect_right(starts, a) - 1, bisect_left(starts, b))
                if parts[i].length
            ]
            return (blocks[0] if len(blocks) == 1 else np.concatenate(blocks)).astype(dtype, copy=False)

        return read

    sources = [part.source for part in parts if part.source]
    source = end_to_end(sources) if len(sources) == len(parts) else None
    return Rows((starts[-1], *parts[0].shape[1:]), dtype, open_joined, source)


def side_by_side(parts: Sequence[Rows]) -> Rows:
    """Flatten the rows of parts that have the same length, and join them into one vector per row."""

    def open_joined() -> Read:
        readers = [part.open() for part in parts]
        return lambda a, b: np.hstack([read(a, b).reshape(b - a, -1) for read in readers])

    width = sum(part.column.width for part in parts)
    return Rows((parts[0].length, width), np.result_type(*(part.dtype for part in parts)), open_joined)
