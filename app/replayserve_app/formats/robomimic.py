"""robomimic, LIBERO and Isaac Lab, which all keep each episode in an HDF5 group `data/demo_<n>`."""

import json
from typing import Any

import numpy as np

from replayserve.errors import BadFile

from ..model import Warnings
from ._containers.input import Input
from ._containers.names import branch, by_group, natural_order, present, without
from ._containers.rows import Rows
from ._reading.base_options import BaseOptions
from ._reading.checks import check_successors, common_length, load_flags, require
from ._reading.common_names import roles_among
from ._reading.structure import EPISODE_ROWS, FileStructure, Format, Run, chosen_alignment

_KEYS = ("obs", "next_obs", "states", "actions", "rewards", "dones")


def _recognises(file: Input) -> bool:
    first = next((name.split("/")[1] for name in file.arrays if name.startswith("data/demo_")), None)
    demo = {name.split("/")[2] for name in file.arrays if name.startswith(f"data/{first}/")}
    # People's own logs have such groups too, but with other names for the same things.
    renamed = roles_among(demo - set(_KEYS)) - roles_among(demo & set(_KEYS))
    return first is not None and not renamed & {"observations", "actions", "rewards"}


def _read(file: Input, options: BaseOptions) -> FileStructure:
    groups = by_group(file.arrays)
    in_data = by_group(groups.get("data", {}))
    demos = {name: demo for name, demo in in_data.items() if name.startswith("demo_")}
    if not demos:
        raise BadFile("has no groups data/demo_<n>")
    names = sorted(demos, key=natural_order)
    runs = [_run(demos[name], f"data/{name}") for name in names]
    alignment, warnings, attributes = chosen_alignment(options), Warnings(), dict(file.hdf5["data"].attrs)
    if "problem_info" in attributes or "bddl_file_name" in attributes:
        warnings.add(
            "observation_after_action",
            "LIBERO records each observation after the action in its row. The rows were kept as stored: "
            "the action that was taken on seeing `observations` is `next_actions`.",
        )
        if instruction := _instruction(attributes):
            for run in runs:
                run.extras.setdefault("task", Rows.repeated(instruction, run.length))
        if isinstance(fps := _in_json(attributes.get("env_args"), "env_kwargs", "control_freq"), int | float):
            attributes.setdefault("fps", fps)
    kept = [name for name, run in zip(names, runs, strict=True) if run.length > alignment.final_row]
    numbers = {name.encode(): i for i, name in enumerate(kept)}
    splits = {
        split: sorted({numbers[name] for name in rows.load().ravel().tolist() if name in numbers})
        for split, rows in groups.get("mask", {}).items()
    }
    return FileStructure(runs, alignment, warnings, EPISODE_ROWS, attributes=attributes, splits=splits)


def _instruction(attributes: dict[str, Any]) -> str | None:
    """LIBERO's task. Some of its files have that in quotes, or as a list of words."""
    given = _in_json(attributes.get("problem_info"), "language_instruction")
    text = " ".join(map(str, given)) if isinstance(given, list) else given
    return text.strip('"') if isinstance(text, str) else None


def _in_json(document: Any, *keys: str) -> Any:
    """The value at `keys` in an attribute that holds JSON, or None if there is none."""
    try:
        value = json.loads(document)
        for key in keys:
            value = value[key]
    except (ValueError, TypeError, KeyError):
        return None
    return value


def _run(arrays: dict[str, Rows], where: str) -> Run:
    observations, successors = branch(arrays, "obs"), branch(arrays, "next_obs")
    if not observations and branch(arrays, "states"):
        raise BadFile(
            "has simulator states and actions but no observations; "
            "extract those with robomimic's dataset_states_to_obs.py"
        )
    require(arrays, "actions", nested="obs", where=where)
    check_successors(observations, successors, f"{where}/next_obs")
    columns = observations | present(arrays, "actions", "rewards")
    length = common_length(columns | branch(arrays, "dones", "dones"), where)
    # `dones` marks every step that ends in success, so only the end of the group ends an episode.
    dones = load_flags("dones", arrays["dones"]) if "dones" in arrays else np.zeros(length, bool)
    extras = without(arrays, "obs", "next_obs", "actions", "rewards", "dones")
    run = Run.episode(columns, extras, dones, truncated=not dones[-1:].any())
    run.successors, run.has_final = successors, bool(successors)
    return run


FORMAT = Format("robomimic", ("hdf5",), _recognises, _read, ("stored_reward_timing",))
