"""Writes the Parquet files of a LeRobot dataset: its steps, its episodes and its tasks."""

import json
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from replayserve._arrays.lerobot import NUMBERING, Feature
from replayserve._gather.codecs import split_row
from replayserve._gather.encoded import in_threads

from ...model import Array, StoredEpisodes, rows_per_piece, step_ranges
from ...stopping import check_wanted
from .._containers.images import encode_png
from .layout import DATA_MEGABYTES, DATA_PATH, EPISODES_PATH, new_file, place_of

_STEPS_AT_ONCE = 1 << 16
_IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


def write_steps(
    source: StoredEpisodes, features: Mapping[str, Feature], fps: float, folder: Path
) -> tuple[list[str], dict[str, list[Any]]]:
    """Return the tasks by number, and the columns of the table of episodes that this settles."""
    where: dict[str, list[Any]] = {"tasks": [], "data/chunk_index": [], "data/file_index": []}
    has_task = "task" in source.header.columns and source.header.columns["task"].is_text
    tasks = _numbered_tasks(source) if has_task else {}
    size, first, files = rows_per_piece(feature.column for feature in features.values()), 0, -1
    with ExitStack() as stack:
        writer, nbytes = None, 0
        for episode, length in enumerate(source.episodes["length"].tolist()):
            own_tasks: dict[str, None] = {}
            for start in range(0, length, size):
                check_wanted()
                steps = np.arange(start, min(start + size, length))
                episodes = np.full(len(steps), episode)
                texts = source.read("task", episodes, steps) if has_task else [""] * len(steps)
                own_tasks |= dict.fromkeys(texts)
                numbers = [tasks.setdefault(text, len(tasks)) for text in texts]
                numbering = zip(
                    NUMBERING.items(), (steps / fps, steps, episodes, first + steps, numbers), strict=True
                )
                columns = {key: _cells(source, feature, episodes, steps) for key, feature in features.items()}
                table = pa.table(
                    columns | {key: np.asarray(values, dtype) for (key, dtype), values in numbering}
                )
                if writer is None or (not start and nbytes >= DATA_MEGABYTES << 20):
                    stack.close()
                    files, nbytes = files + 1, 0
                    path = new_file(folder, DATA_PATH.format(**place_of(files)))
                    writer = stack.enter_context(pq.ParquetWriter(path, table.schema))
                writer.write_table(table)
                nbytes += table.nbytes
            first += length
            where["tasks"].append(list(own_tasks))
            for name, number in place_of(files).items():
                where[f"data/{name}"].append(number)
    return list(tasks), where


def _numbered_tasks(source: StoredEpisodes) -> dict[str, int]:
    """The tasks in the order of their `task_index`, so that a whole LeRobot dataset keeps those numbers."""
    column, pairs = source.header.columns.get("task_index"), set()
    for episodes, steps in (
        step_ranges(source.episodes["length"], _STEPS_AT_ONCE) if column and column.width == 1 else ()
    ):
        numbers = source.read("task_index", episodes, steps).ravel().tolist()
        pairs |= set(zip(numbers, source.read("task", episodes, steps), strict=True))
    return {task: number for number, task in enumerate(dict.fromkeys(task for _, task in sorted(pairs)))}


def _cells(source: StoredEpisodes, feature: Feature, episodes: Array, steps: Array) -> pa.Array:
    if feature.is_camera:
        return pa.array([{"bytes": file} for file in _image_files(source, feature, episodes, steps)], _IMAGE)
    values = feature.rows_of(source.read(feature.name, episodes, steps), 1)
    cells = pa.array(values.ravel(), pa.string() if feature.column.is_text else None)
    if values.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(cells, values.shape[1])
    return _nested(cells, values.shape[1:])  # LeRobot's arrays of several dimensions are plain nested lists


def _nested(cells: pa.Array, shape: tuple[int, ...]) -> pa.Array:
    for size in reversed(shape):
        cells = pa.ListArray.from_arrays(np.arange(0, len(cells) + 1, size, dtype=np.int32), cells)
    return cells


def _image_files(source: StoredEpisodes, feature: Feature, episodes: Array, steps: Array) -> list[bytes]:
    """PNG files, or the stored files where any decoder gives our pixels for them."""
    if feature.column.codec in ("jpeg", "png") and feature.column.shape == feature.shape:
        rows = [
            split_row(row) if row else ({}, row) for row in source.read_stored(feature.name, episodes, steps)
        ]
        if all(parameters == {"codec": feature.column.codec} for parameters, _ in rows):
            return [bytes(payload) for _, payload in rows]
    frames = feature.rows_of(source.read(feature.name, episodes, steps), 1)
    return in_threads(encode_png, list(frames), feature.column.row_bytes)


def write_episodes(
    lengths: Array, places: Mapping[str, list[Any]], statistics: Mapping[str, Array], folder: Path
) -> None:
    stops, zeros = lengths.cumsum(), np.zeros(len(lengths), np.int64)
    columns = {"episode_index": np.arange(len(lengths)), "length": np.array(lengths), **places}
    columns |= {"dataset_from_index": stops - lengths, "dataset_to_index": stops}
    columns |= {name: _nested(pa.array(each.ravel()), each.shape[1:]) for name, each in statistics.items()}
    columns |= {"meta/episodes/chunk_index": zeros, "meta/episodes/file_index": zeros}
    pq.write_table(pa.table(columns), new_file(folder, EPISODES_PATH))


def write_tasks(tasks: list[str], folder: Path) -> None:
    """LeRobot reads this with pandas, and needs the strings to be the index."""
    kinds = {"task_index": ("int64", "int64"), "task": ("unicode", "object")}
    described = [
        {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": dtype, "metadata": None}
        for name, (kind, dtype) in kinds.items()
    ]
    metadata = {"pandas": json.dumps({"index_columns": ["task"], "column_indexes": [], "columns": described})}
    table = pa.table({"task_index": np.arange(len(tasks)), "task": tasks}, metadata=metadata)
    pq.write_table(table, new_file(folder, "meta/tasks.parquet"))
