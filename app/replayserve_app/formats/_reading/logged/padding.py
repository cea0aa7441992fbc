"""Finds the rows that only fill episodes of unequal length up to one axis."""

import numpy as np

from ....model import Array, Warnings
from ..._containers.rows import Rows
from ..checks import load_flags, one_per_row
from .axes import Flat
from .layout import MIN_PADDING, idle_rows
from .mapping import PER_STEP_ROLES, Chosen, names_in


def padding_of(flat: Flat, chosen: Chosen, ends: Array, warnings: Warnings) -> tuple[Array, Array | None]:
    """Flag the padding, and any rows that a mask keeps only for their final observations.

    `ends` flags the rows that the file says end an episode.
    """
    count, arrays = flat.stream_count, flat.table.arrays
    is_time_first = flat.stride > 1

    def by_stream(values: Array) -> Array:
        return values.reshape(-1, count).T if is_time_first else values.reshape(count, -1)

    def by_row(grid: Array) -> Array:
        return (grid.T if is_time_first else grid).ravel()

    def fitting(*roles: str) -> list[Rows]:
        named = map(arrays.get, names_in(chosen, *roles))
        return [rows for rows in named if rows and rows.is_numeric and rows.length == flat.length]

    ended = by_stream(ends)
    places = np.arange(ended.shape[1])
    for rows in fitting("lengths"):
        lengths = by_stream(one_per_row("lengths", rows).load())
        if (lengths == lengths[:, :1]).all() and lengths.min() >= 0 and lengths.max() <= len(places):
            return by_row(places >= lengths), None
    main = fitting("actions", "rewards")
    is_idle = by_stream(idle_rows(main)) if main else np.ones_like(ended)
    tail = np.cumsum(ended, axis=1) - ended > 0
    for rows in (rows for rows in fitting("valid") if rows.column.width == 1):
        if (valid := _real_steps(by_stream(load_flags("mask", rows)), ended, is_idle)) is not None:
            rewards = fitting("rewards") if _may_end_in_final_rows(flat, chosen) else []
            last = valid & np.diff(valid, axis=1, append=False)
            is_unpaid = bool(rewards) and by_stream(idle_rows(rewards))[last].all()
            if is_unpaid and _are_final(last, ended & valid, chosen):
                return by_row(~valid), by_row(last)
            return by_row(~valid | (tail & is_idle[tail & valid].all())), None

    # Observations with one more row have an episode's final one in its first row of padding.
    seen = [rows for rows in map(arrays.__getitem__, chosen["observations"]) if _shows_padding(rows)]
    is_empty = (
        by_stream(idle_rows(seen))[:, -len(places) :] if _are_alike(seen, count) else np.zeros_like(ended)
    )
    is_padded = (main and is_idle[tail].all()) or ended[tail].all() or is_empty[tail].all()
    if tail.any() and not is_padded:  # The streams are environments, which go on after an episode.
        return np.zeros(flat.length, bool), None
    return _noted(by_row(tail | _trailing(is_idle & is_empty & ~ended)), warnings), None


def unfilled_rows(flat: Flat, chosen: Chosen, ends: Array, warnings: Warnings) -> Array | None:
    """Flag the zeros at the end of flat arrays, as a buffer that was not full has. None if there are none."""
    arrays = [flat.table.arrays[name] for name in names_in(chosen, *PER_STEP_ROLES)]
    numbers = [rows for rows in arrays if rows.is_numeric and rows.length == flat.length]
    if flat.length <= MIN_PADDING or not any(map(_shows_padding, numbers)) or len(numbers) < len(arrays):
        return None
    last_rows = (rows.between(flat.length - MIN_PADDING, flat.length) for rows in reversed(numbers))
    if not all(idle_rows([rows]).all() for rows in last_rows):
        return None
    unfilled = _trailing((idle_rows(numbers) & ~ends)[None])[0]
    return _noted(unfilled, warnings) if MIN_PADDING <= unfilled.sum() < flat.length else None


def _shows_padding(rows: Rows) -> bool:
    return rows.is_numeric and rows.column.width > 1  # A single number may well be 0.


def _are_alike(arrays: list[Rows], streams: int) -> bool:
    return len({rows.length for rows in arrays}) == 1 and arrays[0].length % streams == 0


def _trailing(flags: Array) -> Array:
    return np.logical_and.accumulate(flags[:, ::-1], axis=1)[:, ::-1]


def _real_steps(mask: Array, ended: Array, is_idle: Array) -> Array | None:
    """What a mask says of each stream's steps, unless it flags something else."""
    edges = np.diff(mask, axis=1, prepend=False, append=False)
    if (edges.sum(axis=1) > 2).any():
        return None
    # Some libraries call 1 - done a mask. That one is 0 on an episode's last step already.
    first_masked = edges[:, :-1] & ~mask
    is_late_padding = is_idle[~mask & ~first_masked].all() and first_masked.any(axis=1).all()
    is_last_step = ended[first_masked].any() or (is_late_padding and not is_idle[first_masked].all())
    return mask | first_masked if is_last_step and not (ended & mask).any() else mask


def _may_end_in_final_rows(flat: Flat, chosen: Chosen) -> bool:
    """They do not if the final observations have another place."""
    lengths = {flat.table.arrays[name].length for name in chosen["observations"]}
    return "next_observations" not in chosen and lengths == {flat.length}


def _are_final(last: Array, flagged: Array, chosen: Chosen) -> bool:
    """Whether the `last` rows that a mask keeps, which have no reward, come after their episodes' last steps.

    Flags on the rows before them show that. If no episode has a flag, only PyMARL's name for its mask does.
    """
    if not flagged.any():
        return chosen["valid"] == ["filled"]
    return not (flagged & last).any() and bool(np.roll(last, -1, axis=1)[flagged].all())


def _noted(padding: Array, warnings: Warnings) -> Array:
    if padding.any():
        message = "Rows after an episode's end, which are zeros or repeat its flag, were left out as padding."
        warnings.add("padding_dropped", message, count=int(padding.sum()))
    return padding
