"""Reads a Minari dataset, whichever storage it uses.

The metadata is treated as plain data. Nothing named in its `env_spec` is ever imported.
"""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from replayserve.errors import BadFile

from ...model import Array, Column
from .._containers.encoded import JPEG_START, encoded_images
from .._containers.images import decode, frame_by_frame
from .._containers.input import Input
from .._containers.names import branch, by_group, is_under, natural_order, without
from .._containers.notes import NOTES
from .._containers.rows import Rows, end_to_end
from .._containers.texts import as_text, flaw_of_text, holds_text
from .._reading.base_options import BaseOptions
from .._reading.checks import common_length, load_flags, require
from .._reading.notes import with_notes
from .._reading.structure import OBSERVATION_ROWS, ONE_MORE_OBSERVATION, FileStructure, Format, Run
from .spaces import Spaces

_IMPLIED = {"stored_reward_timing": "action"}
_MAIN_FILE, _METADATA = "main_data.hdf5", "metadata.json"
_STEP_KEYS = ("actions", "rewards", "terminations", "truncations")
_EPISODE = re.compile(r"episode_[0-9]+")


def _data_folder(folder: Path) -> Path | None:
    if (folder / "data" / _METADATA).is_file() or (folder / "data" / _MAIN_FILE).is_file():
        return folder / "data"
    # A user may also give the `data` folder itself, or a zip of it.
    has_episodes = (folder / _MAIN_FILE).is_file() or any(folder.glob("0/part-0.*"))
    return folder if has_episodes and (folder / _METADATA).is_file() else None


def _recognises(file: Input) -> bool:
    if file.container == "folder":
        return _data_folder(file.path) is not None
    # People's own logs have groups `episode_<n>` too. Minari's are told by their layout, or, so that a
    # damaged file is refused as Minari's, by its metadata.
    return any(
        _has_layout(arrays) or (bool(branch(arrays, "observations")) and _has_metadata(file, name))
        for name, arrays in by_group(file.arrays).items()
        if _EPISODE.fullmatch(name)
    )


def _has_layout(arrays: dict[str, Rows]) -> bool:
    """Whether an episode has Minari's keys, and one more observation than steps."""
    if not (branch(arrays, "actions") and {"terminations", "truncations"} <= arrays.keys()):
        return False
    lengths = {rows.length for rows in branch(arrays, "observations").values()}
    return arrays["terminations"].length + 1 in lengths


def _has_metadata(file: Input, episode: str) -> bool:
    on_root, on_episode = set(file.hdf5.attrs), set(file.hdf5[episode].attrs)
    if "minari_version" in on_root or {"dataset_id", "total_episodes"} <= on_root:
        return True
    return {"id", "total_steps"} <= on_episode or bool(_companions(file))


def _companions(file: Input) -> list[Path]:
    metadata = file.path.with_name(_METADATA) if file.path.name == _MAIN_FILE and not file.alone else None
    return [metadata] if metadata and metadata.is_file() else []


def _read(file: Input, options: BaseOptions) -> FileStructure:
    folder = _data_folder(file.path) if file.container == "folder" else None
    if file.container == "folder" and folder is None:
        raise BadFile(f"has neither data/{_METADATA} nor data/{_MAIN_FILE}")
    metadata = _load_metadata([folder / _METADATA] if folder else _companions(file))
    if folder and not (folder / _MAIN_FILE).exists():
        from .arrow import read_episodes  # This is imported late, because pyarrow is slow to load.

        spaces = Spaces(metadata)
        episodes = read_episodes(folder, spaces, _STEP_KEYS)
    else:
        main = file.at(folder / _MAIN_FILE) if folder else file
        if main.container != "hdf5":
            raise BadFile(f"has a {_MAIN_FILE} that is not an HDF5 file")
        metadata = dict(main.hdf5.attrs) | metadata  # Releases before 0.5 keep it in the file.
        spaces = Spaces(metadata)
        episodes = {
            name: {spaces.column_name(key): rows for key, rows in arrays.items()}
            for name, arrays in by_group(main.arrays).items()
            if _EPISODE.fullmatch(name)
        }
    if isinstance(stated := metadata.get("total_episodes"), int | np.integer) and stated > len(episodes):
        raise BadFile(f"is incomplete: its metadata counts {stated} episodes, but it has {len(episodes)}")

    runs = [_run(episodes[name], name, spaces) for name in sorted(episodes, key=natural_order)]
    notes = metadata.pop(NOTES, None)
    structure = FileStructure(
        runs,
        ONE_MORE_OBSERVATION,
        row_numbering=OBSERVATION_ROWS,
        discrete_action=True if spaces.action_size else None,
        action_size=spaces.action_size,
        tuples=spaces.tuples,
        attributes=metadata | spaces.parsed,
    )
    return with_notes(structure, notes)


