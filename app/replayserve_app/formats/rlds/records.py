"""The steps of all records as columns, in bounded memory.

A record has every column of an episode, whereas columns are read one by one. So records are parsed in blocks,
and the last few blocks are kept.
"""

import threading
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from replayserve.errors import BadFile

from ...model import Array
from .._containers.rows import Rows
from .._containers.tfrecord import examples
from .features import Feature
from .shards import INFO, Shard

_BLOCK_BYTES = 2 << 20  # A block ends with the record that brings it to this size, or with its shard.
_KEPT_BYTES = 96 << 20  # This covers the blocks of one piece, so that no block is parsed twice.


@dataclass
class _Block:
    shard: Shard
    offset: int
    first_row: int
    nbytes: int = 0
    records: int = 0


class Records:
    def __init__(self, shards: list[Shard], features: Mapping[str, Feature]) -> None:
        """`features` are those that have a row per step."""
        self._shards, self._features = shards, features
        self._blocks: list[_Block] = []
        self._kept: dict[int, dict[str, Array]] = {}
        self._kept_bytes = 0
        self._lock = threading.Lock()  # Each camera is read in a thread of its own.
        self.length = 0

    def scan(self) -> Iterator[tuple[Shard, int, Any]]:
        """Check every record, and yield it with its shard and its number of steps. This precedes `rows`."""
        for shard in self._shards:
            offset, count = 0, 0
            for end, record in examples(shard.path, shard.name):
                if not count or self._blocks[-1].nbytes >= _BLOCK_BYTES:
                    self._blocks.append(_Block(shard, offset, self.length))
                self._blocks[-1].nbytes += end - offset
                self._blocks[-1].records += 1
                steps = self._steps_in(record, f"record {count} of {shard.name!r}")
                self.length += steps
                offset, count = end, count + 1
                yield shard, steps, record
            if count != shard.episodes:
                raise BadFile(f"has {count} episodes in {shard.name!r}, where {INFO} counts {shard.episodes}")

    def _steps_in(self, record: Any, where: str) -> int:
        counts = {feature.key: feature.count(record) for feature in self._features.values()}
        fewest, most = min(counts, key=counts.__getitem__), max(counts, key=counts.__getitem__)
        if counts[fewest] != counts[most]:
            raise BadFile(
                f"has columns of unequal length in {where}: {most!r} has {counts[most]} rows "
                f"but {fewest!r} has {counts[fewest]}"
            )
        return counts[most]

    def rows(self, name: str) -> Rows:
        """A feature as `Feature.stored` gives it."""
        feature = self._features[name]

        def blocks(start: int) -> Iterator[Array]:
            first = bisect_right(self._blocks, start, key=lambda block: block.first_row) - 1
            for number in range(first, len(self._blocks)):
                with self._lock:
                    rows = self._parsed(number)[name][max(0, start - self._blocks[number].first_row) :]
                if len(rows):
                    yield rows

        if feature.encoding == "none":
            return Rows.sequential((self.length, *feature.column.shape), feature.column.dtype, blocks)
        return Rows.sequential((self.length,), np.dtype(object), blocks)

    def _parsed(self, number: int) -> dict[str, Array]:
        if number not in self._kept:
            block = self._blocks[number]
            self._kept_bytes += block.nbytes
            # A piece that spans the end of a huge block needs both that and the next.
            while len(self._kept) > 1 and self._kept_bytes > _KEPT_BYTES:
                oldest = next(iter(self._kept))
                self._kept_bytes -= self._blocks[oldest].nbytes
                del self._kept[oldest]
            parts: dict[str, list[Array]] = {name: [] for name in self._features}
            for _, record in islice(
                examples(block.shard.path, block.shard.name, block.offset), block.records
            ):
                for name, feature in self._features.items():
                    parts[name].append(feature.stored(record))
            self._kept[number] = {name: np.concatenate(parts.pop(name)) for name in self._features}
        return self._kept[number]
