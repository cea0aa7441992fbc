"""Cutting a dataset into partitions of whole episodes, of about equal size."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from ..model import Array, Column
from ..store.generation import Generation
from ..store.manifest import column_files


@dataclass(frozen=True)
class Partition:
    """All that an actor needs to find its rows in the store."""

    episodes: range
    rows: range
    columns: dict[str, Column]
    files: dict[str, Path]  # by column
    heaps: dict[str, range]  # the bytes that it takes of each encoded column's heap

    @property
    def nbytes(self) -> int:
        row_bytes = sum(column.stored.row_bytes for column in self.columns.values())
        return len(self.rows) * row_bytes + sum(map(len, self.heaps.values()))


def partition(generation: Generation, episodes: int, count: int) -> list[Partition]:
    """Cut the first `episodes` episodes into `count` partitions with about equally many rows and bytes."""
    first_rows = np.concatenate([[0], np.cumsum(generation.records["length"][:episodes] + 1)])
    # Links are not resolved, because nodes share the given path but its links may lead elsewhere on each.
    folder = generation.folder.absolute() / generation.id
    files = {name: folder / file for name, file in column_files(generation.header).items()}
    columns = dict(generation.header.columns)
    encoded, partitions = generation.columns.encoded.copy(), []
    for start, stop in pairwise(balanced_cuts(first_rows, count)):
        rows = range(first_rows[start], first_rows[stop])
        heaps = {name: each.between(rows.start, rows.stop).heap_range() for name, each in encoded.items()}
        partitions.append(Partition(range(start, stop), rows, columns, files, heaps))
    return partitions


def balanced_cuts(first_rows: Array, count: int) -> list[int]:
    """Return each partition's first episode, followed by the number of episodes.

    `first_rows` has each episode's first row, followed by the number of rows.
    """
    episodes, cuts = len(first_rows) - 1, [0]
    for left in range(count, 1, -1):
        # Aim at an even share of what is left, so that one long episode does not starve later partitions.
        start = first_rows[cuts[-1]]
        ideal = start + (first_rows[-1] - start) / left
        cut = int(first_rows.searchsorted(ideal))
        cut -= bool(ideal - first_rows[cut - 1] < first_rows[cut] - ideal)
        cuts.append(min(max(cut, cuts[-1] + 1), episodes - left + 1))
    return [*cuts, episodes]
