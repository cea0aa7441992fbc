"""The replay buffers of Diffusion Policy and UMI: a zarr store with all episodes end to end in `data`."""

import numpy as np

from replayserve.errors import BadFile

from ..model import Array, Warnings
from ._containers.input import Input
from ._containers.names import listed
from ._containers.repeats import held
from ._containers.rows import Rows
from ._containers.zarr_store import check_consolidated, group_arrays, group_attributes, is_store
from ._reading.base_options import BaseOptions
from ._reading.checks import common_length, skip_column
from ._reading.roles import assign_roles
from ._reading.structure import SAME_ROW, FileStructure, Format, Run

_USUAL_NAMES = {
    "actions": ("action", "actions"),
    "rewards": ("reward", "rewards"),
    "terminals": ("terminated", "terminal", "terminals", "is_terminal", "done", "dones"),
    "timeouts": ("truncated", "timeout", "timeouts"),
}
_MAX_EPISODE_VALUE_BYTES = 1 << 10  # A larger value per episode is not worth repeating on every step.


def _recognises(file: Input) -> bool:
    return is_store(file.path) or (file.path / "meta" / "episode_ends").is_dir()


def _read(file: Input, options: BaseOptions) -> FileStructure:
    check_consolidated(file)
    for needed in ("meta/episode_ends", "data"):
        if not (file.path / needed).is_dir():
            raise BadFile(f"is missing {needed!r}, which a replay buffer of Diffusion Policy or UMI has")
    meta, arrays, warnings = group_arrays(file, "meta"), group_arrays(file, "data"), Warnings()
    stops = _episode_stops(meta.pop("episode_ends", None))
    length = int(stops[-1])
    if not any(rows.length == length for rows in arrays.values()):
        found = listed(f"{name}: {rows.length}" for name, rows in arrays.items()) or "no arrays"
        raise BadFile(
            f"has {length} steps by 'meta/episode_ends', but other numbers of rows in 'data': {found}"
        )

    roles = assign_roles(arrays, _USUAL_NAMES, options)
    common_length({"meta/episode_ends": held(stops, stops)} | roles.columns)
    for name, rows in meta.items():
        if (
            rows.length == len(stops)
            and rows.column.row_bytes <= _MAX_EPISODE_VALUE_BYTES
            and (rows.is_numeric or rows.is_text)
        ):
            roles.extras[f"meta/{name}"] = held(rows.load(), stops)
        else:
            skip_column(warnings, f"meta/{name}", "does not have a small row per episode")
    if empty := np.count_nonzero(np.diff(stops, prepend=0) == 0):
        warnings.add("empty_episodes", "Episodes with no rows were dropped.", count=int(empty))
    ends = np.zeros(length, bool)
    ends[stops[stops > 0] - 1] = True
    terminals = roles.flag("terminals", length)
    run = Run(roles.columns, roles.extras, terminals, ends, ~terminals | roles.flag("timeouts", length))
    run.mapping = roles.mapping
    attributes = group_attributes(file, "") | group_attributes(file, "meta") | group_attributes(file, "data")
    return FileStructure([run], SAME_ROW, warnings, attributes=attributes, is_robot_data=True)


def _episode_stops(rows: Rows | None) -> Array:
    """The row after each episode's last."""
    if rows is None:
        raise BadFile("has neither .zarray nor zarr.json in 'meta/episode_ends'")
    if rows.dtype.kind not in "iu" or len(rows.shape) != 1:
        raise BadFile(f"needs a list of integers in 'meta/episode_ends', but that is {rows.column}")
    stops = rows.load().astype(np.int64)
    if len(falls := np.flatnonzero(np.diff(stops, prepend=0) < 0)):
        raise BadFile(f"has 'meta/episode_ends' that fall to {stops[falls[0]]} at episode {falls[0]}")
    if not stops.any():
        raise BadFile("has no steps by 'meta/episode_ends', which is empty or has lost its chunks")
    return stops


FORMAT = Format("zarr", ("folder",), _recognises, _read, ("columns",), {"stored_reward_timing": "action"})
