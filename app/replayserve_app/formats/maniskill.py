"""ManiSkill: an HDF5 group `traj_<n>` per episode, and a JSON file of the same stem that describes them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from replayserve.errors import BadFile

from ..model import Array, Warnings
from ._containers.input import Input
from ._containers.names import branch, by_group, natural_order, present, without
from ._containers.repeats import held
from ._containers.rows import Rows, as_strings
from ._reading.base_options import BaseOptions
from ._reading.checks import common_length, require
from ._reading.common_names import roles_among
from ._reading.roles import assign_roles, chosen_names
from ._reading.structure import OBSERVATION_ROWS, ONE_MORE_OBSERVATION, FileStructure, Format, Run

_FLAGS = ("terminated", "truncated")
_ROLES = {"rewards", "terminals", "timeouts", "done"}
_TRAJECTORY = re.compile(r"traj_[0-9]+")
_USUAL_NAMES = {
    "observations": ("obs", "env_states"),
    "actions": ("actions",),
    "rewards": ("rewards",),
    "terminals": ("terminated",),
    "timeouts": ("truncated",),
}


@dataclass
class _Episode:
    name: str
    steps: int
    arrays: dict[str, Rows]
    facts: dict[str, Any]  # These are the single values that the JSON file has for it.


def _recognises(file: Input) -> bool:
    groups = (group for name, group in by_group(file.arrays).items() if _TRAJECTORY.fullmatch(name))
    group = next((group for group in groups if branch(group, "actions")), {})
    steps = {rows.length for rows in branch(group, "actions").values()}
    observed = {rows.length - 1 for rows in (branch(group, "obs") or branch(group, "env_states")).values()}
    # People's own logs have such groups too, but under other names or with no final observations.
    is_a_log = (
        not observed & steps or roles_among(without(group, "obs", "actions", "rewards", *_FLAGS)) & _ROLES
    )
    return bool(group) and (not is_a_log or bool(_companions(file)))


def _companions(file: Input) -> list[Path]:
    description = file.path.with_suffix(".json")
    if file.alone or not description.is_file():
        return []
    # Only the root's names are looked at, because this is asked of every HDF5 file in a folder.
    return [description] if any(map(_TRAJECTORY.fullmatch, file.hdf5)) else []


def _read(file: Input, options: BaseOptions) -> FileStructure:
    groups = {name: group for name, group in by_group(file.arrays).items() if _TRAJECTORY.fullmatch(name)}
    if not groups:
        raise BadFile("has no groups traj_<n>")
    warnings, description = Warnings(), {}
    if companions := _companions(file):
        description = file.at(file.path.parent).json(companions[0].name)
    else:
        warnings.add(
            "missing_metadata",
            "The .json file of the same name is absent, and with it the environment and the episodes' seeds.",
        )
    described = {f"traj_{episode.get('episode_id')}": episode for episode in description.pop("episodes", ())}
    episodes = (
        _episode(name, groups[name], described.get(name, {})) for name in sorted(groups, key=natural_order)
    )
    runs = [_run(list(alike), options) for _, alike in groupby(episodes, _layout)]
    if "observations" not in (options.columns or {}) and not any(branch(g, "obs") for g in groups.values()):
        warnings.add(
            "states_as_observations",
            "No observations were recorded, so the simulator's states in `env_states` take their place.",
        )
    return FileStructure(
        runs,
        ONE_MORE_OBSERVATION,
        warnings,
        OBSERVATION_ROWS,
        attributes=description,
        is_robot_data=True,
        interpreted=frozenset(_FLAGS),
    )


def _episode(name: str, arrays: dict[str, Rows], described: dict[str, Any]) -> _Episode:
    require(arrays, nested="actions", where=name)
    per_step = branch(arrays, "actions", "actions") | present(arrays, "rewards", *_FLAGS)
    facts = {key: value for key, value in described.items() if isinstance(value, str | int | float)}
    facts.pop("elapsed_steps", None)
    return _Episode(name, common_length(per_step, name), arrays, facts)


def _layout(episode: _Episode) -> tuple[Any, ...]:
    arrays = {name: (rows.column, rows.length - episode.steps) for name, rows in episode.arrays.items()}
    return arrays, {key: type(value) for key, value in episode.facts.items()}


def _run(episodes: list[_Episode], options: BaseOptions) -> Run:
    """Episodes of one layout, each with T + 1 rows. A run for each would take much memory in a large file."""
    first, stops = episodes[0], np.cumsum([episode.steps + 1 for episode in episodes])
    arrays = {}
    for name, rows in first.arrays.items():
        is_usable = rows.is_numeric and rows.shape and rows.length - first.steps in (0, 1)
        # What stands in for any other array has no rows, and so is skipped with a warning.
        arrays[name] = _end_to_end(episodes, name, stops) if is_usable else Rows.of(np.empty(0))
    for name in chosen_names(arrays, _USUAL_NAMES, options)["observations"]:
        if first.arrays[name].length != first.steps + 1:
            raise BadFile(
                f"has columns of unequal length in {first.name}: {first.steps} steps need one more row "
                f"of observations, but {name!r} has {first.arrays[name].length}"
            )
    roles = assign_roles(arrays, _USUAL_NAMES, options)
    # Recording goes on after an episode has terminated, so the flags say more than how the group ends.
    extras = roles.extras | present(arrays, *_FLAGS)
    for key, value in first.facts.items():
        facts = [episode.facts[key] for episode in episodes]
        extras[f"episode_metadata/{key}"] = held(
            as_strings(facts) if isinstance(value, str) else np.array(facts), stops
        )

    ends = np.zeros(stops[-1], bool)
    ends[stops - 1] = True
    # With a final row, a step's flags belong one row late.
    terminals, timeouts = (np.roll(roles.flag(role, len(ends)), 1) for role in ("terminals", "timeouts"))
    return Run(roles.columns, extras, terminals, ends, timeouts, mapping=roles.mapping)


def _end_to_end(episodes: list[_Episode], name: str, stops: Array) -> Rows:
    """One array of all the episodes. If it has only a row per step, each final row is zeros."""
    column = episodes[0].arrays[name].column

    def blocks(start: int) -> Iterator[Array]:
        for i in range(np.searchsorted(stops, start, side="right"), len(episodes)):
            rows, steps = episodes[i].arrays[name], episodes[i].steps
            skipped = max(0, start - int(stops[i]) + steps + 1)
            yield from rows.between(skipped, rows.length).blocks()
            if rows.length == steps:
                yield np.zeros((1, *column.shape), column.dtype)

    return Rows.sequential((int(stops[-1]), *column.shape), column.dtype, blocks)


FORMAT = Format(
    "maniskill", ("hdf5",), _recognises, _read, ("columns",), {"stored_reward_timing": "action"}, _companions
)
