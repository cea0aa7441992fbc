"""Gives a log's columns their roles, or refuses it with a `columns` option to paste."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from replayserve.errors import BadFile, Error

from ....model import Array
from ....refusals import ColumnChoices
from ..._containers.names import listed, natural_order
from ..._containers.rows import Rows
from ..._containers.table import Table
from ..base_options import BaseOptions
from ..choices import can_offer, column_choices
from ..common_names import GIVEN_AS, Meaning, meaning, roles_among, successor_names, words_of
from ..roles import ROLES, as_columns, given_names, given_patterns, matched_names, matching, shortest_pattern

# For each role of `common_names`, the columns that fill it, in order. A role that none fills is absent.
Chosen = dict[str, list[str]]
_Families = dict[Meaning, list[str]]  # The columns that could fill one role together, such as all `obs_<n>`.

PER_STEP_ROLES = ("observations", "next_observations", "actions", "rewards")
END_ROLES = ("terminals", "timeouts", "done")
FLAG_ROLES = (*END_ROLES, "episode_starts")
STEP_ROLES = (*PER_STEP_ROLES[1:], *FLAG_ROLES)  # These have a row for each step and no more.
# Several of these do no harm, so that they need no choice: all environments' ids count, or the first name.
_HINTS = ("environment", "step", "lengths", "valid")
_GLANCE_ROWS = 1000
_ROLES = (*PER_STEP_ROLES, *FLAG_ROLES, "episode", *_HINTS)


class _Doubt(Exception):
    """The roles are unclear. `shown` is the suggestion in the message, and `meant` the same in full."""

    def __init__(self, problem: str, shown: Mapping[str, str | list[str]], **in_full: list[str]):
        super().__init__(problem)
        self.shown = shown
        self.meant = {
            role: [each] if isinstance(each, str) else each for role, each in shown.items()
        } | in_full


def choose_columns(table: Table, options: BaseOptions, known: Mapping[str, Sequence[str]]) -> Chosen:
    """The option `columns` goes first, then what the format has `known` names for, then the common names."""
    try:
        return _choose(table, options, known)
    except _Doubt as doubt:
        option = json.dumps({**(options.columns or {}), **doubt.shown}, ensure_ascii=False)
        raise BadFile(
            f"{doubt}: it has {listed(table.names, 60) or 'no arrays':.2500}. "
            f"Give the roles with the option columns, for example columns={option}"
        ) from _choices(table, options, known, doubt)


def _choose(table: Table, options: BaseOptions, known: Mapping[str, Sequence[str]]) -> Chosen:
    given = given_names(table.names, options)
    chosen = _refined(given)
    settled = {*given, *(role for role, outer in GIVEN_AS.items() if outer in given)}
    for role, patterns in known.items():
        # The successors that a format knows are those of its own observations.
        if role not in settled and not (role == "next_observations" and "observations" in given):
            free = _free(table, chosen)
            chosen[role] = list(dict.fromkeys(name for each in patterns for name in matching(free, each)))
            settled.add(role)

    families = _families(table, _free(table, chosen))
    for role in _ROLES:
        if role in settled or role in chosen:
            continue
        rivals = {key: names for key, names in families.items() if key.role == role}
        if role == "next_observations":
            chosen[role] = _own_successors(table, chosen)
            rivals = {} if chosen[role] else _of_same_observations(rivals, families, chosen)
        if rivals:
            chosen[role] = _best(role, rivals, table)
    _require_main_roles(table, chosen, options, settled)
    return {role: chosen[role] for role in _ROLES if chosen.get(role)}


def names_in(chosen: Chosen, *roles: str) -> list[str]:
    return [name for role in roles for name in chosen.get(role, ())]


def left_out_of_vector(table: Table, chosen: Chosen) -> list[str]:
    """Columns that begin like those of the observations' vector, such as `obs_speed` beside `obs_0`."""
    found = meaning(chosen["observations"][0])
    if not found or found.form not in ("numbered", "worded"):
        return []
    first_word = words_of(chosen["observations"][0])[:1]
    numbers = (
        name for name in _free(table, chosen) if name in table.arrays and table.arrays[name].is_numeric
    )
    return [name for name in numbers if words_of(name)[:1] == first_word and table.arrays[name].shape]


def as_option(chosen: Chosen, names: Sequence[str]) -> dict[str, str | list[str]]:
    """The `columns` option that chooses the same."""
    return as_columns(_by_option_role(chosen), names)


