"""Picks rows out of an array, in any order, without holding the array in memory."""

import mmap
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ...model import Array, rows_per_piece
from .rows import Read, Rows

NO_ROW = -1

# Pages that a mapping has touched count as the process's memory, so those of a large array are given back
# after every few rows, each of which may lie on a page of its own.
_LARGE_BYTES = 256 << 20
_ROWS_AT_ONCE = 2048


def taken(rows: Rows, indices: Array, scratch: Path | None) -> Rows:
    """The rows that `indices` name. `NO_ROW` gives zeros, or empty text."""
    if len(indices) == rows.length and (not rows.length or (indices[0] == 0 and _is_ascending(indices))):
        return rows

    def open_taken() -> Read:
        pick: Callable[[Array], Array]
        if rows.dtype.hasobject:
            pick = rows.load().__getitem__
        elif _is_ascending(indices[indices != NO_ROW]):
            pick = _Forward(rows).pick
        else:
            pick = _Copy(rows, scratch).pick

        def read(start: int, stop: int) -> Array:
            wanted = indices[start:stop]
            out = np.full((len(wanted), *rows.shape[1:]), "" if rows.dtype.kind in "OSU" else 0, rows.dtype)
            out[wanted != NO_ROW] = pick(wanted[wanted != NO_ROW])
            return out

        return read

    return Rows((len(indices), *rows.shape[1:]), rows.dtype, open_taken)


def _is_ascending(indices: Array) -> bool:
    return bool((indices[1:] > indices[:-1]).all())


class _Forward:
    """Picks ascending rows. It reads on through the gaps, since compressed data starts over after a seek."""

    def __init__(self, rows: Rows) -> None:
        self._rows, self._read, self._size = rows, rows.open(), rows_per_piece([rows.column])
        self._start, self._held = 0, np.empty((0, *rows.shape[1:]), rows.dtype)

    def pick(self, wanted: Array) -> Array:
        picked = [self._held[:0]]
        if len(wanted) and wanted[0] < self._start:
            self._start, self._held = int(wanted[0]), self._held[:0]
        while len(wanted):
            stop = self._start + len(self._held)
            count = np.searchsorted(wanted, stop)
            picked.append(self._held[wanted[:count] - self._start])
            if len(wanted := wanted[count:]):
                self._start, self._held = stop, self._read(stop, min(stop + self._size, int(wanted[-1]) + 1))
        return np.concatenate(picked)


class _Copy:
    """Picks rows in any order from a plain copy in the scratch folder."""

    def __init__(self, rows: Rows, scratch: Path | None) -> None:
        with tempfile.TemporaryFile(dir=scratch) as copy:
            for block in rows.blocks():
                copy.write(block.astype(rows.dtype, copy=False).tobytes())
            copy.flush()
            self._mapping = mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ)
        self._array = np.frombuffer(self._mapping, rows.dtype).reshape(rows.shape)

    def pick(self, wanted: Array) -> Array:
        size = _ROWS_AT_ONCE if self._array.nbytes > _LARGE_BYTES else len(self._array)
        picked = [self._array[:0]]
        for start in range(0, len(wanted), size):
            picked.append(self._array[wanted[start : start + size]])
            self._mapping.madvise(mmap.MADV_DONTNEED)
        return np.concatenate(picked)
