"""Stable Baselines' expert data: flat arrays in which a flag marks each episode's first row."""

from pathlib import Path, PureWindowsPath

import numpy as np

from ..model import Column
from ._containers import image_files
from ._containers.input import Input
from ._containers.names import present, without
from ._containers.rows import Rows
from ._reading.base_options import BaseOptions
from ._reading.checks import common_length, load_flags, require
from ._reading.common_names import roles_among
from ._reading.structure import FileStructure, Format, Run, chosen_alignment

_NAMES = {"obs": "observations", "actions": "actions", "rewards": "rewards"}


def _recognises(file: Input) -> bool:
    arrays = file.arrays
    if not arrays.keys() >= {"episode_starts", "obs", "actions"}:
        return False
    has_other_rewards = "rewards" not in arrays and "rewards" in roles_among(arrays)
    is_flat = (
        arrays["episode_starts"].column.width == 1 and arrays["episode_starts"].length == arrays["obs"].length
    )
    return is_flat and not has_other_rewards


def _read(file: Input, options: BaseOptions) -> FileStructure:
    arrays = file.arrays
    require(arrays, "obs", "actions", "episode_starts")
    length = common_length(present(arrays, *_NAMES, "episode_starts"))
    columns = {name: arrays[key] for key, name in _NAMES.items() if key in arrays}
    if _names_images(arrays["obs"]):
        images = image_files.ImageFiles(file, [_image_name(path) for path in arrays["obs"].load().ravel()])
        channels, height, width = images.first.shape
        columns["observations"] = images.frames(Column(np.dtype(np.uint8), (height, width, channels)))
    ends = np.ones(length, bool)
    ends[:-1] = load_flags("episode_starts", arrays["episode_starts"])[1:]
    extras = without(arrays, *_NAMES, "episode_starts", "episode_returns")
    # The file does not say why an episode ended, so all are truncated.
    # Taking a time limit for a terminal would be the worse mistake.
    run = Run(columns, extras, np.zeros(length, bool), ends, truncated=ends)
    return FileStructure([run], chosen_alignment(options), may_hide_resets=True)


def _names_images(observations: Rows) -> bool:
    return observations.dtype.kind == "U" and observations.length > 0 and observations.column.width == 1


def _image_name(recorded: str) -> str:
    """The path of an image relative to the .npz file.

    The recorder puts its image folder beside that file, but stores paths relative to its working directory.
    """
    return "/".join(PureWindowsPath(recorded).parts[-2:])


def _companions(file: Input) -> list[Path]:
    if not _recognises(file) or not _names_images(observations := file.arrays["obs"]):
        return []
    return image_files.companions(file, _image_name(observations.open()(0, 1).item()))


FORMAT = Format("sb_expert", ("npz",), _recognises, _read, ("stored_reward_timing",), companions=_companions)
