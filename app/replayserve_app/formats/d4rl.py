"""D4RL and DSRL: flat arrays, with episodes ending at `terminals` or `timeouts`.

An export keeps whatever D4RL has no place for in the group `replayserve` and in a root attribute of the
same name. Every array in the group has a row per step, because D4RL's own loaders index them all by row.
"""

import json
from pathlib import Path
from typing import Annotated, Any

import h5py
import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt

from replayserve.errors import BadFile

from ..model import Column, StoredEpisodes, Warnings
from ._containers.input import Input
from ._containers.names import branch, present, without
from ._containers.rows import Rows
from ._reading import flat
from ._reading.attributes import nested
from ._reading.base_options import BaseOptions
from ._reading.checks import common_length, load_flags, one_per_row, require, unused_option
from ._reading.common_names import is_inverted, meaning
from ._reading.structure import FileStructure, Format, Run, chosen_alignment
from ._writing import Exporter, losses
from ._writing.episodes import extra_names, has_final_values, observation_names, walk
from ._writing.hdf5 import for_hdf5, hdf5_dtype

_GROUP = "replayserve"
_RESERVED = (*flat.KEYS, "metadata", _GROUP)
_END_FLAGS = ("truncated", "has_final", "has_last_action")


class _Description(BaseModel):
    """The JSON in an export's root attribute."""

    keys: dict[str, str]  # This maps each column to its HDF5 key.
    final_keys: dict[str, str]  # These keys have a column's final rows, on the rows that end episodes.
    discrete_action: bool
    action_size: PositiveInt | None
    tuples: list[str]
    attributes: dict[str, Any]
    splits: dict[str, list[NonNegativeInt]]
    action_parts: dict[str, tuple[NonNegativeInt, PositiveInt]] = {}
    first_timesteps: dict[NonNegativeInt, Annotated[int, Field(gt=0, lt=2**62)]] = {}


def _recognises(file: Input) -> bool:
    arrays = file.arrays
    if _GROUP in {name.partition("/")[0] for name in arrays}:
        return True
    observations, terminals = branch(arrays, "observations"), arrays.get("terminals")
    if not (observations and branch(arrays, "actions") and "rewards" in arrays and terminals):
        return False
    has_more_observations = all(rows.length > terminals.length for rows in observations.values())
    return terminals.column.width == 1 and not has_more_observations


def _read(file: Input, options: BaseOptions) -> FileStructure:
    arrays = file.arrays
    attributes = dict(file.hdf5.attrs) if file.container == "hdf5" else {}
    if _GROUP in attributes and f"{_GROUP}/ends" in arrays:
        return _read_export(arrays, _Description.model_validate_json(attributes[_GROUP]), options)
    require(arrays, "terminals", nested="observations")
    others = without(arrays, *_RESERVED)
    stored = branch(arrays, "metadata", "metadata")
    extras = {name: rows for name, rows in others.items() if rows.shape}
    # As extras, pickles are skipped with a warning.
    extras |= {name: rows for name, rows in (others | stored).items() if rows.is_pickle}
    structure = flat.flat_structure(arrays | _timeouts_by_another_name(arrays, options), extras, options)
    if "costs" in arrays:
        common_length(present(arrays, "actions", "costs"))
    scalars = {name: rows for name, rows in others.items() if name not in extras}
    metadata = {name.removeprefix("metadata/"): rows for name, rows in stored.items() if name not in extras}
    structure.attributes = attributes | nested(scalars) | nested(metadata)
    return structure


def _timeouts_by_another_name(arrays: dict[str, Rows], options: BaseOptions) -> dict[str, Rows]:
    """A flag such as `truncations` stands in for absent timeouts. It stays a column under its name, too."""
    if "timeouts" in arrays or options.max_episode_steps is not None:
        return {}
    terminals = load_flags("terminals", arrays["terminals"])
    for role in ("timeouts", "done"):
        for name, rows in arrays.items():
            fits = rows.is_numeric and rows.length == len(terminals) and rows.column.width == 1
            if not fits or not (found := meaning(name)) or found.role != role or is_inverted(name):
                continue
            flags = one_per_row(name, rows).load()
            # A `done` that is missing on some terminal step means something else, such as success.
            if np.isin(flags, (0, 1)).all() and (role == "timeouts" or flags[terminals].all()):
                return {"timeouts": Rows.of((flags != 0) & ~(terminals & (role == "done")))}
    return {}


