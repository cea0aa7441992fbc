"""Reads the shapes and nesting of the columns from Minari's serialised Gymnasium spaces."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from replayserve.errors import BadFile

from .._reading.attributes import MAX_VALUES

Space = dict[str, Any]

ROOTS = {"observation_space": "observations", "action_space": "actions"}
_TUPLE_MEMBER = re.compile(r"_index_([0-9]+)")


def branches_and_leaves(name: str, space: Space) -> Iterator[tuple[str, Space]]:
    """Yield `space` and all spaces within it, each under the name that its column or branch would have."""
    kind = space["type"]
    yield name, space
    if kind in ("Tuple", "Dict"):
        for key, member in enumerate(space["subspaces"]) if kind == "Tuple" else space["subspaces"].items():
            yield from branches_and_leaves(f"{name}/{key}", member)


def shape_of(space: Mapping[str, Any]) -> tuple[int, ...] | None:
    """The shape of one value, if that is an array or a number."""
    if space["type"] == "Box":
        return tuple(map(int, space["shape"]))
    if space["type"] == "MultiDiscrete":
        return np.shape(space["nvec"])
    if space["type"] == "MultiBinary":
        return tuple(map(int, np.atleast_1d(space["n"])))
    return () if space["type"] == "Discrete" else None


def _compact(bounds: Any) -> Any:
    """Cut many bounds down to what broadcasts to them, which for most images is one number."""
    values = np.array(bounds, object)  # These stay the file's own integers and floats.
    if values.size <= MAX_VALUES:
        return bounds
    for axis in range(values.ndim):
        first = values.take([0], axis)
        values = first if (values == first).all() else values
    return values.item() if values.size == 1 else values.tolist()


class Spaces:
    """The observation and action spaces. If one is absent, its columns are taken as they are stored."""

    def __init__(self, metadata: Mapping[str, Any]) -> None:
        self.parsed: dict[str, Any] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}  # The keys are column names.
        self.tuples: list[str] = []
        self._dicts: set[str] = set()
        for key, root in ROOTS.items():
            if metadata.get(key) is not None:
                try:
                    self.parsed[key] = json.loads(metadata[key])
                    for name, space in branches_and_leaves(root, self.parsed[key]):
                        self._add(name, space)
                except (ValueError, TypeError, KeyError, AttributeError) as error:
                    raise BadFile(f"has an {key} that cannot be understood ({error!r})") from error

    def _add(self, name: str, space: Space) -> None:
        if space["type"] == "Tuple":
            self.tuples.append(name)
        elif space["type"] == "Dict":
            self._dicts.add(name)
        elif space["type"] != "Discrete" and (shape := shape_of(space)) is not None:
            self.shapes[name] = shape
        if space["type"] == "Box":
            space |= {key: _compact(space[key]) for key in ("low", "high") if key in space}

    @property
    def action_size(self) -> int | None:
        """For a Discrete space, its highest action plus one."""
        space = self.parsed.get("action_space", {})
        if space.get("type") != "Discrete" or space.get("start", 0) < 0:
            return None
        return int(space.get("start", 0)) + int(space["n"])

    def column_name(self, key: str) -> str:
        """Turn an HDF5 key such as `observations/_index_0` into the column name `observations/0`.

        This also adds the branch to `tuples`, in case no space has declared it.
        """
        name, *parts = key.split("/")
        for part in parts:
            member = None if name in self._dicts else _TUPLE_MEMBER.fullmatch(part)
            if member and name not in self.tuples:
                self.tuples.append(name)
            name = f"{name}/{member[1] if member else part}"
        return name
