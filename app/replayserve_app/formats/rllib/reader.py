"""Reads the batches of all output files as one table, in which an episode's rows may lie anywhere."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from replayserve.errors import BadFile

from ...model import Array
from .._containers.input import Input
from .._containers.names import is_under
from .._containers.table import Table
from .._reading.base_options import BaseOptions
from .._reading.logged import OPTIONS, logged_structure
from .._reading.merging import naming
from .._reading.structure import FileStructure, Format
from .outputs import files_in, is_output_file, is_output_folder, without_repeats

_EPISODE = "episode"
_EPISODE_KEYS = ("eps_id", "agent_index", "agent_id")
_KNOWN = {
    "observations": ["obs"],
    "next_observations": ["new_obs"],
    "actions": ["actions"],
    "rewards": ["rewards"],
    "terminals": ["terminateds"],
    "timeouts": ["truncateds", "infos/TimeLimit.truncated"],
    "done": ["dones"],
    "episode": [_EPISODE],
    "environment": [],
}
_ENDS = ("terminateds", "truncateds", "dones")


def _recognises(file: Input) -> bool:
    return is_output_folder(file) if file.container == "folder" else is_output_file(file)


def _read(file: Input, options: BaseOptions) -> FileStructure:
    # These are imported late, because pyarrow is slow to load.
    import pyarrow as pa

    from .._containers.table_reading import Batch, read_table
    from .batches import BatchReader, length_of

    paths = without_repeats(files_in(file.path)) if file.container == "folder" else [file.path]
    if not paths:
        raise BadFile("has no output files")
    reader = BatchReader(file)

    def columns_in(path: Path) -> Iterator[dict[str, Any]]:
        with naming(path.name) if path != file.path else nullcontext():
            if (container := file.at(path).container) not in ("parquet", "text"):
                raise BadFile("is neither JSON nor Parquet")
            yield from reader.parquet_batches(path) if container == "parquet" else reader.json_batches(path)

    def batches() -> Iterator[Batch]:
        episodes, start = _EpisodeNumbers(), 0
        for columns in (columns for path in paths for columns in columns_in(path)):
            steps = length_of(columns)
            if "eps_id" in columns:
                columns[_EPISODE] = pa.array(episodes.of(columns))
            yield Batch(columns, start + np.arange(steps))
            start += steps

    # JSON has every float as a double. It does tell integers from floats, and no names spell out a vector.
    table = read_table(file, batches, lambda name: False, untyped=paths[0].suffix != ".parquet")
    table = replace(table, untyped=False, of_cells=False, row_numbering="steps of all the batches, from 0")
    table.unusable |= {name: flaw for name, flaw in reader.skipped.items() if name not in table.arrays}
    _refuse_changing_shapes(table)
    structure = logged_structure(file, table, options.model_copy(update={"layout": "flat"}), _KNOWN)
    structure.warnings.entries.pop("episodes_regrouped", None)  # Batches of several environments need that.
    structure.action_size = reader.action_size
    return structure


class _EpisodeNumbers:
    """Numbers each agent's episodes. Agents share an `eps_id`, and after an end it may be used again."""

    def __init__(self) -> None:
        self._unused = count()
        self._open: dict[tuple[Any, ...], int] = {}

    def of(self, columns: dict[str, Any]) -> Array:
        keys = zip(*(columns[name].to_pylist() for name in _EPISODE_KEYS if name in columns), strict=True)
        flags = [columns[name].to_pylist() for name in _ENDS if name in columns]
        numbers = []
        for row, key in enumerate(keys):
            if key not in self._open:
                self._open[key] = next(self._unused)
            numbers.append(self._open.pop(key) if any(flag[row] for flag in flags) else self._open[key])
        return np.array(numbers, np.int64)


def _refuse_changing_shapes(table: Table) -> None:
    for name in list(table.lengths):
        if is_under(name, "obs", "new_obs", "actions", "rewards"):
            raise BadFile(f"cannot be used: {name!r:.100} changes shape between steps or between policies")
        del table.lengths[name], table.arrays[name]
        table.unusable[name] = "changes shape"


FORMAT = Format(
    "rllib",
    ("text", "parquet", "folder"),
    _recognises,
    _read,
    tuple(name for name in OPTIONS if name != "layout"),
)
