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
from .common_names import roles_among
from .structure import EPISODE_ROWS, FILE_ROWS, Alignment, FileStructure, Format, Run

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


def is_a_log(arrays: dict[str, Rows], marks: tuple[str, ...], *, is_marked: bool) -> bool:
    """Whether a file that has this format's names has each action on its own row, as people's logs do.

    `marks` are the format's own flags. A file that `is_marked` has some sign of the format beyond two names.
    """
    others = roles_among(name for name in arrays if name not in marks and name != "reward")
    if "next_observations" in others or ("rewards" in others and "reward" not in arrays):
        return True
    if len(arrays["action"].shape) > 1 and any(
        arrays[name].column.width > 1 for name in marks if name in arrays
    ):
        return True  # It has an axis of episodes.
    signs = [bool(others & {"terminals", "timeouts", "done"}), not _begins_blank(arrays["action"])]
    return all(signs) if is_marked else any(signs)


def _begins_blank(actions: Rows) -> bool:
    return not (actions.is_numeric and actions.length) or not np.nan_to_num(actions.open()(0, 1)).any()


def read_structure(file: Input, read_run: _ReadRun) -> FileStructure:
    is_folder = file.container == "folder"
    runs = _runs_of_folder(file, read_run) if is_folder else [read_run(file)]
    structure = FileStructure(runs, _ALIGNMENT, row_numbering=EPISODE_ROWS if is_folder else FILE_ROWS)
    if runs and not _begins_blank(runs[0].columns["actions"]):
        structure.warnings.add(
            "first_action_dropped",
            "In this format 'action' is one row late, so the first is a placeholder, but here it is not 0. "
            "If each action is on the row of the observation that it answers, set format=logs.",
        )
    return structure


def _runs_of_folder(file: Input, read_run: _ReadRun) -> list[Run]:
    runs = []
    for path in sorted(entries(file.path), key=_episode_order):
        try:
            with file.visiting(path) as member:
                if member.container not in ("npz", "hdf5"):
                    raise BadFile("is not an .npz or HDF5 file")
                runs.append(read_run(member))
        except BadFile as problem:
            raise BadFile(f"has the file {path.name!r}, which {problem}") from problem
    return runs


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
