"""What DrQ and V-D4RL share: a row per dm_env time step, often in a folder with a file per episode.

A row holds an observation with the action, reward and discount that led to it. In an episode's first row,
everything but the observation is therefore a placeholder.
"""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from replayserve.errors import BadFile

from ...model import Array
from .._containers.folders import entries
from .._containers.input import Input
from .._containers.names import natural_order
from .._containers.rows import Rows
from .checks import one_per_row
from .structure import EPISODE_ROWS, Alignment, FileStructure, Format, Run

_IsMember = Callable[[Input], bool]
_ReadRun = Callable[[Input], Run]

_ALIGNMENT = Alignment(
    "actions and rewards are one row late; an episode's last row is its final observation",
    final_row=True,
    late=frozenset({"actions", "rewards", "discount"}),
)


def make_format(name: str, containers: tuple[str, ...], is_member: _IsMember, read_run: _ReadRun) -> Format:
    """A format whose dataset is a file that passes `is_member`, or a folder of such files."""
    return Format(
        name,
        containers,
        lambda file: recognises(file, is_member),
        lambda file, options: read_structure(file, read_run),
        implied={"stored_reward_timing": "arrival"},
    )


def recognises(file: Input, is_member: _IsMember) -> bool:
    """Whether `file` passes `is_member`, or is a folder of nothing but such files."""
    if file.container != "folder":
        return is_member(file)
    paths = entries(file.path)
    if not paths or any(path.is_dir() or path.suffix != paths[0].suffix for path in paths):
        return False
    # Only the first and last files are opened here. The rest are checked as they are read.
    for path in (paths[0], paths[-1]):
        with Input(path, file.scratch, file.max_bytes) as member:
            if member.container not in ("npz", "hdf5") or not is_member(member):
                return False
            if member.container == "hdf5" and len(paths) == 1:  # Then the file itself is the dataset.
                return False
    return True


def read_structure(file: Input, read_run: _ReadRun) -> FileStructure:
    if file.container != "folder":
        return FileStructure([read_run(file)], _ALIGNMENT)
    runs = []
    for path in sorted(entries(file.path), key=_episode_order):
        try:
            with file.visiting(path) as member:
                if member.container not in ("npz", "hdf5"):
                    raise BadFile("is not an .npz or HDF5 file")
                runs.append(read_run(member))
        except BadFile as problem:
            raise BadFile(f"has the file {path.name!r}, which {problem}") from problem
    return FileStructure(runs, _ALIGNMENT, row_numbering=EPISODE_ROWS)


def _episode_order(path: Path) -> tuple[int, list[tuple[int, str]]]:
    numbered = re.search(r"_([0-9]+)_[0-9]+\.npz$", path.name)  # <prefix>_<index>_<length>.npz
    return int(numbered[1]) if numbered else 0, natural_order(path.name)


def zero_discounts(arrays: dict[str, Rows], length: int) -> Array:
    """Flag the rows whose discount is 0, which is how dm_env marks termination."""
    if "discount" not in arrays or not length:
        return np.zeros(length, bool)
    return one_per_row("discount", arrays["discount"]).load() == 0


def main_columns(arrays: dict[str, Rows], observations: dict[str, Rows]) -> dict[str, Rows]:
    return observations | {f"{key}s": arrays[key] for key in ("action", "reward") if key in arrays}