def _read_export(arrays: dict[str, Rows], description: _Description, options: BaseOptions) -> FileStructure:
    flag_keys = [f"{_GROUP}/{name}" for name in ("ends", *_END_FLAGS)]
    keys = ["terminals", *flag_keys, f"{_GROUP}/first_reward"]
    keys += [*description.keys.values(), *description.final_keys.values()]
    require(arrays, *keys)
    common_length(present(arrays, *keys))
    columns = {name: arrays[key] for name, key in description.keys.items()}
    require(columns, "actions", "rewards", nested="observations")
    finals = {name: arrays[key] for name, key in description.final_keys.items()}
    if any(name not in columns or rows.shape != columns[name].shape for name, rows in finals.items()):
        raise BadFile("has final rows that do not match their columns")
    ends, truncated, has_final, has_last_action = (load_flags(key, arrays[key]) for key in flag_keys)
    episodes = int(ends.sum())
    if any(max(members, default=0) >= episodes for members in description.splits.values()):
        raise BadFile(f"has splits that name more episodes than its {episodes}")
    if max(description.first_timesteps, default=-1) >= episodes:
        raise BadFile(f"has first timesteps for more episodes than its {episodes}")

    warnings = Warnings()
    for option in ("episode_ends", "max_episode_steps"):
        if getattr(options, option) is not None:
            unused_option(warnings, option, "the file records where each episode ends")
    alignment = chosen_alignment(options)
    extras = without(columns, "observations", "actions", "rewards")
    main = {name: rows for name, rows in columns.items() if name not in extras}
    terminals = load_flags("terminals", arrays["terminals"])
    first_rewards = one_per_row("first_reward", arrays[f"{_GROUP}/first_reward"])
    run = Run(main, extras, terminals, ends, truncated, finals, has_final, has_last_action, first_rewards)
    run.action_parts = {name: list(bounds) for name, bounds in description.action_parts.items()}
    return FileStructure(
        [run],
        alignment,
        warnings,
        keep_inner_terminals=True,
        has_lookalikes=False,
        discrete_action=description.discrete_action,
        action_size=_action_size(description, columns["actions"]),
        tuples=description.tuples,
        attributes=description.attributes,
        splits={} if alignment.final_row else description.splits,  # Realigning can drop episodes.
        first_timesteps={} if alignment.final_row else description.first_timesteps,
    )


def _action_size(description: _Description, actions: Rows) -> int | None:
    """The declared number of discrete actions, raised if necessary to cover the actions in the file.

    Exports from release 0.1.0 state the size that was first declared, even if an append had exceeded it.
    """
    if not (description.action_size and actions.dtype.kind in "iu" and actions.column.width == 1):
        return description.action_size
    return max([description.action_size, *(int(block.max()) + 1 for block in actions.blocks())])


def _describe(source: StoredEpisodes) -> _Description:
    header, records = source.header, source.episodes
    keys = {name: name for name in header.columns if name != "terminals"}
    for name in extra_names(source):
        if name.partition("/")[0] in _RESERVED:
            keys[name] = f"{_GROUP}/extras/{name}"
    # Other readers trust every row of next_observations, so it must not hold zeros that they would use.
    complete = records["has_final"].any() and (records["has_final"] | records["terminated"]).all()
    final_keys = {name: f"next_{name}" for name in observation_names(source) if complete}
    for name in keys:
        if name not in final_keys and has_final_values(source, name):
            final_keys[name] = f"{_GROUP}/finals/{name}"
    return _Description(
        keys=keys,
        final_keys=final_keys,
        discrete_action=header.discrete_action,
        action_size=header.action_size,
        tuples=header.tuples,
        attributes=header.attributes,
        splits=header.splits,
        action_parts={name: (start, stop) for name, (start, stop) in header.action_parts.items()},
        first_timesteps=header.first_timesteps,
    )


def _write(source: StoredEpisodes, path: Path) -> list[Path]:
    columns, records, description = source.header.columns, source.episodes, _describe(source)
    lengths = records["length"]
    total = int(lengths.sum())
    # An unfinished episode before the last gets a timeout too, or other readers would join it to the next.
    timeouts = records["truncated"] | ~records["terminated"]
    timeouts[-1] = records["truncated"][-1]
    at_ends = {"timeouts": timeouts, f"{_GROUP}/ends": np.ones(len(records), bool)}
    at_ends |= {f"{_GROUP}/{name}": records[name] for name in (*_END_FLAGS, "first_reward")}

    with h5py.File(path, "w") as file:
        file.attrs[f"{_GROUP}_format"] = "d4rl"
        file.attrs[_GROUP] = json.dumps(description.model_dump())

        def create(key: str, column: Column, sparse: bool) -> None:
            chunk = (min(total, max(1, (1 << 18) // column.row_bytes)), *column.shape)
            packing = {"chunks": chunk, "compression": "gzip", "compression_opts": 1} if sparse else {}
            file.create_dataset(key, (total, *column.shape), hdf5_dtype(column), **packing)

        keys = description.keys | {"terminals": "terminals"}
        for name, key in keys.items():
            create(key, columns[name], sparse=False)
        for name, key in description.final_keys.items():
            create(key, columns[name], sparse=key.startswith(_GROUP))
        for key, values in at_ends.items():
            create(key, Column.of(values), sparse=True)

        for place, episodes, steps in walk(source, lengths):
            is_last = steps == lengths[episodes] - 1
            for name, key in keys.items():
                file[key][place] = for_hdf5(source.read(name, episodes, steps))
            for name, key in description.final_keys.items():
                if key.startswith("next_"):
                    file[key][place] = source.read(name, episodes, steps + 1)
                elif is_last.any():
                    finals = source.read(name, episodes[is_last], steps[is_last] + 1)
                    rows = np.zeros((len(steps), *finals.shape[1:]), finals.dtype)
                    rows[is_last] = finals
                    file[key][place] = for_hdf5(rows)
            for key, values in at_ends.items():
                file[key][place] = np.where(is_last, values[episodes], values.dtype.type(0))
    return [path]


FORMAT = Format("d4rl", ("hdf5", "npz"), _recognises, _read, flat.OPTIONS)
EXPORTER = Exporter(".hdf5", lambda source: [], _write, losses.nul_characters)
