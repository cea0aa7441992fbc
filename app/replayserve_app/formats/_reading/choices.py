"""Describes a file's columns to someone who has to give them their roles."""

from collections.abc import Mapping, Sequence

from ...refusals import ColumnChoices
from .._containers.rows import Rows

# A part of the columns would lead to a wrong choice, so a file with more than this is offered none.
_MOST_COLUMNS, _MOST_CHARACTERS = 10_000, 500_000

ByRole = Mapping[str, Sequence[str]]


def can_offer(names: Sequence[str]) -> bool:
    return 0 < len(names) <= _MOST_COLUMNS and sum(map(len, names)) <= _MOST_CHARACTERS


def column_choices(
    names: Sequence[str],
    arrays: Mapping[str, Rows],
    roles: Sequence[str],
    suggested: ByRole,
    recognised: ByRole,
) -> ColumnChoices | None:
    """The cause to raise a refusal from. Those of `names` that are in `arrays` get a dtype and a shape.

    `suggested` has what to give in the option `columns`, and `recognised` what is then found without it.
    """
    if not can_offer(names):
        return None
    return ColumnChoices(
        {
            "columns": [{"name": name} | _kind_of(arrays.get(name)) for name in names],
            "roles": list(roles),
            "suggested": {role: list(suggested[role]) for role in roles if role in suggested},
            "recognised": {
                role: list(recognised[role])
                for role in roles
                if recognised.get(role) and role not in suggested
            },
        }
    )


def _kind_of(rows: Rows | None) -> dict[str, object]:
    if rows is None:
        return {}
    return {"dtype": "str" if rows.is_text else rows.dtype.name, "shape": [int(size) for size in rows.shape]}
