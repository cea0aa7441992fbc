"""Makes the dataset's observations, actions and rewards from the columns that have those roles."""

from dataclasses import replace
from os.path import commonprefix

import numpy as np

from ..._containers.rows import Rows, side_by_side
from ..._containers.table import Table
from ..checks import common_length
from ..common_names import meaning


def joined(role: str, names: list[str], table: Table) -> dict[str, Rows]:
    """Columns of single numbers become one vector. A group's members, and other arrays, go below `role`."""
    arrays = {name: table.arrays[name] for name in names}
    if not arrays:
        return {}
    common_length(arrays)
    are_numbers = all(rows.is_numeric and not rows.column.shape for rows in arrays.values())
    group = commonprefix(names).rpartition("/")[0]  # noqa: RUF071 (it is cut at a slash)
    is_group = bool(group) and (len(names) > 1 or _part(names[0]) is not None)
    if role == "rewards" and len(names) > 1:
        return {role: side_by_side(list(arrays.values()))}
    if are_numbers and not is_group and (len(names) > 1 or table.of_cells) and role != "rewards":
        return {role: side_by_side(list(arrays.values()))}
    if len(names) == 1 and (not is_group or role == "rewards"):
        return {role: arrays[names[0]]}
    members = {
        f"{role}/{_part(name) or name.removeprefix(group + '/')}": rows for name, rows in arrays.items()
    }
    return (
        members if len(members) == len(names) else {f"{role}/{name}": rows for name, rows in arrays.items()}
    )


def _part(name: str) -> str | None:
    found = meaning(name)
    return found.part if found and found.form != "whole" else None


def with_successors(
    names: list[str], next_names: list[str], table: Table
) -> tuple[dict[str, Rows], dict[str, Rows]]:
    """The observations, and their successors under the same names."""
    observations, successors = joined("observations", names, table), joined("observations", next_names, table)
    if paired := _paired(names, next_names):
        renamed = {name: table.arrays[successor] for name, successor in zip(names, paired, strict=True)}
        successors = joined("observations", names, replace(table, arrays=renamed))
    for name, rows in observations.items() if table.untyped else ():
        # Whether a column's numbers all look like integers, or fit float32, is a matter of chance.
        if rows.is_numeric and name in successors and successors[name].is_numeric:
            observations[name] = rows.cast(np.result_type(rows.dtype, successors[name].dtype))
    return observations, successors


def _paired(names: list[str], next_names: list[str]) -> list[str] | None:
    """Each observation's successor: by their ends, as `obs_x` has `next_obs_x`, or else by their order."""
    if len(names) != len(next_names):
        return None
    for end in (_part, lambda name: name.rpartition("/")[2]):
        by_end = {end(name): name for name in next_names}
        if len(by_end) == len(names) and by_end.keys() == set(map(end, names)):
            return [by_end[end(name)] for name in names]
    return None if all(map(_part, names + next_names)) else next_names
