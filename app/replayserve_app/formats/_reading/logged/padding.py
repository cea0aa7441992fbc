"""Finds the rows that only fill episodes of unequal length up to one axis."""

import numpy as np

from ....model import Array, Warnings
from ..._containers.rows import Rows
from ..checks import load_flags, one_per_row
from .axes import Flat
from .layout import idle_rows
from .mapping import Chosen, names_in


def padding_of(flat: Flat, chosen: Chosen, ends: Array, warnings: Warnings) -> Array:
    """Flag the padding. `ends` flags the rows that the file says end an episode."""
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
            return by_row(places >= lengths)
    for rows in (rows for rows in fitting("valid") if rows.column.width == 1):
        valid = by_stream(load_flags("mask", rows))
        is_a_start = (valid[:, 1:] <= valid[:, :-1]).all()
        # Some libraries call 1 - terminal a mask. That one is 0 on the episode's last step already.
        if is_a_start and not ((ended & ~valid).any(axis=1) & ~(ended & valid).any(axis=1)).any():
            return by_row(~valid)

    main = fitting("actions", "rewards")
    is_idle = by_stream(idle_rows(main)) if main else np.ones_like(ended)
    tail = np.cumsum(ended, axis=1) - ended > 0
    seen = [rows for rows in fitting("observations") if rows.column.width > 1]
    is_empty = by_stream(idle_rows(seen)) if seen else np.zeros_like(ended)
    is_padded = (main and is_idle[tail].all()) or ended[tail].all() or is_empty[tail].all()
    if tail.any() and not is_padded:
        return np.zeros(flat.length, bool)  # The streams are environments, which go on after an episode.
    padding = tail | np.logical_and.accumulate((is_idle & is_empty & ~ended)[:, ::-1], axis=1)[:, ::-1]
    if padding.any():
        message = "Rows after an episode's end, which are zeros or repeat its flag, were left out as padding."
        warnings.add("padding_dropped", message, count=int(padding.sum()))
    return by_row(padding)
