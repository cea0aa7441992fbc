"""Lays the arrays of a file that has a group per episode end to end, as a Table of lists would have them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..._containers.names import natural_order
from ..._containers.rows import Rows, end_to_end
from ..._containers.table import Table
from ..._containers.texts import as_text, holds_text
from ..base_options import BaseOptions
from ..checks import IS_PICKLE
from ..common_names import meaning, roles_among
from ..roles import matching
from ..structure import EPISODE_ROWS

_Groups = dict[str, dict[str, Rows]]

_MAX_DEPTH = 3
_EPISODE = r"(?:episode|ep|trajectory|traj|demo|rollout|run)[_-]?[0-9]+"
_NUMBER_FIRST = re.compile(rf"(?P<group>{_EPISODE}|[0-9]+)[_.-](?P<name>.+)", re.IGNORECASE)
_NUMBER_LAST = re.compile(rf"(?P<name>.+?)[_/](?P<group>{_EPISODE}|[0-9]+)", re.IGNORECASE)


def without_groups(table: Table, options: BaseOptions, facts_of: Callable[[str], Mapping[str, Any]]) -> Table:
    """`table` itself if its steps are not in groups. `facts_of` gives the attributes of a group."""
    if table.of_cells:
        return _unwrapped(table, options)
    groups = _by_pattern(table.arrays, _NUMBER_LAST)
    if groups and _has_steps(next(iter(groups.values())), options) and _is_all_numbered(table, groups):
        return _joined(groups)
    # Beside groups, names such as `obs_min` and `obs_dim` only describe the steps.
    plain = [name for name in table.arrays if not ((found := meaning(name)) and found.form == "worded")]
    if _has_steps(table.arrays if options.columns else plain, options):
        return Table(_as_rows(facts_of("/")) | table.arrays)
    for groups in _groupings(table.arrays):
        if stepped := {name: group for name, group in groups.items() if _has_steps(group, options)}:
            facts = {name: _as_rows(facts_of(name)) | group for name, group in stepped.items()}
            joined = _joined(facts) if len(stepped) > 1 else Table(facts.popitem()[1])
            return _with_the_rest(joined, table, stepped)
    # The refusal that follows lists the names in one group, since those are what the option `columns` takes.
    for groups in _groupings(table.arrays):
        if len(groups) > 1 and len({frozenset(group) for group in groups.values()}) == 1:
            return _joined(groups)
    return table


def _has_steps(names: Mapping[str, Any] | list[str], options: BaseOptions) -> bool:
    """Whether the observations are among `names`, or if theirs is no common name, two other roles."""
    if patterns := (options.columns or {}).get("observations"):
        return all(matching(names, pattern) for pattern in patterns)
    roles = roles_among(names)
    return "observations" in roles or roles >= {"actions", "rewards"}


def _unwrapped(table: Table, options: BaseOptions) -> Table:
    """Take the steps out of the one struct that holds them, as in {"steps": [{"obs": ...}, ...]}."""
    if _has_steps(table.names, options):
        return table
    prefixes = [
        prefix
        for prefix in dict.fromkeys(name.partition("/")[0] + "/" for name in table.names if "/" in name)
        if _has_steps([name.removeprefix(prefix) for name in table.names if name.startswith(prefix)], options)
    ]
    if len(prefixes) != 1:  # Of several, the user must choose.
        return table
    renamed = {
        field: {name.removeprefix(prefixes[0]): value for name, value in by_name.items()}
        for field, by_name in vars(table).items()
        if isinstance(by_name, dict)
    }
    return replace(table, **renamed)  # type: ignore[arg-type]


def _groupings(arrays: Mapping[str, Rows]) -> Iterator[_Groups]:
    for depth in range(1, _MAX_DEPTH + 1):
        yield _by_pattern(arrays, re.compile(rf"(?P<group>[^/]+(?:/[^/]+){{{depth - 1}}})/(?P<name>.+)"))
    yield _by_pattern(arrays, _NUMBER_FIRST)


def _by_pattern(arrays: Mapping[str, Rows], pattern: re.Pattern[str]) -> _Groups:
    groups: _Groups = defaultdict(dict)
    for name, rows in arrays.items():
        if found := pattern.fullmatch(name):
            groups[found["group"]][found["name"]] = rows
    return groups


def _is_all_numbered(table: Table, groups: _Groups) -> bool:
    """Whether `obs_0`, `obs_1`, ... are episodes, and not the parts of a vector or the agents of one step."""
    others = roles_among(name for name in table.arrays if not _NUMBER_LAST.fullmatch(name))
    is_alike = len({frozenset(group) for group in groups.values()}) == 1
    first = next(iter(groups.values()))
    is_wide = any(rows.column.width > 1 for name, rows in first.items() if meaning(name))
    are_uneven = len({rows.length for group in groups.values() for rows in group.values()}) > 1
    return is_alike and len(first) > 1 and not others - {"lengths"} and (is_wide or are_uneven)


def _as_rows(facts: Mapping[str, Any]) -> dict[str, Rows]:
    values = {name: value for name, value in facts.items() if isinstance(value, str | np.number | np.bool_)}
    return {name: Rows.of(np.asarray(value)) for name, value in values.items()}


def _with_the_rest(joined: Table, table: Table, stepped: _Groups) -> Table:
    """What lies outside the groups is named as left out, or if there is one group, kept beside it."""
    used = {id(rows) for group in stepped.values() for rows in group.values()}
    for name, rows in table.arrays.items():
        if id(rows) in used or name in joined.names:
            continue
        if not meaning(name) and (len(stepped) == 1 or not (rows.shape or rows.is_pickle)):
            joined.arrays[name] = rows
        else:
            joined.left_out[name] = "is outside the episodes' groups"
    return joined


def _joined(groups: _Groups) -> Table:
    ordered = {name: groups[name] for name in sorted(groups, key=natural_order)}
    table = Table({}, row_numbering=EPISODE_ROWS)
    for name in dict.fromkeys(name for group in ordered.values() for name in group):
        if lacking := [label for label, group in ordered.items() if name not in group]:
            table.unusable[name] = f"is absent from {lacking[0]!r:.100}"
            continue
        parts = [_joinable(group[name]) for group in ordered.values()]
        filled = [part for part in parts if part.length] or parts
        if any(not (part.is_numeric or part.is_text) for part in parts):
            is_pickle = any(group[name].is_pickle for group in ordered.values())
            table.unusable[name] = IS_PICKLE if is_pickle else "is not numeric"
        elif len({(part.column.shape, part.is_text) for part in filled}) > 1:
            table.unusable[name] = "differs in shape between episodes"
        else:
            table.arrays[name] = end_to_end(filled)
            if any(group[name].shape for group in ordered.values()):
                table.lengths[name] = np.array([part.length for part in parts])
    return table


def _joinable(rows: Rows) -> Rows:
    """A single value becomes one row, and strings of any dtype become text."""
    if not rows.shape and not rows.is_pickle:
        rows = Rows.of(rows.load().reshape(1)) if rows.is_numeric else replace(rows, shape=(1,))
    return as_text(rows) if holds_text(rows) and rows.column.width == 1 else rows
