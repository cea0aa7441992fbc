"""ALOHA and ACT: an HDF5 file per episode, with raw or JPEG frames."""

import re
from pathlib import Path

import numpy as np

from replayserve.errors import BadFile

from ._containers.encoded import JPEG_START, PNG_START, encoded_images, image_column
from ._containers.folders import entries
from ._containers.input import Input
from ._containers.names import without
from ._containers.rows import Rows
from ._reading.base_options import BaseOptions
from ._reading.checks import common_length, require
from ._reading.merging import read_merged
from ._reading.roles import assign_roles
from ._reading.structure import SAME_ROW, FileStructure, Format, Run

_EPISODE_FILE = re.compile(r"episode_[0-9]+\.(hdf5|h5)")
_USUAL_NAMES = {"observations": ("observations",), "actions": ("action",), "rewards": ("reward", "rewards")}
_TRAINER_SUFFIXES = (".pkl", ".ckpt", ".avi")  # ACT leaves statistics, models and films beside the episodes.


def _episode_files(folder: Path) -> list[Path]:
    """The folder's episodes, or nothing if it also has something that may be another dataset."""
    paths = [
        path
        for path in entries(folder)
        if (entries(path) if path.is_dir() else path.suffix not in _TRAINER_SUFFIXES)
    ]
    return paths if all(_EPISODE_FILE.fullmatch(path.name) for path in paths) else []


def _recognises(file: Input) -> bool:
    if file.container == "folder":
        for path in _episode_files(file.path)[:1]:  # The other files are checked as they are read.
            with file.visiting(path) as first:
                return first.container == "hdf5" and _recognises(first)
        return False
    return file.arrays.keys() >= {"action", "observations/qpos"} and "actions" not in file.arrays


def _read(file: Input, options: BaseOptions) -> FileStructure:
    if file.container != "folder":
        return _read_episode(file, options)
    if not (paths := _episode_files(file.path)):
        raise BadFile("is not a folder of nothing but files episode_<n>.hdf5")
    return read_merged(file, paths, lambda member: _read_episode(member, options), options)


def _read_episode(file: Input, options: BaseOptions) -> FileStructure:
    if file.container != "hdf5":
        raise BadFile("is not an HDF5 file")
    if "actions" not in (options.columns or {}):
        require(file.arrays, "action")
    stored = without(file.arrays, "compress_len")  # Decoders find the end of a padded file themselves.
    arrays = {name: _decoded(rows, repr(name)) for name, rows in stored.items()}
    roles = assign_roles(arrays, _USUAL_NAMES, options)
    length = common_length(roles.columns)
    terminals = roles.flag("terminals", length)
    truncated = not terminals[-1:].any() or bool(roles.flag("timeouts", length)[-1:].any())
    run = Run.episode(roles.columns, roles.extras, terminals, truncated)
    run.mapping = roles.mapping
    return FileStructure([run], SAME_ROW, attributes=dict(file.hdf5.attrs), is_robot_data=True)


def _decoded(rows: Rows, what: str) -> Rows:
    """Decode `rows` if each is an image file, and otherwise return them as they are."""
    is_padded = rows.dtype == np.uint8 and len(rows.shape) == 2
    if not rows.length or not (is_padded or (rows.dtype.kind in "OS" and len(rows.shape) == 1)):
        return rows
    first = rows.open()(0, 1)[0]
    if not isinstance(first, bytes | np.ndarray) or not bytes(first).startswith((JPEG_START, PNG_START)):
        return rows
    # The recorder hands RGB frames to OpenCV, which takes them for BGR. So red and blue are swapped.
    return encoded_images(rows, image_column(bytes(first), what), what, bgr=True)


FORMAT = Format(
    "aloha", ("hdf5", "folder"), _recognises, _read, ("columns",), {"stored_reward_timing": "action"}
)