def _by_option_role(chosen: Chosen) -> Chosen:
    option: Chosen = defaultdict(list)
    for role, members in chosen.items():
        is_only_a_limit = role == "done" and "terminals" in chosen
        if role not in _HINTS or role in GIVEN_AS:
            option["timeouts" if is_only_a_limit else GIVEN_AS.get(role, role)] += members
    return option


def _refined(given: Chosen) -> Chosen:
    """A `done` or an environment's id keeps its meaning when it is given under the nearest role."""
    chosen: Chosen = {}
    for role, names in given.items():
        for name in names:
            own = found.role if (found := meaning(name)) else role
            is_finer = GIVEN_AS.get(own) == role or (own, role) == ("done", "timeouts")
            chosen.setdefault(own if is_finer else role, []).append(name)
    return chosen


def _free(table: Table, chosen: Chosen) -> list[str]:
    taken = {name for names in chosen.values() for name in names}
    return [name for name in table.names if name not in taken]


def _families(table: Table, names: list[str]) -> _Families:
    """A family's key has its members' meaning, with the name in `part` if it is one whole column."""
    families: _Families = defaultdict(list)
    for name in sorted(names, key=lambda name: natural_order(name.lower())):
        if (found := meaning(name)) and _could_fill(table, name, found):
            families[replace(found, part=name if found.form == "whole" else "")].append(name)
    for key, members in list(families.items()):
        # Beside `obs`, a lone `obs2` is its successor.
        if (key.role, key.form, len(members)) == ("observations", "numbered", 1) and members[0][-1] == "2":
            families[replace(key, role="next_observations", form="whole", part=members[0])] = families.pop(
                key
            )
    return families


def _could_fill(table: Table, name: str, found: Meaning) -> bool:
    if name in table.unusable:  # It is refused if it is chosen, since leaving it out would misread the file.
        is_blank = name not in table.not_numbers and "empty" in table.unusable[name]
        return found.role not in _HINTS and not (is_blank and found.role not in PER_STEP_ROLES)
    rows = table.arrays[name]
    is_words = not rows.is_numeric and name not in table.not_numbers
    if found.role in ("episode", "environment"):
        return bool(rows.shape) and not rows.is_pickle and not (_glance(rows) % 1 > 0).any()
    if found.is_weak and found.role in FLAG_ROLES and (np.abs(_glance(rows) - 0.5) != 0.5).any():
        return False
    if is_words and (found.is_weak or found.form == "worded" or found.role in _HINTS):
        return False
    if not rows.shape:
        return found.role in PER_STEP_ROLES if rows.is_pickle else rows.is_numeric and found.role in END_ROLES
    # An episode's total `reward` is no rival to the list of its `rewards`.
    is_beside_lists = name not in table.lengths and found.role in roles_among(table.lengths)
    return not (is_beside_lists and len(rows.shape) == 1 and found.form == "whole")


def _glance(rows: Rows) -> Array:
    """The first few numbers, if there are any."""
    is_small = rows.is_numeric and rows.length and rows.column.width <= _GLANCE_ROWS
    return np.nan_to_num(rows.open()(0, min(rows.length, _GLANCE_ROWS))) if is_small else np.zeros(0)


def _own_successors(table: Table, chosen: Chosen) -> list[str]:
    """For observations of any names, such as `x` and `y`, the columns `next_x` and `next_y` if all exist."""
    by_key = {"".join(words_of(name)): name for name in _free(table, chosen)}
    spelled = [by_key.keys() & successor_names(name) for name in chosen.get("observations", ())]
    return [by_key[keys.pop()] for keys in spelled] if all(len(keys) == 1 for keys in spelled) else []


def _of_same_observations(rivals: _Families, families: _Families, chosen: Chosen) -> _Families:
    """Leave out successors of something else, such as `next_state` where `obs` was chosen over `state`."""
    observed = {each.stem if (each := meaning(name)) else "" for name in chosen.get("observations", ())}
    others = {key.stem for key in families if key.role == "observations"} - observed
    is_whole = all(
        names == chosen.get("observations") for key, names in families.items() if key.stem in observed
    )
    same = {key: names for key, names in rivals.items() if key.stem in observed}
    fitting = same or {key: names for key, names in rivals.items() if key.stem not in others}
    return fitting if "" not in observed and (is_whole or not same or len(same) == 1) else {}


