"""Arrays of an add that are not stored as they came: text, actions with members, and several rewards."""

from collections.abc import Mapping

import numpy as np

from replayserve.errors import InvalidRequest

from .. import schema
from ..model import Array, Column, Header, is_observation

_REWARD_PARTS = f"extras/{schema.REWARD_PARTS}"


def with_text_as_extras(arrays: dict[str, Array]) -> dict[str, Array]:
    """Give text the shape (N,), and move it out of the observations. No field has its successors."""
    extras = {name.removeprefix("extras/") for name in arrays if name.startswith("extras/")}
    moved: dict[str, Array] = {}
    for name, rows in arrays.items():
        if rows.dtype.hasobject:
            if name.startswith("next_"):
                continue
            rows = rows.reshape(-1)
            if is_observation(name):
                name = f"extras/{schema.text_name(name, extras)}"
        if name in moved:
            raise InvalidRequest(f"text among the observations takes the name {name!r:.100}; rename one")
        moved[name] = rows
    if not any(map(is_observation, moved)):
        raise InvalidRequest("an add needs observations that are numeric; text becomes a column of its own")
    return moved


def action_members(arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {name: rows for name, rows in arrays.items() if name.startswith("actions/")}


def joined_actions(arrays: dict[str, Array], header: Header | None) -> tuple[Array, dict[str, list[int]]]:
    """Take the members of the actions out of `arrays`, and return them as one vector and its parts."""
    members = {name: arrays.pop(name).reshape(len(rows), -1) for name, rows in action_members(arrays).items()}
    if header and not header.action_parts:  # nothing would keep the members in the same order
        raise InvalidRequest(
            f"the new actions have the parts {list(members)!r:.500}, and those of the buffer, whose first "
            "add fixed them, are one array; join them"
        )
    if header:
        order = [name for part in header.action_parts if (name := f"actions/{part}") in members]
        members = {name: members[name] for name in [*order, *members]}
    elif flaw := schema.nesting_flaw(members):
        raise InvalidRequest(f"the add {flaw}")
    parts = schema.action_parts({name: Column.of(rows) for name, rows in members.items()})
    joined = np.hstack(list(members.values()))
    if header:
        schema.check_action_parts(parts, header.action_parts, "the buffer")
        # The vector's dtype depends on those of all members, so it is cast if that changes no value.
        with np.errstate(over="ignore", invalid="ignore"):
            cast = joined.astype(header.columns["actions"].dtype, copy=False)
        if cast is not joined and np.array_equal(cast, joined, equal_nan=True):
            joined = cast
    return joined, parts


def sum_rewards(arrays: dict[str, Array], header: Header | None) -> None:
    """Replace several rewards for each step by their sum, and keep them as an extra, if there is a place."""
    parts, kept = arrays["rewards"], header.columns.get(schema.REWARD_PARTS) if header else None
    if _REWARD_PARTS in arrays or (header and not kept):
        return
    with np.errstate(over="ignore", invalid="ignore"):  # such a sum is refused as not finite
        arrays["rewards"] = schema.summed_rewards(parts)
        # Like rewards, they may come in any dtype.
        arrays[_REWARD_PARTS] = parts.astype(kept.dtype) if kept and kept.dtype.kind == "f" else parts
