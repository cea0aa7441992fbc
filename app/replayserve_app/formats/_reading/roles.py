"""Gives a file's arrays their roles, from a format's usual names and the option `columns`."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from os.path import commonprefix
from typing import get_args

import numpy as np

from replayserve.errors import InvalidRequest

from ...model import Array
from .._containers.names import is_under, listed, natural_order
from .._containers.rows import Rows, side_by_side
from .._containers.texts import holds_text
from .base_options import BaseOptions, Role
from .checks import common_length, load_flags
from .choices import column_choices

# The usual names for each role. The first that the file has, as an array or a group, fills the role.
UsualNames = Mapping[str, Sequence[str]]

ROLES: tuple[str, ...] = get_args(Role)
# These are all the roles in a format that marks its episodes itself and has no next observations.
STEP_ROLES = ("observations", "actions", "rewards", "terminals", "timeouts")

TASK = "task"

# The last part of an array's name if it is an instruction, with the likeliest first.
_INSTRUCTIONS = (TASK, "language_instruction", "natural_language_instruction", "instruction", "language")
_BOOKKEEPING = (
    *("timestamp*", "*_timestamp", "*_timestamps", "time", "index", "*_index", "*_idx", "*_id", "step"),
    *("is_first", "is_last", "discount", "success", "is_success", "fail"),
)


@dataclass
class Roles:
    """A file's arrays, sorted into what a Run needs."""

    columns: dict[str, Rows]
    extras: dict[str, Rows]
    flags: dict[str, dict[str, Rows]]  # These are the arrays for `terminals` and for `timeouts`.
    mapping: dict[str, str | list[str]]

    def flag(self, role: str, length: int, where: str = "") -> Array:
        """For each of `length` rows, whether any of the role's arrays is set."""
        flags = np.zeros(length, bool)
        common_length({"the steps": Rows.of(flags)} | self.flags[role], where)
        for name, rows in self.flags[role].items():
            flags |= load_flags(name, rows)
        return flags


def matching(names: Iterable[str], pattern: str) -> list[str]:
    """The names that `pattern` stands for, in natural order. It is a name, a group or a glob."""
    names = list(names)
    found = [name for name in names if is_under(name, pattern)]
    return sorted(found or (name for name in names if fnmatchcase(name, pattern)), key=natural_order)


def shortest_pattern(members: list[str], names: Sequence[str]) -> str | list[str]:
    """What to give in the option `columns` for just these `members` of `names`."""
    if len(members) == 1:
        return members[0]
    start = commonprefix(members).rstrip("0123456789")  # noqa: RUF071 (they are names, not paths)
    patterns = [start.rpartition("/")[0], f"{start}*", f"{start}[0-9]*"] if start else []
    return next((each for each in patterns if each and matching(names, each) == members), members)


def as_columns(chosen: Mapping[str, list[str]], names: Sequence[str]) -> dict[str, str | list[str]]:
    return {role: shortest_pattern(members, names) for role, members in chosen.items() if members}


def given_names(
    names: Sequence[str], options: BaseOptions, roles: Sequence[str] = ROLES
) -> dict[str, list[str]]:
    """The arrays for each role that the option `columns` has. A refusal offers `names` for `roles`."""
    given = given_patterns(options)
    chosen = matched_names(names, given)
    for pattern in (pattern for patterns in given.values() for pattern in patterns):
        if not matching(names, pattern):
            raise InvalidRequest(
                f"has nothing that matches {pattern!r:.100} in columns={json.dumps(given):.300}; "
                f"it has {listed(names, 40)}"
            ) from column_choices(names, {}, roles, chosen, {})
    return chosen


def given_patterns(options: BaseOptions) -> dict[str, list[str]]:
    return {str(role): patterns for role, patterns in (options.columns or {}).items()}