def _best(role: str, rivals: _Families, table: Table) -> list[str]:
    def rank(key: Meaning) -> int:
        return 2 if key.is_weak else int(key.form == "worded")

    best = {key: names for key, names in rivals.items() if rank(key) == min(map(rank, rivals))}
    if role == "environment":
        return [name for names in best.values() for name in names]
    key, names = max(best.items(), key=lambda rival: rival[0].is_earlier)
    option = {GIVEN_AS.get(role, role): shortest_pattern(names, table.names)}
    has_successors = "next_observations" in roles_among(table.names)
    if len(best) > 1 and role not in _HINTS:
        patterns = {each: shortest_pattern(members, table.names) for each, members in best.items()}
        if key.is_earlier and len(best) == 2 and not has_successors:
            option["next_observations"] = next(patterns[each] for each in best if each != key)
        shown = " or ".join(f"{pattern!r:.80}" for pattern in list(patterns.values())[:4])
        raise _Doubt(f"could have its {GIVEN_AS.get(role, role)} in {shown}", option)
    if key.form == "numbered" and (flaw := _numbering_flaw(table, names)):
        if role == "observations" and len(names) == 2 and "single numbers" in flaw and not has_successors:
            option = dict(zip(PER_STEP_ROLES, names, strict=False))  # as in `obs1` and `obs2`
        raise _Doubt(f"has numbered columns for its {role}, but {flaw}", option)
    return names


def _numbering_flaw(table: Table, names: list[str]) -> str | None:
    parts = [found.part for found in map(meaning, names) if found]
    if any(table.arrays[name].column.width > 1 for name in names if name in table.arrays) and len(names) > 1:
        return f"{listed(names, 3)} are not single numbers, so they may not be parts of one vector"
    if all(map(str.isdecimal, parts)):
        numbers = Counter(map(int, parts))
        if absent := [
            n for n in range(min(1, *numbers), min(1, *numbers) + len(numbers)) if n not in numbers
        ]:
            return f"number {absent[0]} is missing"
        if len(numbers) < len(parts):
            return f"number {numbers.most_common(1)[0][0]} is there twice"
    return None


def _require_main_roles(table: Table, chosen: Chosen, options: BaseOptions, settled: set[str]) -> None:
    """Actions may be absent, unless a column that could be them is left over."""
    numeric = {name for name, rows in table.arrays.items() if rows.is_numeric and rows.shape}
    left = [name for name in _free(table, chosen) if name in numeric]
    missing = [role for role in ("observations", "actions", "rewards") if not chosen.get(role)]
    lacks_actions = "actions" in missing and "actions" not in settled
    problem = f"is missing {listed(missing)} under any common name"
    if "observations" in missing:
        successors = set().union(*map(successor_names, left))  # Those are found once the rest are given.
        left = [name for name in left if "".join(words_of(name)) not in successors]
        guess = {"actions": left.pop()} if lacks_actions and len(left) > 1 else {}
        option = {"observations": shortest_pattern(left[:12] or ["NAME"], table.names)} | guess
        raise _Doubt(problem if any(chosen.values()) else "is in no known format", option, observations=left)
    left = [name for name in left if "/" not in name]
    # D4RL's files all have actions, so one that has its other names and none is incomplete.
    is_like_d4rl = chosen.get("terminals") == ["terminals"] and not (options.format or options.columns)
    if lacks_actions and (left or is_like_d4rl):
        raise _Doubt(
            f'{problem} ("actions": [] says that there are none)', {"actions": left[0] if left else []}
        )


def _choices(
    table: Table, options: BaseOptions, known: Mapping[str, Sequence[str]], doubt: _Doubt
) -> ColumnChoices | None:
    """Follow the suggestion, and those that it leads to, so that a user can settle all roles at once."""
    if not can_offer(table.names):
        return None
    patterns, recognised = given_patterns(options), Chosen()
    for _ in ROLES:
        patterns |= doubt.meant
        try:
            recognised = _choose(table, options.model_copy(update={"columns": patterns}), known)
            break
        except _Doubt as further:
            doubt = further
        except Error:  # The refusal at hand is the one to report.
            break
    suggested = matched_names(table.names, patterns)
    return column_choices(table.names, table.arrays, ROLES, suggested, _by_option_role(recognised))
