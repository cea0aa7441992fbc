"""Loads a log's flags, and works out from them which rows end an episode, and why."""

from dataclasses import dataclass

import numpy as np

from replayserve.errors import BadFile

from ....model import Array
from ..checks import load_flags, one_per_row
from ..common_names import is_inverted
from .axes import Flat
from .mapping import Chosen


@dataclass
class Flags:
    """Each array has a flag for every row of the flat table."""

    terminals: Array
    timeouts: Array
    starts: Array
    has_ends: bool  # Whether the file has any column that flags ends.
    tells_timeouts: bool  # Whether it would have flagged a time limit as such.
    is_bare_done: bool  # Whether its one flag does not say why an episode ended.

    @property
    def ends(self) -> Array:
        return self.terminals | self.timeouts


def load(flat: Flat, chosen: Chosen) -> Flags:
    terminals, timeouts, done, starts = (
        _any_of(flat, chosen.get(role, [])) for role in ("terminals", "timeouts", "done", "episode_starts")
    )
    none = np.zeros(flat.length, bool)
    has_ends = any(each is not None for each in (terminals, timeouts, done))
    tells_timeouts = timeouts is not None or (terminals is not None and done is not None)
    is_bare_done = done is not None and not tells_timeouts
    if done is not None and terminals is None:
        # In `obs, reward, done, truncated, info = env.step(action)`, done is not set at a time limit.
        terminals = done if timeouts is None or (timeouts & ~done).any() else done & ~timeouts
    terminals, timeouts, starts = (
        none.copy() if each is None else each for each in (terminals, timeouts, starts)
    )
    if done is not None:
        timeouts |= done & ~terminals
    return Flags(terminals, timeouts, starts, has_ends, tells_timeouts, is_bare_done)


def _any_of(flat: Flat, names: list[str]) -> Array | None:
    loaded = [_flag(flat, name) for name in names if name in flat.table.arrays]
    return np.logical_or.reduce(loaded) if loaded else None


def _flag(flat: Flat, name: str) -> Array:
    table = flat.table
    rows, start = one_per_row(name, table.arrays[name]), 0
    for block in rows.blocks():
        for row in np.flatnonzero((block != 0) & (block != 1) & ~np.isnan(block))[:1]:
            number = table.row_number(start + row)
            raise BadFile(f"has {block[row]:g} in row {number} of {name!r}, where a flag must be 0 or 1")
        start += len(block)
    is_blank = table.blank(name) | (np.isnan(rows.load()) if rows.dtype.kind == "f" else False)
    flags = load_flags(name, rows.map(np.nan_to_num, rows.column))
    return (flags ^ is_inverted(name)) & ~is_blank
