"""V-D4RL: Dreamer's .npz file per episode, or HDF5 shards of episodes marked by `step_type`."""

import numpy as np

from replayserve.errors import BadFile

from ..model import Array
from ._containers.input import Input
from ._containers.names import present, without
from ._containers.rows import Rows
from ._reading import timesteps
from ._reading.checks import common_length, load_flags, one_per_row, require
from ._reading.structure import Run

_MARKS = ("step_type", "is_first", "is_last", "is_terminal")
_FIRST, _MIDDLE, _LAST = 0, 1, 2


def _is_member(file: Input) -> bool:
    keys = file.arrays.keys()
    if keys >= {"step_type", "observation", "action"} or (
        file.container == "npz" and keys >= {"is_first", "action"}
    ):
        return not timesteps.is_a_log(file.arrays, _MARKS, is_marked=True)
    is_named_so = file.container == "npz" and keys >= {"image", "action"}
    return is_named_so and not timesteps.is_a_log(file.arrays, _MARKS, is_marked="discount" in keys)


def _run(file: Input) -> Run:
    arrays = file.arrays
    require(arrays, "action")
    others = without(arrays, "action", "reward", *_MARKS)
    if key := next((key for key in ("image", "observation") if key in arrays), None):
        observations, extras = {"observations": arrays[key]}, without(others, key)
    else:  # Dreamer without pixels saves each member of its dictionary of observations.
        members = without(others, "discount")
        observations = {f"observations/{name}": rows for name, rows in members.items()}
        extras = without(others, *members)
    columns = timesteps.main_columns(arrays, observations)
    length = common_length(columns | present(arrays, *_MARKS, "discount"))

    firsts, lasts = _boundaries(arrays, length)
    if "is_terminal" in arrays:
        terminals = load_flags("is_terminal", arrays["is_terminal"])
    else:
        terminals = timesteps.zero_discounts(arrays, length) & ~firsts
    ends = lasts.copy()
    ends[:-1] |= firsts[1:]
    return Run(columns, extras, terminals, ends, lasts & ~terminals)


def _boundaries(arrays: dict[str, Rows], length: int) -> tuple[Array, Array]:
    """The first rows of episodes, and the last rows of those that were recorded to their end."""
    if "step_type" in arrays and length:
        step_types = one_per_row("step_type", arrays["step_type"]).load()
        if len(odd := np.flatnonzero(~np.isin(step_types, (_FIRST, _MIDDLE, _LAST)))):
            raise BadFile(f"has the step_type {step_types[odd[0]]} in row {odd[0]}; it must be 0, 1 or 2")
        return step_types == _FIRST, step_types == _LAST
    rows = np.arange(length)
    firsts = load_flags("is_first", arrays["is_first"]) if "is_first" in arrays else rows == 0
    lasts = load_flags("is_last", arrays["is_last"]) if "is_last" in arrays else rows == length - 1
    return firsts, lasts


FORMAT = timesteps.make_format("vd4rl", ("hdf5", "npz", "folder"), _is_member, _run)
