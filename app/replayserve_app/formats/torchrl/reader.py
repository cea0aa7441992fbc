"""Gives TorchRL's keys their roles. What follows a step, such as its reward and flags, is under `next`."""

from math import prod

import numpy as np

from .._containers.input import Input
from .._containers.names import is_under
from .._containers.selection import taken
from .._containers.table import Table
from .._reading.base_options import BaseOptions
from .._reading.checks import load_flags
from .._reading.logged import OPTIONS, logged_structure
from .._reading.roles import given_names
from .._reading.structure import FileStructure, Format
from .memmaps import Tensors
from .storage import has_tensors, written_tensors

_NEXT = "next/"
_FLAGS = {"terminals": "terminated", "timeouts": "truncated", "done": "done"}
_IDS = ("collector/traj_ids", "traj_ids")
# These are on both sides of `next` without being observations. Each is a key or a group at any depth.
_NOT_OBSERVED = {
    *("action", "reward", *_FLAGS.values(), "step_count", "episode_reward", "is_init", "action_mask"),
    *("info", "collector", "recurrent_state", "recurrent_state_h", "recurrent_state_c", "traj_count"),
}


def _read(file: Input, options: BaseOptions) -> FileStructure:
    tensors = written_tensors(file)
    # Beside those under `next`, the flags at the root only say that the step did not begin in an end.
    arrays = {
        name: rows
        for name, rows in tensors.arrays.items()
        if name.rpartition("/")[2] not in _FLAGS.values() or _NEXT + name not in tensors.arrays
    }
    table = Table(arrays, unusable=tensors.skipped, row_numbering="steps in the order of writing, from 0")
    layout = _lay_out(table, tensors, file)
    known, columns = _known_roles(table.names), dict(options.columns or {})
    if observed := _observed(table, options):
        known |= _pair_with_successors(table, observed)
        columns.pop("observations", None)
    chosen = options.model_copy(update={"layout": options.layout or layout, "columns": columns})
    structure = logged_structure(file, table, chosen, known)
    if observed:
        structure.runs[0].mapping |= {"observations": observed}
        del structure.runs[0].mapping["next_observations"]
    structure.warnings.entries.pop("episodes_regrouped", None)  # A collector's batches always need that.
    return structure


def _observed(table: Table, options: BaseOptions) -> list[str]:
    """The observations, if their successors are under `next`."""
    given = given_names(table.names, options)
    paired = [name for name in table.arrays if _NEXT + name in table.arrays]
    if "next_observations" in given or not set(given.get("observations", ())) <= set(paired):
        return []
    taken = {name for names in given.values() for name in names}
    return given.get("observations") or [
        name
        for name in paired
        if table.arrays[name].is_numeric and name not in taken and not _NOT_OBSERVED & set(name.split("/"))
    ]


def _pair_with_successors(table: Table, observed: list[str]) -> dict[str, list[str]]:
    """Move the observations into one group and their successors into another, each member under its key."""
    known = {}
    for role, side in (("observations", ""), ("next_observations", _NEXT)):
        members = [table.arrays.pop(side + name) for name in observed]
        known[role] = [f"{role}/{name}" if len(observed) > 1 else role for name in observed]
        table.arrays |= zip(known[role], members, strict=True)
    return known


def _known_roles(names: list[str]) -> dict[str, list[str]]:
    """Any role that is not here is found by the common names, as in a TensorDict with `next_state`."""

    def called(key: str, is_next: bool) -> list[str]:
        """The key itself, or else that of each group of agents."""
        side = [name for name in names if name.startswith(_NEXT) == is_next]
        own = [name for name in side if is_under(name, _NEXT * is_next + key)]
        return own or [name for name in side if name.endswith(f"/{key}") and "/info/" not in f"/{name}"]

    known = {
        "actions": called("action", is_next=False),
        "rewards": called("reward", is_next=True),
        **{role: [_NEXT + key] for role, key in _FLAGS.items() if _NEXT + key in names},
        "episode": [name for name in _IDS if name in names][:1],
    }
    return {role: members for role, members in known.items() if members}


def _lay_out(table: Table, tensors: Tensors, file: Input) -> str | None:
    """Leave `table` flat, or give it two axes. The layout is None if only the values can show it."""
    batch, arrays = tensors.batch, table.arrays
    if ids := next((name for name in _IDS if name in arrays), None):
        # Whichever axis is time, the steps of one trajectory are in order. Only padding has to go.
        mask = ids.replace("traj_ids", "mask")
        if len(batch) > 1 and mask in arrays and arrays[mask].column.width == 1:
            real = np.flatnonzero(load_flags(mask, arrays.pop(mask)))
            table.arrays = {name: taken(rows, real, file.scratch) for name, rows in arrays.items()}
        return "flat"
    if len(batch) < 2 or not prod(batch):
        return "flat"
    is_time_last = tensors.time_axis == len(batch) - 1
    width = batch[-1] if is_time_last else prod(batch[1:])
    table.arrays = {name: rows.in_lists(width) for name, rows in arrays.items()}
    return "episode_first" if is_time_last else None


FORMAT = Format("torchrl", ("folder",), has_tensors, _read, OPTIONS)
