"""Dict and tuple observations, to and from flat names such as `observations/arm/angles`."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from ..errors import InvalidRequest


def flatten(name: str, value: Any, leaves: dict[str, Any], tuples: list[str]) -> None:
    """Add the leaves of `value` to `leaves`, and the names of its tuple branches to `tuples`."""
    if isinstance(value, tuple):
        tuples.append(name)
        value = dict(enumerate(value))
    if not isinstance(value, Mapping):
        if name in leaves:
            raise InvalidRequest(f"two keys, such as 1 and '1', give the one name {name!r:.100}; rename one")
        leaves[name] = value
        return
    if not value:
        raise InvalidRequest(f"{name} is empty")
    for key, member in value.items():
        flatten(f"{name}/{key}", member, leaves, tuples)


def nest(leaves: Mapping[str, Any], tuples: Collection[str] = (), prefix: str = "") -> dict[str, Any]:
    """The inverse of `flatten`, for any number of roots."""
    nested: dict[str, Any] = {}
    branches: dict[str, dict[str, Any]] = {}
    for name, value in leaves.items():
        root, slash, rest = name.partition("/")
        nested[root] = value
        if slash:
            branches.setdefault(root, {})[rest] = value
    for root, branch in branches.items():
        members = nest(branch, tuples, f"{prefix}{root}/")
        nested[root] = (
            tuple(members[key] for key in sorted(members, key=int)) if prefix + root in tuples else members
        )
    return nested


def map_leaves(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """Apply `function` to the matching leaves of equally nested values."""
    if isinstance(first, dict):
        return {key: map_leaves(function, first[key], *(other[key] for other in others)) for key in first}
    if isinstance(first, tuple):
        return tuple(map_leaves(function, *members) for members in zip(first, *others, strict=True))
    return function(first, *others)


def first_leaf(value: Any) -> Any:
    while isinstance(value, dict | tuple):
        value = next(iter(value.values())) if isinstance(value, dict) else value[0]
    return value


def in_branch(name: str, branch: str) -> bool:
    return name == branch or name.startswith(branch + "/")


def branches_of(name: str) -> list[str]:
    """Each branch that `name` is in, from its root down to the name itself."""
    parts = name.split("/")
    return ["/".join(parts[: depth + 1]) for depth in range(len(parts))]


def members_by_branch(names: Iterable[str]) -> dict[str, set[str]]:
    """The keys directly below each branch, found in one pass however many branches there are."""
    members: dict[str, set[str]] = {}
    for name in names:
        for branch, key in zip(branches_of(name), name.split("/")[1:], strict=False):
            members.setdefault(branch, set()).add(key)
    return members
