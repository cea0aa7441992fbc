"""Sorting a request's rows by the run that holds them."""

from itertools import pairwise

import numpy as np
from numba import int64

from replayserve._gather.jit import kernel, reads, writes

from ..model import Array


def route(rows: Array, group: int, first_rows: Array) -> list[tuple[Array, Array]]:
    """For each run: which groups of `rows` it holds, and their rows counted from its first.

    A group is one row, or the frames of one stack, which are of one episode.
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
    """A counting sort. Any run can give zeros, so a group of nothing else goes with the one before it."""
    runs, filled, run = scratch[: len(places)], scratch[len(places) :], 0
    for place in range(len(places)):
        row = rows[place * group]
        for member in range(1, group):
            row = max(row, rows[place * group + member])
        if row >= 0:
            run, span = 0, len(first_rows)
            while span > 1:  # a binary search with no branch to mispredict
                half = span // 2
                run += half * (first_rows[run + half] <= row)
                span -= half
        runs[place] = run
        starts[run + 1] += 1
    for run in range(len(first_rows)):
        filled[run] = starts[run]
        starts[run + 1] += starts[run]
    for place in range(len(places)):
        run = runs[place]
        to = filled[run]
        filled[run] += 1
        places[to] = place
        for member in range(group):
            row = rows[place * group + member]
            own_rows[to * group + member] = row - first_rows[run] if row >= 0 else row