def matched_names(names: Sequence[str], given: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """The arrays that each role's patterns stand for. A role is left out if its patterns match nothing."""
    found = {
        role: list(dict.fromkeys(name for pattern in patterns for name in matching(names, pattern)))
        for role, patterns in given.items()
    }
    return {role: members for role, members in found.items() if members or not given[role]}


def chosen_names(
    names: Iterable[str], usual: UsualNames, options: BaseOptions, roles: Sequence[str] = STEP_ROLES
) -> dict[str, list[str]]:
    """The arrays for each of `roles`. An array that `columns` names is in a further role only if marked.

    If `usual` has no observations, they are the arrays that have no role and are not bookkeeping.
    """
    names, given = list(names), options.columns or {}
    role: str
    for role in given.keys() - set(roles):
        raise InvalidRequest(
            f"has no use for the role {role!r} in the option columns; its roles are {', '.join(roles)}"
        )
    chosen = given_names(names, options, roles)
    taken = {name for members in chosen.values() for name in members}
    for role in roles:
        if role not in chosen:
            free = [name for name in names if role == "observations" or name not in taken]
            chosen[role] = next(filter(None, (matching(free, name) for name in usual.get(role, ()))), [])
    if "observations" not in given and "observations" not in usual:
        not_observed = [*(name for role in usual.values() for name in role), *_BOOKKEEPING]
        taken.update(name for pattern in not_observed for name in matching(names, pattern))
        chosen["observations"] = [name for name in names if name not in taken]
    return chosen


def assign_roles(arrays: Mapping[str, Rows], usual: UsualNames, options: BaseOptions) -> Roles:
    """Name each array as the dataset will. An instruction is `task`, and the rest keep their names."""
    chosen, instruction = chosen_names(arrays, usual, options), _instruction(arrays)
    observed = [name for name in chosen["observations"] if name != instruction]
    acted = [name for name in chosen["actions"] if not holds_text(arrays[name])]
    columns = _members("observations", observed, usual.get("observations", ())[:1], arrays)
    if len(acted) == 1:
        columns["actions"] = arrays[acted[0]]
    else:
        columns |= _members("actions", acted, usual.get("actions", ()), arrays)
    if rewards := {name: arrays[name] for name in chosen["rewards"]}:
        common_length(rewards)
        parts = list(rewards.values())
        columns["rewards"] = side_by_side(parts) if len(parts) > 1 else parts[0]

    flags = {role: {name: arrays[name] for name in chosen[role]} for role in ("terminals", "timeouts")}
    used = {*observed, *acted, *rewards, *flags["terminals"], *flags["timeouts"]}
    extras = with_task({name: rows for name, rows in arrays.items() if name not in used})
    return Roles(columns, extras, flags, as_columns(chosen, list(arrays)))


def with_task(extras: dict[str, Rows]) -> dict[str, Rows]:
    """Rename the instruction, if there is one, to `task`."""
    if not (instruction := _instruction(extras)):
        return extras
    others = {name: rows for name, rows in extras.items() if name != instruction}
    renamed = {f"extras/{name}" if is_under(name, TASK) else name: rows for name, rows in others.items()}
    return renamed | {TASK: extras[instruction]}


def _below(name: str, roots: Sequence[str]) -> str:
    return next((name[len(root) + 1 :] for root in roots if name.startswith(f"{root}/")), name)


def _members(
    role: str, names: list[str], roots: Sequence[str], arrays: Mapping[str, Rows]
) -> dict[str, Rows]:
    """Put arrays below `role`, in place of the group that the file has for it."""
    if len(names) == 1 and names[0] in roots:
        return {role: arrays[names[0]]}
    members = {f"{role}/{_below(name, roots)}": arrays[name] for name in names}
    return members if len(members) == len(names) else {f"{role}/{name}": arrays[name] for name in names}


def _instruction(arrays: Mapping[str, Rows]) -> str | None:
    texts = [name for name, rows in arrays.items() if holds_text(rows) and rows.shape]
    return next((name for last in _INSTRUCTIONS for name in texts if name.rpartition("/")[2] == last), None)
