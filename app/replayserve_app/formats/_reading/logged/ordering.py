"""Puts a log's rows in the order of their episodes, by ids and step counters.

An `order` lists rows of the flat table. `breaks` flags the places in it after which another group begins.
"""

import numpy as np

from replayserve.errors import BadFile

from ....model import Array
from ..._containers.rows import Rows
from ..._containers.table import Table
from ..._containers.texts import as_text, holds_text
from ..checks import one_per_row


def load_ids(table: Table, name: str) -> Array:
    """A number for each row, which is equal where the column's numbers or strings are."""
    rows = table.arrays[name]
    if holds_text(rows):
        codes: dict[str, int] = {}
        blocks = ([codes.setdefault(text, len(codes)) for text in block] for block in as_text(rows).blocks())
        return np.concatenate([np.array(block, np.int32) for block in blocks])
    ids = load_narrow(one_per_row(name, rows))
    for row in np.flatnonzero(~np.isfinite(ids))[:1]:
        raise BadFile(f"has {ids[row]} in row {table.row_number(row)}, column {name!r}")
    return ids


def load_narrow(rows: Rows) -> Array:
    """Ids and counters take half the memory as int32, which nearly always holds them."""

    def narrow(block: Array) -> Array:
        with np.errstate(invalid="ignore"):
            cast = block.astype(np.int32)
        return cast if np.array_equal(cast, block) else block

    blocks = list(map(narrow, rows.blocks()))
    fits = all(block.dtype == np.int32 for block in blocks)
    return np.concatenate(blocks, dtype=np.int32 if fits else rows.dtype, casting="unsafe")


def breaks_in(order: Array, keys: list[Array]) -> Array:
    breaks = np.zeros(len(order), bool)
    for key in keys:
        ordered = key[order]
        breaks[:-1] |= ordered[1:] != ordered[:-1]
    breaks[-1:] = True
    return breaks


def grouped(order: Array, keys: list[Array]) -> tuple[Array, Array]:
    """Bring together the rows that agree in all `keys`, keeping their order."""
    breaks = breaks_in(order, keys)
    if not keys:
        return order, breaks
    if 2 * breaks.sum() < len(order):  # Looking at one row of each stretch costs far less memory than a sort.
        last = order[breaks]
        if breaks_in(last[np.lexsort([key[last] for key in keys])], keys).all():
            return order, breaks
    order = order[np.lexsort([key[order] for key in keys])]
    return order, breaks_in(order, keys)


def firsts_after(ends: Array) -> Array:
    return np.roll(ends, 1)  # The last row always ends something, so this flags the first row too.


def sorted_by_step(order: Array, breaks: Array, steps: Array) -> Array:
    """Sort each group by its step counter, if that is out of order and plainly numbers the group's rows."""
    counted = steps[order]
    if not ((counted[1:] < counted[:-1]) & ~breaks[:-1]).any():
        return order
    firsts = firsts_after(breaks)
    moved = np.lexsort([counted, np.cumsum(firsts, dtype=np.int32)])
    counted = counted[moved]
    counts_on = (np.diff(counted)[~breaks[:-1]] == 1).all() and (counted[firsts] == counted.min()).all()
    return order[moved] if counts_on or len(np.unique(counted)) == len(counted) else order


def restarts(counted: Array, ends: Array) -> Array:
    """Flag the rows before those where a step counter starts again, although nothing else ends an episode.

    A counter that some known episode does not start anew counts something else, such as a rollout's steps.
    """
    is_lowest = counted == counted.min()
    found = np.append(is_lowest[1:], False) & ~ends
    counts_on = np.diff(counted)[~(ends | found)[:-1]] == 1
    is_counter = len(counts_on) and counts_on.mean() > 0.9 and is_lowest[firsts_after(ends)][1:].all()
    return found & bool(is_counter)


def gaps(counted: Array, ends: Array) -> Array:
    """Flag the rows after which a counter that otherwise counts by one skips some steps."""
    differences = np.append(np.diff(counted), 0)
    counts_by_one = (differences[~ends] == 1).sum() > 0.9 * (~ends).sum()
    return (differences > 1) & ~ends & counts_by_one


def by_first_rows(order: Array, ends: Array) -> Array | None:
    """The places in `order`, arranged so that episodes follow as they begin in the file, unless they do."""
    starts = np.flatnonzero(firsts_after(ends))
    if (np.diff(order[starts]) > 0).all():
        return None
    lengths = np.diff(starts, append=len(order))
    episodes = np.argsort(order[starts])
    shifts = starts[episodes] - (np.cumsum(lengths[episodes]) - lengths[episodes])
    return np.repeat(shifts.astype(order.dtype), lengths[episodes]) + np.arange(len(order), dtype=order.dtype)