def _load_metadata(paths: list[Path]) -> dict[str, Any]:
    for path in filter(Path.is_file, paths):
        try:
            return dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise BadFile(f"has a {_METADATA} that is not a JSON object ({error})") from error
    return {}


def _run(stored: dict[str, Rows], where: str, spaces: Spaces) -> Run:
    arrays = {key: _decoded(rows, spaces.shapes.get(key), f"{where}/{key}") for key, rows in stored.items()}
    require(arrays, "terminations", "truncations", nested="observations", where=where)
    require(arrays, nested="actions", where=where)
    per_step = {name: rows for name, rows in arrays.items() if is_under(name, *_STEP_KEYS)}
    steps, columns = common_length(per_step, where), branch(arrays, "observations")
    if (length := common_length(columns, where)) != steps + 1:
        raise BadFile(f"has columns of unequal length in {where}: {steps} steps but {length} observations")

    actions = branch(arrays, "actions", "actions")
    columns |= {name: _padded(actions[name]) for name in sorted(actions, key=natural_order)}
    if "rewards" in arrays:
        columns["rewards"] = _padded(arrays["rewards"])
    extras = without(arrays, "observations", *_STEP_KEYS)
    extras = {name: _padded(rows) if rows.shape[:1] == (steps,) else rows for name, rows in extras.items()}
    terminals = np.append(False, load_flags("terminations", arrays["terminations"]))
    truncated = bool(load_flags("truncations", arrays["truncations"])[-1:].any())
    return Run.episode(columns, extras, terminals, truncated)


def _padded(rows: Rows) -> Rows:
    """Append a final row of zeros, so that a column of T rows is as long as the observations."""
    if holds_text(rows) and not flaw_of_text("text", rows, rows.length):
        rows = as_text(rows)
    return end_to_end([rows, Rows.zeros(1, rows.column)]) if rows.is_numeric or rows.is_text else rows


def _decoded(rows: Rows, shape: tuple[int, ...] | None, what: str) -> Rows:
    """Decode `rows` if each is a JPEG file, and otherwise return them as they are.

    Not every release of Minari records the encoding, so the first row's bytes decide.
    """
    may_be_files = rows.dtype.hasobject or (rows.dtype == np.uint8 and len(rows.shape) == 2)
    if not may_be_files or not rows.length or (not rows.dtype.hasobject and rows.column.shape == shape):
        return rows
    first = rows.open()(0, 1)[0]
    if not isinstance(first, bytes | np.ndarray) or not bytes(first).startswith(JPEG_START):
        return rows
    column = Column(np.dtype(np.uint8), shape or decode(bytes(first), f"a frame in {what}").shape)

    def frame(data: Array) -> Array:
        pixels = decode(bytes(data), f"a frame in {what}")
        if pixels.squeeze().shape != tuple(length for length in column.shape if length != 1):
            raise BadFile(f"has a frame of {list(pixels.shape)} in {what}, which should be {column}")
        return pixels.reshape(column.shape)

    frames = frame_by_frame(rows, frame, column.shape)
    has_jpeg_layout = len(column.shape) == 2 or column.channels_last
    return replace(frames, source=encoded_images(rows, column, what).source) if has_jpeg_layout else frames


FORMAT = Format("minari", ("folder", "hdf5"), _recognises, _read, implied=_IMPLIED, companions=_companions)
