"""Tells from a log's shapes and values whether its arrays have an axis of episodes or environments.

Where the evidence is weak there is a warning, and where there is none, a refusal that names the option.
"""

from typing import Literal

import numpy as np

from replayserve.errors import BadFile

from ....model import Array, Warnings
from ....schema import differing_rows
from ..._containers.rows import Rows, side_by_side
from ..._containers.table import Table
from ..checks import load_flags
from ..common_names import is_inverted
from .mapping import END_ROLES, FLAG_ROLES, Chosen, names_in

Layout = Literal["flat", "episode_first", "time_first"]

_ALONG: tuple[Layout, Layout] = ("time_first", "episode_first")  # These are by the axis that counts steps.
_GLANCE_BYTES = 8 << 20
_SMOOTHER = 3  # Observations follow the axis along which they change this many times less.
MIN_PADDING = 8  # Fewer rows may have no action and no reward by chance.
_CHOICES = (
    'layout="episode_first" for (episodes or environments, steps, ...), layout="time_first" for '
    '(steps, environments, ...), or layout="flat" for (steps, ...)'
)


def find_layout(table: Table, chosen: Chosen, warnings: Warnings) -> Layout:
    def arrays(*roles: str) -> list[Rows]:
        return [table.arrays[name] for name in names_in(chosen, *roles)]

    observations = [rows for rows in arrays("observations") if rows.is_numeric]
    actions, rewards, flags = (
        arrays("actions"),
        arrays("rewards"),
        [rows for rows in arrays(*FLAG_ROLES) if rows.shape],
    )
    shapes = {rows.shape[:2] for rows in actions + rewards or flags}
    observed = {rows.shape[:2] for rows in observations}
    if len(shapes) != 1 or len(observed) != 1 or len(shape := shapes.pop()) < 2 or 0 in shape:
        return "flat"
    first, second = shape
    depth = min(len(rows.shape) for rows in observations)
    have_axes = any(rows.shape[:2] == shape for rows in rewards + flags)
    if second == 1:  # It is one environment, unless these are just columns of one number.
        is_wrapped = all(len(rows.shape) > 2 for rows in actions) or (depth == 3 and have_axes)
        return "time_first" if depth > 2 and is_wrapped and observations[0].shape[1] == 1 else "flat"
    if depth < 3 and not have_axes:
        return "flat"
    if observed != {shape}:
        is_longer = [observed == {(first + 1, second)}, observed == {(first, second + 1)}]
        return _ALONG[is_longer.index(True)] if any(is_longer) else "flat"
    if first == 1:
        return "episode_first"

    seen = _glance(observations[0])
    axis = _axis_of_successors(
        seen, [_glance(rows) for rows in arrays("next_observations") if rows.is_numeric]
    )
    if axis is None and any(rows.shape == (first,) and first != second for rows in arrays("lengths")):
        axis = 1
    ids = [rows for rows in arrays("episode") if len(rows.shape) == 1 and rows.is_numeric]
    if (flags and not any(rows.shape[:2] == shape for rows in flags)) or (ids and not flags):
        return _agents_or_steps(axis, ids, _ends(table, chosen, (first,)), warnings)
    ends = _ends(table, chosen, shape)
    if axis is None and ends.any():
        axis = _axis_of_flags(ends, [rows.items() for rows in actions + rewards], observations[0].items())
    if axis is not None:
        return _ALONG[axis]
    axis, has_ends = _smoother_axis(seen), ends.ravel()[:-1].any()
    may_be_channels = not have_axes and observations[0].column.is_image and len(actions[0].shape) == 2
    if has_ends and axis is not None:
        return _guessed(_ALONG[axis], "observations change least along that axis of steps", warnings)
    if has_ends or may_be_channels or axis == 0:
        raise BadFile(
            f"has arrays whose shapes begin with {list(shape)}, and nothing shows which axis counts steps; "
            f"set the option {_CHOICES}"
        )
    return "episode_first"


