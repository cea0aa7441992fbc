"""An encoded column: a heap of bytes, and the range of it that each row takes."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from .._arrays.columns import Column
from .._forks import per_process
from ..errors import BadFile, Error
from ..frame import Array
from . import codecs

Item = TypeVar("Item")
Result = TypeVar("Result")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_MOST_THREADS = 16  # a machine with many cores usually has several trainers too
_THREAD_BYTES = 256 << 10  # less than this is decoded sooner than another thread could start on it


class _CodecThreads:
    count = min(CORES, _MOST_THREADS)

    @per_process
    def pool(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.count, "replayserve-codec")


_threads = _CodecThreads()


def in_threads(work: Callable[[Item], Result], items: Sequence[Item], item_bytes: int) -> list[Result]:
    """Map `work` over `items` in this thread, and in as many of the shared ones as are free."""
    count = min(_threads.count, len(items), len(items) * item_bytes // _THREAD_BYTES)
    if count <= 1:
        return list(map(work, items))
    results: list[Any] = [None] * len(items)
    numbers = iter(range(len(items)))

    def take_turns() -> None:
        for number in numbers:
            results[number] = work(items[number])

    helpers = [_threads.pool.submit(take_turns) for _ in range(count - 1)]
    try:
        take_turns()
    finally:  # no thread may go on writing to the caller's memory
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()
    return results


class HeapWriter:
    """Lays rows out in a heap. A row shares the bytes of the one before if either begins with the other."""

    def __init__(self, nbytes: int = 0):
        self.nbytes = nbytes
        self._last = b""  # the bytes at the end of the heap that the next row may share

    def add(self, rows: Iterable[Any]) -> tuple[Array, bytes]:
        """Return the rows' ranges as int64[rows, 2], and what to append to the heap. Blank rows are falsy."""
        ranges, added = [], []
        for row in rows:
            if not row:
                ranges.append((0, 0))
                continue
            if not self._last.startswith(row):
                content = bytes(row)
                added.append(content.removeprefix(self._last))
                self._last = content
                self.nbytes += len(added[-1])
            start = self.nbytes - len(self._last)
            ranges.append((start, start + len(row)))
        return np.array(ranges, np.int64).reshape(-1, 2), b"".join(added)


@dataclass(frozen=True)
class EncodedRows:
    """Ranges are not trusted: slicing keeps them within the heap, and decoders check what they get."""

    column: Column
    ranges: Array  # int64[rows, 2]
    heap: Array  # uint8

    @classmethod
    def of(cls, column: Column, rows: Iterable[Any]) -> "EncodedRows":
        ranges, heap = HeapWriter().add(rows)
        return cls(column, ranges, np.frombuffer(heap, np.uint8))

    def between(self, start: int, stop: int | None = None) -> "EncodedRows":
        return EncodedRows(self.column, self.ranges[start:stop], self.heap)

    def heap_range(self) -> range:
        """The part of the heap that these rows take."""
        taken = self.ranges[self.ranges[:, 1] > 0]
        return range(taken[:, 0].min(), taken[:, 1].max()) if len(taken) else range(0)

    def in_memory(self) -> "EncodedRows":
        """A copy that maps no file."""
        taken = self.heap_range()
        ranges = np.maximum(self.ranges - taken.start, 0)
        return EncodedRows(self.column, ranges, np.array(self.heap[taken.start : taken.stop]))

    def ranges_at(self, rows: Array) -> Array:
        """The ranges of these rows, of which -1 is blank."""
        return np.where(rows[:, None] < 0, 0, self.ranges[rows])

    def bytes_at(self, rows: Array) -> Array:
        """An object array of the rows' memoryviews."""
        heap, ranges = self.heap.data, self.ranges_at(rows).tolist()
        return np.fromiter((heap[start:stop] for start, stop in ranges), object, len(rows))

    def excerpt(self, rows: Array, offset: int) -> tuple[Array, list[Array]]:
        """These rows' ranges in another heap, and the runs of bytes which that needs from `offset` on."""
        starts, stops = self.ranges_at(rows).T
        run_starts, run_of_row = np.unique(starts, return_inverse=True)
        run_stops = run_starts.copy()
        np.maximum.at(run_stops, run_of_row, stops)
        runs = [self.heap[start:stop] for start, stop in zip(run_starts, run_stops, strict=True)]
        moved = offset + np.cumsum([0, *map(len, runs)])[run_of_row]
        return np.stack([moved, moved + stops - starts], axis=1), runs

    def decoded(self, name: str) -> Array:
        out = np.empty((len(self.ranges), *self.column.shape), self.column.dtype)
        decode_rows([(name, self, np.arange(len(out)), out)])
        return out


def decode_rows(jobs: Iterable[tuple[str, EncodedRows, Array, Array]]) -> None:
    """For each `(name, source, rows, out)`, decode those rows into `out`, which has a row for each.

    A row that is needed several times is decoded once, and so are the packets that video rows share.
    """
    runs: dict[tuple[int, int], tuple[str, memoryview, dict[int, list[Array]]]] = {}
    row_bytes = 0
    for name, source, rows, out in jobs:
        row_bytes = max(row_bytes, source.column.row_bytes)
        for (start, stop), target in zip(source.ranges_at(rows).tolist(), out, strict=True):
            if start == stop:
                target[...] = 0
                continue
            run = runs.setdefault((id(source), start), (name, source.heap.data[start:], {}))
            run[2].setdefault(stop - start, []).append(target)
    in_threads(lambda run: _decode_run(*run), list(runs.values()), row_bytes)


def _decode_run(name: str, content: memoryview, targets: dict[int, list[Array]]) -> None:
    try:
        codecs.decode_prefixes(content[: max(targets)], {size: outs[0] for size, outs in targets.items()})
    except (Error, MemoryError):
        raise
    except Exception as error:
        raise BadFile(f"a frame of {name} cannot be decoded: {error!s:.200}") from error
    for first, *repeats in targets.values():
        for repeat in repeats:
            repeat[...] = first
