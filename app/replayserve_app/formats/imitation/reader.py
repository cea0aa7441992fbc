"""Finds the trajectories. Each has one more row of `obs` than of `acts` and `rews`, and one `terminal`."""

import re
from pathlib import Path

import numpy as np

from replayserve.errors import BadFile

from ...model import Array, Warnings
from .._containers.folders import entries
from .._containers.input import Input
from .._containers.names import listed, present, without
from .._containers.rows import Rows
from .._containers.selection import NO_ROW, taken
from .._reading.base_options import BaseOptions
from .._reading.checks import (
    common_length,
    load_flags,
    one_per_row,
    reaches_limit,
    refuse_pickle,
    require,
    skip_column,
)
from .._reading.structure import OBSERVATION_ROWS, ONE_MORE_OBSERVATION, FileStructure, Format, Run

_KEYS = {"obs", "acts", "terminal"}
_SHARD = re.compile(r"(?P<split>\w+)-[0-9]{5}-of-(?P<count>[0-9]{5})(-[0-9a-f]+)?\.parquet")


def _is_saved_dataset(file: Input) -> bool:
    if not all((file.path / name).is_file() for name in ("state.json", "dataset_info.json")):
        return False
    return set(file.json("dataset_info.json").get("features") or ()) >= _KEYS | {"infos"}


def _shards(folder: Path) -> dict[str, list[Path]]:
    """The Parquet files of each split, as the Hub names them, if the folder has nothing else."""
    splits: dict[str, list[Path]] = {}
    for path in entries(folder):
        if not (name := _SHARD.fullmatch(path.name)):
            return {}
        splits.setdefault(name["split"], []).append(path)
    return splits


def _recognises(file: Input) -> bool:
    if file.container == "npz":
        return file.arrays.keys() >= _KEYS | {"indices"}
    if file.container == "folder" and _is_saved_dataset(file):
        return True
    paths = [file.path] if file.container == "parquet" else next(iter(_shards(file.path).values()), [])
    if not paths:
        return False
    from .tables import has_trajectories  # This is imported late, because pyarrow is slow to load.

    return has_trajectories(paths[0])


def _read(file: Input, options: BaseOptions) -> FileStructure:
    structure = FileStructure([], ONE_MORE_OBSERVATION, Warnings(), OBSERVATION_ROWS)
    if file.container == "npz":
        structure.runs.append(_run(file, without(file.arrays, "indices"), _npz_steps(file.arrays), options))
    episodes = 0
    for split, paths in ({} if file.container == "npz" else _table_files(file)).items():
        arrays, steps = _table_arrays(file, paths, structure.warnings)
        structure.runs.append(_run(file, arrays, steps, options))
        if split:
            structure.splits[split] = list(range(episodes, episodes + len(steps)))
        episodes += len(steps)
    if options.max_episode_steps is None and any(run.terminals.any() for run in structure.runs):
        structure.warnings.add(
            "done_as_terminal",
            "imitation sets 'terminal' at a time limit too, and each such end was taken as terminal. "
            "If some are time limits, set max_episode_steps to the limit.",
        )
    return structure


def _npz_steps(arrays: dict[str, Rows]) -> Array:
    """`indices` has the step at which each trajectory but the first begins."""
    require(arrays, "obs", "acts", "indices", "terminal")
    refuse_pickle("acts", arrays["acts"])
    total = common_length(present(arrays, "acts", "rews"))
    indices = one_per_row("indices", arrays["indices"]).load() if arrays["indices"].length else np.empty(0)
    steps = np.diff(indices, prepend=0, append=total)
    if not ((steps > 0) & (steps % 1 == 0)).all():
        raise BadFile(f"has 'indices' that are not whole numbers that rise between 0 and its {total} steps")
    return steps.astype(np.int64)


def _table_files(file: Input) -> dict[str, list[Path]]:
    """The files of each split. Its name is empty if the dataset has no splits."""
    if file.container == "parquet":
        return {"": [file.path]}
    if (file.path / "state.json").is_file():
        return {"": [file.member(each["filename"]) for each in file.json("state.json")["_data_files"]]}
    if not (splits := _shards(file.path)):
        raise BadFile("has neither state.json nor only shards such as train-00000-of-00001.parquet")
    for split, paths in splits.items():
        if (count := int(paths[0].stem.split("-")[3])) != len(paths):
            raise BadFile(
                f"needs {count} shards for {split!r}, but has {listed(path.name for path in paths)}"
            )
    return {split: [file.member(path.name) for path in paths] for split, paths in splits.items()}


def _table_arrays(file: Input, paths: list[Path], warnings: Warnings) -> tuple[dict[str, Rows], Array]:
    """Arrays as an .npz file has them, and the number of steps in each trajectory."""
    from .tables import read_arrays  # This is imported late, because pyarrow is slow to load.

    arrays, lengths, skipped = read_arrays(file, paths)
    require(arrays, "obs", "acts", "terminal")
    for name, reason in skipped.items():
        skip_column(warnings, name, reason)
    steps = lengths["acts"].astype(np.int64)
    for name, counts in lengths.items():
        for row in np.flatnonzero(counts != steps + (name == "obs"))[:1]:
            raise BadFile(
                f"has {counts[row]} rows of {name!r} for the {steps[row]} steps of trajectory {row}"
            )
    return arrays, steps


def _run(file: Input, arrays: dict[str, Rows], steps: Array, options: BaseOptions) -> Run:
    """A run with a row per observation."""
    total, count = int(steps.sum()), len(steps)
    refuse_pickle("obs", arrays["obs"])
    for name, needed in (("obs", total + count), ("terminal", count)):
        if arrays[name].length != needed:
            raise BadFile(
                f"has {arrays[name].length} rows of {name!r}, "
                f"but {count} trajectories of {total} steps in all need {needed}"
            )
    ends = np.zeros(total + count, bool)
    ends[np.cumsum(steps + 1) - 1] = True
    ended = np.zeros(len(ends), bool)
    ended[ends] = load_flags("terminal", arrays["terminal"])
    truncated = reaches_limit(ends, options.max_episode_steps, final_row=True)

    step_of_row = np.where(ends, NO_ROW, np.cumsum(~ends) - 1)
    sources = {count: np.repeat(np.arange(count), steps + 1), total: step_of_row}

    def by_observation(rows: Rows) -> Rows:
        is_readable = rows.length in sources and not rows.is_pickle
        return taken(rows, sources[rows.length], file.scratch) if is_readable else rows

    columns = {"observations": arrays["obs"], "actions": by_observation(arrays["acts"])}
    if "rews" in arrays:
        columns["rewards"] = by_observation(arrays["rews"])
    extras = {name: by_observation(rows) for name, rows in without(arrays, *_KEYS, "rews").items()}
    return Run(columns, extras, ended & ~truncated, ends, truncated)


FORMAT = Format(
    "imitation",
    ("npz", "parquet", "folder"),
    _recognises,
    _read,
    ("max_episode_steps",),
    {"stored_reward_timing": "action"},
)