def idle_rows(arrays: list[Rows]) -> Array:
    """Flag the rows in which these arrays have nothing but zeros and NaN, as padding has."""
    return np.concatenate([~np.nan_to_num(block).any(axis=1) for block in side_by_side(arrays).blocks()])


def _guessed(layout: Layout, reason: str, warnings: Warnings) -> Layout:
    message = f"The arrays were read with layout={layout}, because {reason}. To be sure, set {_CHOICES}."
    warnings.add("layout_guessed", message)
    return layout


def _glance(rows: Rows) -> Array:
    return rows.open()(0, min(rows.length, max(2, _GLANCE_BYTES // max(1, rows.column.row_bytes))))


def _ends(table: Table, chosen: Chosen, shape: tuple[int, ...]) -> Array:
    ends = np.zeros(shape, bool)
    for name in names_in(chosen, *END_ROLES):
        if (rows := table.arrays[name]).shape[: len(shape)] == shape:
            flat = rows.items() if len(shape) == 2 else rows
            ends |= (load_flags(name, flat.map(np.nan_to_num, flat.column)) ^ is_inverted(name)).reshape(
                shape
            )
    return ends


def _axis_of_successors(observations: Array, successors: list[Array]) -> int | None:
    """The axis along which each next observation is the observation that follows, if just one is."""
    if not successors or observations.shape != successors[0].shape:
        return None
    shares = []
    for pair in ((successors[0][:-1], observations[1:]), (successors[0][:, :-1], observations[:, 1:])):
        before, after = (each.reshape(each.shape[0] * each.shape[1], -1) for each in pair)
        is_real = (
            np.count_nonzero(np.nan_to_num(before), axis=1) > 0
        )  # Padding follows itself along both axes.
        shares.append(
            1 - len(differing_rows(before, after, ~is_real)) / is_real.sum() if is_real.any() else 0
        )
    return int(np.argmax(shares)) if max(shares) > max(0.25, 2 * min(shares)) else None


def _axis_of_flags(ends: Array, paid: list[Rows], observations: Rows) -> int | None:
    """The axis of steps, if along just one every stream is a single episode and whatever pads it."""
    tails = [np.cumsum(ends, axis) - ends > 0 for axis in (0, 1)]
    is_idle = idle_rows(paid).reshape(ends.shape) if paid else np.zeros_like(ends)
    is_empty = idle_rows([observations, *paid]).reshape(ends.shape)
    padded = [
        (tail.any() and is_empty[tail].all()) or (tail.sum() >= MIN_PADDING and is_idle[tail].all())
        for tail in tails
    ]
    only_last = [not ends[:-1].any(), not ends[:, :-1].any()]
    repeated = [ends[tail].all() and ends.any(axis).mean() > 0.5 for axis, tail in enumerate(tails)]
    return next((int(fits[1]) for fits in (padded, only_last, repeated) if fits[0] != fits[1]), None)


def _smoother_axis(observations: Array) -> int | None:
    values = np.nan_to_num(observations.astype(np.float32), posinf=0, neginf=0)
    changes = np.array([np.abs(np.diff(values, axis=axis)).mean(axis=(0, 1)).ravel() for axis in (0, 1)])
    # Positions change slowly and speeds do not, so each dimension counts by its own ratio.
    logs = np.log(changes + 1e-3 * changes.max(axis=0) + np.finfo(np.float32).tiny)[:, changes.any(axis=0)]
    gain = (logs[0] - logs[1]).mean() if logs.size else 0
    return int(gain > 0) if abs(gain) > np.log(_SMOOTHER) else None


def _agents_or_steps(axis: int | None, ids: list[Rows], ends: Array, warnings: Warnings) -> Layout:
    """Flags or ids have one axis and the rest two. The second axis is then one of agents, or one of steps."""
    if axis is not None:
        return "episode_first" if axis else "flat"
    if ids:
        return "episode_first" if len(np.unique(ids[0].load())) == ids[0].length else "flat"
    if ends.all():
        return "episode_first"
    return _guessed("flat", "the flags have one axis and are not all set", warnings)
