"""Loads a log's flags, and works out from them which rows end an episode, and why."""

from dataclasses import dataclass

import numpy as np

from replayserve.errors import BadFile

from ....model import Array, Warnings
from ..._containers.table import Table
from ..checks import one_per_row
from ..common_names import is_inverted, roles_among, words_of
from .axes import Flat
from .mapping import END_ROLES, FLAG_ROLES, Chosen, names_in
from .ordering import grouped
from .padding import padding_of, unfilled_rows


@dataclass
class Flags:
    """Each array has a flag for every row of the flat table."""

    terminals: Array
    timeouts: Array
    starts: Array
    has_ends: bool  # Whether the file has any column that flags ends.
    tells_timeouts: bool  # Whether it would have flagged a time limit as such.
    is_bare_done: bool  # Whether its one flag does not say why an episode ended.
    padding: Array | None = None
    final_rows: Array | None = None  # These have an episode's final observation, whatever their action.

    @property
    def ends(self) -> Array:
        return self.terminals | self.timeouts


def with_further_flags(table: Table, chosen: Chosen) -> Chosen:
    """Pair terminals with the flag of all ends where only the values can show that the two belong together.

    Those are a `done` beside terminals that the user named, and `masks` of 1 - terminal beside a `done`.
    """
    if "timeouts" in chosen or ("terminals" in chosen) == ("done" in chosen):
        return chosen
    for name in table.arrays:
        if "done" in chosen and words_of(name) == ["masks"]:
            paired = chosen | {"terminals": [name], "valid": []}
        elif (
            "terminals" in chosen
            and roles_among([name]) == {"done"}
            and name not in names_in(chosen, *chosen)
        ):
            paired = chosen | {"done": [name]}
        else:
            continue
        arrays = [table.arrays[each] for each in names_in(paired, "terminals", "done")]
        if len({rows.shape for rows in arrays}) == 1 and all(
            rows.is_numeric and rows.column.width == 1 for rows in arrays
        ):
            *terminals, done = (
                (table.arrays[each].load() != 0) ^ is_inverted(each)
                for each in names_in(paired, "terminals", "done")
            )
            if all(done[each].all() for each in terminals):
                return paired
    return chosen


def load(flat: Flat, chosen: Chosen, warnings: Warnings) -> Flags:
    flags = _load(flat, chosen, np.zeros(flat.length, bool))
    padding = final_rows = None
    if flat.may_be_padded:
        padding, final_rows = padding_of(flat, chosen, flags.ends, warnings)
    elif flat.streams is None:
        padding = unfilled_rows(flat, chosen, flags.ends, warnings)
    if flat.repeated.intersection(names_in(chosen, *END_ROLES)):
        real = np.arange(flat.length) if padding is None else np.flatnonzero(~padding)
        order, breaks = grouped(real, [] if flat.streams is None else [flat.streams])
        flags = _load(flat, chosen, np.isin(np.arange(flat.length), order[breaks]))
    flags.padding, flags.final_rows = padding, final_rows
    return flags


def _load(flat: Flat, chosen: Chosen, is_last: Array) -> Flags:
    """`is_last` flags the rows on which the one flag of a whole stream counts."""

    def any_of(role: str) -> Array | None:
        names = [name for name in chosen.get(role, ()) if name in flat.table.arrays]
        loaded = [_flag(flat, name) & (is_last if name in flat.repeated else True) for name in names]
        return np.logical_or.reduce(loaded) if loaded else None

    terminals, timeouts, done, starts = map(any_of, FLAG_ROLES)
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


def _flag(flat: Flat, name: str) -> Array:
    table = flat.table
    values = one_per_row(name, table.arrays[name]).load()
    is_nan = np.isnan(values)
    for row in np.flatnonzero((values != 0) & (values != 1) & ~is_nan)[:1]:
        number = table.row_number(row)
        raise BadFile(f"has {values[row]:g} in row {number} of {name!r}, where a flag must be 0 or 1")
    return ((values == 1) ^ is_inverted(name)) & ~is_nan & ~table.blank(name)
