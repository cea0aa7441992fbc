"""Flattens a log that has an axis of episodes or of environments, or a list for each episode in a cell."""

from dataclasses import dataclass, field, replace

import numpy as np

from replayserve.errors import InvalidRequest

from ....model import Array, Warnings
from ..._containers.input import Input
from ..._containers.rows import Rows
from ..._containers.selection import taken
from ..._containers.table import Table
from ..base_options import BaseOptions
from .layout import find_layout
from .mapping import END_ROLES, FLAG_ROLES, PER_STEP_ROLES, Chosen, names_in


@dataclass
class Flat:
    """A table with a row per step. Observations may have one more row for each stream.

    A *stream* is an episode's group or list, or one place along an axis of episodes or environments.
    """

    table: Table
    length: int
    streams: Array | None = None  # For each row, the number of its stream.
    stream_count: int = 0
    stride: int = 1  # The next row of a stream is this many rows on.
    may_be_padded: bool = False
    # These have one value for a whole stream, on each of its rows. As flags, they are its last row's.
    repeated: set[str] = field(default_factory=set)


def flatten(table: Table, chosen: Chosen, options: BaseOptions, file: Input, warnings: Warnings) -> Flat:
    flags = [name for name in names_in(chosen, *FLAG_ROLES) if table.arrays[name].shape]
    steps = chosen.get("actions") or chosen.get("rewards") or flags or chosen["observations"]
    if steps[0] in table.lengths and chosen["observations"][0] in table.lengths:
        return _from_lists(table, chosen, table.lengths[steps[0]], file)
    # Lists of unequal length in only some columns are refused later.
    is_uneven = any(name in table.lengths for name in steps + chosen["observations"])
    layout = "flat" if is_uneven else options.layout or find_layout(table, chosen, warnings)
    shape = table.arrays[steps[0]].shape
    if layout == "flat":
        flat = _with_marked_streams(table, chosen, table.arrays[steps[0]].length)
        ends = {name: flat.table.arrays.get(name) for name in names_in(chosen, *END_ROLES)}
        if flat.streams is None:
            values = {
                name: Rows.of(rows.load()[None]) for name, rows in ends.items() if rows and not rows.shape
            }
        else:
            values = {name: rows for name, rows in ends.items() if rows and rows.length == flat.stream_count}
        return _with_values(flat, values, file)
    if len(shape) < 2 or not all(shape[:2]):
        raise InvalidRequest(f"has {steps[0]!r} of shape {list(shape)}, which layout={layout} does not fit")
    return _from_axes(table, chosen, shape[:2], layout == "time_first", file)


def _numbered(lengths: Array) -> Array:
    return np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)


def _with_values(flat: Flat, values: dict[str, Rows], file: Input) -> Flat:
    """Add arrays that have a row for each stream."""
    streams = np.broadcast_to(0, flat.length) if flat.streams is None else flat.streams
    flat.table.arrays |= {name: taken(rows, streams, file.scratch) for name, rows in values.items()}
    flat.repeated = set(values)
    return flat


def _from_lists(table: Table, chosen: Chosen, lengths: Array, file: Input) -> Flat:
    streams = _numbered(lengths)
    flat = replace(table, arrays={}, lengths={}, blanks={}, unusable=dict(table.unusable), row_numbers=None)
    flat.row_numbering = "steps of all the episodes laid end to end, from 0"
    per_step, values = names_in(chosen, *PER_STEP_ROLES), {}
    for name, rows in table.arrays.items():
        own = table.lengths.get(name)
        if own is None and rows.length != len(lengths):
            flat.arrays[name] = rows
        elif own is None and len(rows.shape) > 1 and (lengths == rows.shape[1]).all():
            flat.arrays[name] = rows.items()
        elif own is None and name in per_step:
            flat.unusable[name] = "has one value for each episode, where one for each step is needed"
        elif own is None:
            values[name] = rows
        elif np.array_equal(own, lengths) or np.array_equal(own, lengths + 1):
            flat.arrays[name] = rows
        elif (own == own[0]).all() and own[0] and name not in per_step:
            values[name] = rows if own[0] == 1 else rows.in_lists(int(own[0]))
        else:
            odd = int(np.argmax(own != lengths + (own[0] == lengths[0] + 1)))
            flat.unusable[name] = f"has {own[odd]} rows in episode {odd}, which has {lengths[odd]} steps"
    return _with_values(Flat(flat, len(streams), streams, len(lengths)), values, file)


def _from_axes(table: Table, chosen: Chosen, shape: tuple[int, ...], time_first: bool, file: Input) -> Flat:
    count, steps = shape[::-1] if time_first else shape
    longer = (steps + 1, count) if time_first else (count, steps + 1)
    numbers = np.arange(count, dtype=np.int32)
    streams, stride = (np.tile(numbers, steps), count) if time_first else (np.repeat(numbers, steps), 1)
    flat = replace(table, arrays={}, blanks={}, unusable=dict(table.unusable), row_numbers=None)
    flat.row_numbering = "steps, counted through the first two axes from 0"
    values = {}
    for name, rows in table.arrays.items():
        if name in table.blanks and any(name in names for names in chosen.values()):
            table.require_filled(name)
        if rows.shape[:2] in (shape, longer) and name not in table.lengths:
            flat.arrays[name] = rows.items()
        elif time_first and rows.length == steps:
            flat.arrays[name] = taken(rows, np.arange(steps * count) // count, file.scratch)
        elif rows.length == count and name not in chosen["observations"] and name not in table.lengths:
            values[name] = rows
        elif rows.shape:
            flat.unusable[name] = f"has the shape {list(rows.shape)}, where the steps are {list(shape)}"
        else:
            flat.arrays[name] = rows
    return _with_values(Flat(flat, len(streams), streams, count, stride, count > 1), values, file)


def _with_marked_streams(table: Table, chosen: Chosen, length: int) -> Flat:
    """Flat arrays may come with their episodes' lengths, or with the rows at which they start or stop."""
    flat = Flat(replace(table, arrays=dict(table.arrays)), length)
    for role in ("lengths", "done", "episode_starts"):
        for name in chosen.get(role, ())[:1]:
            rows = table.arrays[name]
            if len(rows.shape) != 1 or rows.dtype.kind not in "iu" or not 0 < rows.length <= length:
                continue
            marks = rows.load().astype(np.int64)
            stops = {
                "lengths": np.cumsum(marks),
                "done": marks,
                "episode_starts": np.append(marks[1:], length),
            }[role]
            stops += role == "done" and stops[-1] == length - 1  # They may be last rows, or the rows after.
            lengths = np.diff(stops, prepend=0)
            starts_at_zero = role != "episode_starts" or marks[0] == 0
            if stops[-1] == length and (lengths > 0).all() and starts_at_zero and rows.length < length:
                flat.streams, flat.stream_count = _numbered(lengths), len(lengths)
                del flat.table.arrays[name]
    return flat
