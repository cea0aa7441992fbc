"""d3rlpy 2's ReplayBuffer files: arrays numbered by episode or, in 2.0.2 and 2.0.3, stacked."""

import re
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

from replayserve.errors import BadFile

from ..model import StoredEpisodes, Warnings
from ..schema import is_whole
from ..stopping import check_wanted
from ._containers.input import Input
from ._containers.names import branch, natural_order, present, without
from ._containers.notes import NOTES
from ._containers.rows import Rows
from ._reading.attributes import nested
from ._reading.base_options import BaseOptions
from ._reading.checks import common_length, load_scalar, require
from ._reading.notes import with_notes
from ._reading.structure import EPISODE_ROWS, FileStructure, Format, Run, chosen_alignment
from ._writing import Exporter, losses
from ._writing.episodes import by_episode, observation_names, walk
from ._writing.hdf5 import write_notes


def _recognises(file: Input) -> bool:
    return "columns" in file.arrays and ("num_episodes" in file.arrays or "total_size" in file.arrays)


def _read(file: Input, options: BaseOptions) -> FileStructure:
    arrays = file.arrays
    stacked = "total_size" in arrays
    counter = "total_size" if stacked else "num_episodes"
    require(arrays, "columns", counter)
    keys = [key.decode() for key in arrays["columns"].load()]
    count = load_scalar(counter, arrays[counter])
    episodes = _stacked(file, keys, count) if stacked else _numbered(arrays, keys, count)
    runs = [_run(episode, f"episode {i}") for i, episode in enumerate(episodes)]
    alignment, version = chosen_alignment(options), nested(branch(arrays, "version", "version"))
    structure = FileStructure(runs, alignment, row_numbering=EPISODE_ROWS, tuples=keys, attributes=version)
    structure = with_notes(structure, file.hdf5.attrs.get(NOTES), is_realigned=alignment.final_row)
    if options.discrete_action is None and structure.discrete_action is None:
        _warn_if_whole([run.columns["actions"] for run in runs], structure.warnings)
    return structure


def _warn_if_whole(actions: list[Rows], warnings: Warnings) -> None:
    """The file does not say which kind its actions are. d3rlpy takes whole floats for discrete ones."""
    are_floats = all(rows.dtype.kind == "f" for rows in actions)
    if are_floats and all(is_whole(block).all() for rows in actions for block in rows.blocks()):
        warnings.add(
            "discrete_suspected",
            "The actions are floats and were read as continuous, but all are whole numbers, which d3rlpy "
            "takes as discrete. If they are, as for DQN, set the option discrete_action=true.",
        )


def _members(arrays: dict[str, Rows], stored: str, name: str) -> dict[str, str]:
    """Map the column `name` to its key in the file, which is `stored`.

    If the column is a tuple, map its members `name/0`, `name/1`, ... to `stored_0`, `stored_1`, ... instead.
    """
    if stored in arrays:
        return {name: stored}
    members: dict[str, str] = {}
    while (key := f"{stored}_{len(members)}") in arrays:
        members[f"{name}/{len(members)}"] = key
    return members


def _numbered(arrays: dict[str, Rows], keys: list[str], count: int) -> Iterator[dict[str, Rows]]:
    for i in range(count):
        yield {name: arrays[at] for key in keys for name, at in _members(arrays, f"{key}_{i}", key).items()}


def _stacked(file: Input, keys: list[str], count: int) -> Iterator[dict[str, Rows]]:
    places = {name: at for key in keys for name, at in _members(file.arrays, key, key).items()}
    stacks = {name: file.arrays[at] for name, at in places.items()}
    require(stacks, "actions", nested="observations")
    if common_length(stacks) != count:
        raise BadFile(f"says that it has {count} episodes, but its arrays have {stacks['actions'].length}")
    datasets = {name: file.hdf5[at] for name, at in places.items()}
    for i in range(count):
        yield {name: _unstacked(stack, i) for name, stack in datasets.items()}


def _unstacked(stack: h5py.Dataset, i: int) -> Rows:
    if stack.ndim == 1:
        return Rows.of(np.asarray(stack[i]))
    return Rows(stack.shape[1:], stack.dtype, lambda: lambda a, b: stack[i, a:b])


def _run(arrays: dict[str, Rows], where: str) -> Run:
    require(arrays, "actions", "rewards", "terminated", nested="observations", where=where)
    columns = branch(arrays, "observations") | present(arrays, "actions", "rewards")
    terminated = bool(load_scalar("terminated", arrays["terminated"]))
    terminals = np.zeros(common_length(columns, where), bool)
    terminals[-1:] = terminated
    return Run.episode(columns, without(arrays, *columns, "terminated"), terminals, not terminated)


def _is_flat_tuple(source: StoredEpisodes) -> bool:
    names = observation_names(source)
    return "observations" in source.header.tuples and all(re.fullmatch(r"observations/\d+", n) for n in names)


def _losses(source: StoredEpisodes) -> list[str]:
    keeps_names = observation_names(source) == ["observations"] or _is_flat_tuple(source)
    return [
        *["the names of the nested observations (they become a tuple)"] * (not keeps_names),
        *losses.extra_columns(source),
        *losses.final_observations(source),
        *losses.placeholders(source),
        *losses.inner_terminals(source),
        *losses.both_flags(source),
        *losses.unfinished(source, "written as truncated"),
    ]


def _write(source: StoredEpisodes, path: Path) -> list[Path]:
    records, names = source.episodes, sorted(observation_names(source), key=natural_order)
    keys = {name: f"observations_{{}}_{j}" for j, name in enumerate(names)}
    keys = {"observations": "observations_{}"} if names == ["observations"] else keys
    keys |= {"actions": "actions_{}", "rewards": "rewards_{}"}
    with h5py.File(path, "w") as file:
        write_notes(file, source)
        file["columns"] = ["observations", "actions", "rewards", "terminated"]
        file["num_episodes"] = len(records)
        file["version"] = "2.1"
        for i, terminated in enumerate(records["terminated"]):
            check_wanted()
            file[f"terminated_{i}"] = terminated
        for _, episodes, steps in walk(source, records["length"]):
            for name, key in keys.items():
                rows = source.read(name, episodes, steps)
                rows = rows[:, None] if name == "rewards" else rows
                for i, in_piece, in_episode in by_episode(episodes, steps):
                    shape = (int(records["length"][i]), *rows.shape[1:])
                    file.require_dataset(key.format(i), shape, rows.dtype)[in_episode] = rows[in_piece]
    return [path]


FORMAT = Format("d3rlpy_v2", ("hdf5",), _recognises, _read, ("stored_reward_timing",))
EXPORTER = Exporter(".h5", _losses, _write, losses.as_d3rlpy_reads)
