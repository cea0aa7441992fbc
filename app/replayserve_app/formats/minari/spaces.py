"""Reads the shapes and nesting of the columns from Minari's serialised Gymnasium spaces."""

import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from replayserve.errors import BadFile

_ROOTS = {"observation_space": "observations", "action_space": "actions"}
_TUPLE_MEMBER = re.compile(r"_index_([0-9]+)")


class Spaces:
    """The observation and action spaces. If one is absent, its columns are taken as they are stored."""

    def __init__(self, metadata: Mapping[str, Any]) -> None:
        self.parsed: dict[str, Any] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}  # The keys are column names.
        self.tuples: list[str] = []
        self._dicts: set[str] = set()
        for key, root in _ROOTS.items():
            if metadata.get(key) is not None:
                try:
                    self.parsed[key] = json.loads(metadata[key])
                    self._add(root, self.parsed[key])
                except (ValueError, TypeError, KeyError, AttributeError) as error:
                    raise BadFile(f"has an {key} that cannot be understood ({error!r})") from error

    def _add(self, name: str, space: dict[str, Any]) -> None:
        kind = space["type"]
        if kind == "Tuple":
            self.tuples.append(name)
            for i, member in enumerate(space["subspaces"]):
                self._add(f"{name}/{i}", member)
        elif kind == "Dict":
            self._dicts.add(name)
            for key, member in space["subspaces"].items():
                self._add(f"{name}/{key}", member)
        elif kind == "Box":
            self.shapes[name] = tuple(map(int, space["shape"]))
        elif kind == "MultiDiscrete":
            self.shapes[name] = np.shape(space["nvec"])
        elif kind == "MultiBinary":
            self.shapes[name] = tuple(map(int, np.atleast_1d(space["n"])))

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
