"""Sorting a request's rows by the partition that holds them."""

from itertools import pairwise

import numpy as np
from numba import int64

from replayserve._gather.jit import kernel, reads, writes

from ..model import Array


def route(rows: Array, group: int, first_rows: Array) -> list[tuple[Array, Array]]:
    """Return, for each partition, which groups of `rows` it holds, and their rows counted from its first.

    A group is either one row or the frames of one stack, which always belong to one episode.
    """
    places, own_rows = np.empty(len(rows) // group, np.int64), np.empty(len(rows), np.int64)
    starts = np.zeros(len(first_rows) + 1, np.int64)
    scratch = np.empty(len(places) + len(starts), np.int64)
    _sort_by_partition(rows, group, first_rows, starts, places, own_rows, scratch)
    return [
        (places[start:stop], own_rows[start * group : stop * group])
        for start, stop in pairwise(starts.tolist())
    ]


@kernel((reads(int64), int64, reads(int64), writes(int64), writes(int64), writes(int64), writes(int64)))
def _sort_by_partition(
    rows: Array, group: int, first_rows: Array, starts: Array, places: Array, own_rows: Array, scratch: Array
) -> None:
    """Sort the groups by partition, with a counting sort.

    Any partition can supply zeros, so a group that is all padding goes with the group before it.
    """
    partitions, filled, partition = scratch[: len(places)], scratch[len(places) :], 0
    for place in range(len(places)):
        row = rows[place * group]
        for member in range(1, group):
            row = max(row, rows[place * group + member])
        if row >= 0:
            partition, span = 0, len(first_rows)
            while span > 1:  # a binary search with no branch to mispredict
                half = span // 2
                partition += half * (first_rows[partition + half] <= row)
                span -= half
        partitions[place] = partition
        starts[partition + 1] += 1
    for partition in range(len(first_rows)):
        filled[partition] = starts[partition]
        starts[partition + 1] += starts[partition]
    for place in range(len(places)):
        partition = partitions[place]
        to = filled[partition]
        filled[partition] += 1
        places[to] = place
        for member in range(group):
            row = rows[place * group + member]
            own_rows[to * group + member] = row - first_rows[partition] if row >= 0 else row
