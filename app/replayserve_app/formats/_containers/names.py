"""Helpers for the names of files and arrays. A slash in an array's name separates a group from its member."""

import re
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath, PureWindowsPath

from replayserve.errors import BadFile

from .rows import Rows


def listed(names: Iterable[str], limit: int = 8) -> str:
    """Quote the first `limit` names for a message, and say how many more there are."""
    names = list(names)
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(repr(name[:80]) for name in names[:limit]) + more


def natural_order(name: str) -> list[tuple[int, str]]:
    """A sort key under which demo_2 comes before demo_10."""
    parts = re.split(r"([0-9]+)", name)
    return [(int(part), "") if i % 2 else (0, part) for i, part in enumerate(parts)]


def inner_path(name: str) -> PurePosixPath:
    """Parse `name` as a relative path, and refuse it if it could lead out of the dataset's folder."""
    path = PurePosixPath(name.replace("\\", "/"))
    if path.is_absolute() or PureWindowsPath(name).drive or ".." in path.parts or "\0" in name:
        raise BadFile(f"names the path {name[:200]!r}, which leaves the dataset's folder")
    return path


def is_under(name: str, *roots: str) -> bool:
    """Whether `name` is one of `roots`, or a member of one."""
    return any(name == root or name.startswith(root + "/") for root in roots)


def branch(arrays: Mapping[str, Rows], root: str, new_root: str = "observations") -> dict[str, Rows]:
    """The array called `root`, or all those below it, renamed to begin with `new_root`."""
    return {new_root + name[len(root) :]: rows for name, rows in arrays.items() if is_under(name, root)}


def without(arrays: Mapping[str, Rows], *roots: str) -> dict[str, Rows]:
    return {name: rows for name, rows in arrays.items() if not is_under(name, *roots)}


def by_group(arrays: Mapping[str, Rows]) -> dict[str, dict[str, Rows]]:
    """Split each name at its first slash. Arrays outside any group are left out."""
    groups: dict[str, dict[str, Rows]] = {}
    for name, rows in arrays.items():
        group, slash, rest = name.partition("/")
        if slash:
            groups.setdefault(group, {})[rest] = rows
    return groups


def present(arrays: Mapping[str, Rows], *names: str) -> dict[str, Rows]:
    """Those of the named arrays that exist, in the order of `names`."""
    return {name: arrays[name] for name in names if name in arrays}
