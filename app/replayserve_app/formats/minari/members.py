"""Decides which spaces an export declares, and from where each of their members takes its rows.

A dataset that came from Minari has its spaces among its attributes. Those are used as far as they are still
true, and anything else is described from the columns.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from ...model import Array, Column, Header, StoredEpisodes
from ...schema import numbered_branches, text_name
from .._writing.episodes import observation_names, values_of
from .spaces import ROOTS, Space, branches_and_leaves, shape_of

_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError)


@dataclass(frozen=True)
class Member:
    """A space that is neither a Dict nor a Tuple."""

    column: str
    rows: Column  # as they are written
    space: Space
    part: slice | None = None  # where it lies within joined actions

    def rows_of(self, block: Array) -> Array:
        block = block if self.part is None else block[:, self.part]
        return block.reshape(len(block), *self.rows.shape)


class Members:
    """The members of the observations and actions.

    Attributes:
        by_name: Each member, under a name such as `observations/arm/0`.
        tuples: The branches that are tuples.
        replaced: The names whose recorded space is not the one that is declared.
        exceeded: The names whose recorded bounds were kept although some values lie outside them.
        unusable: The attributes that are named like a space but are none.
    """

    def __init__(self, source: StoredEpisodes) -> None:
        self._source, self._columns = source, source.header.columns
        spaces = _recorded_spaces(source.header)
        tuples = source.header.tuples + [name for name, space in spaces.items() if space["type"] == "Tuple"]
        self._recorded = {name: space for name, space in spaces.items() if "subspaces" not in space}
        self.unusable = [
            key for key, root in ROOTS.items() if key in source.header.attributes and root not in spaces
        ]
        self.exceeded: list[str] = []
        self._kept: set[str] = set()
        self.by_name = dict(self._observations()) | dict(self._actions())
        self.replaced = [name for name in self._recorded if name not in self._kept]
        self.tuples = numbered_branches(dict.fromkeys(tuples), self.by_name)

    def space(self, name: str) -> Space:
        if name in self.by_name:
            return self.by_name[name].space
        below = (key.removeprefix(f"{name}/") for key in self.by_name if key.startswith(f"{name}/"))
        keys = dict.fromkeys(key.partition("/")[0] for key in below)
        if name in self.tuples:
            return {"type": "Tuple", "subspaces": [self.space(f"{name}/{i}") for i in range(len(keys))]}
        return {"type": "Dict", "subspaces": {key: self.space(f"{name}/{key}") for key in keys}}

    def _observations(self) -> Iterator[tuple[str, Member]]:
        for name in observation_names(self._source):
            plain = Member(name, self._columns[name], _box(self._columns[name]))
            yield name, self._as_recorded(name, plain) or plain
        for name, column in text_observations(self._source.header).items():
            self._kept.add(name)
            yield name, Member(column, self._columns[column], self._recorded[name])

    def _actions(self) -> Iterator[tuple[str, Member]]:
        column = self._columns["actions"]
        parts = {f"actions/{name}": bounds for name, bounds in self._source.header.action_parts.items()}
        if not parts or not parts.keys() <= self._recorded.keys():
            plain = self._plain_actions()
            yield "actions", self._as_recorded("actions", plain) or plain
            return
        for name, (start, stop) in parts.items():
            rows = Column(column.dtype, (stop - start,))
            plain = Member("actions", rows, _box(rows), slice(start, stop))
            yield name, self._as_recorded(name, plain) or plain

    def _plain_actions(self) -> Member:
        header, column = self._source.header, self._columns["actions"]
        if header.discrete_action:
            least, most = self._action_range
            start = np.minimum(least, 0).astype(object)
            counts = most.astype(object) - start + 1
            if counts.max() < 2**63 and column.shape == (1,):
                count = max(counts[0], (header.action_size or 0) - start[0])
                space = {"type": "Discrete", "dtype": "int64", "start": start[0], "n": count}
                return Member("actions", Column(column.dtype, ()), space)
            if counts.max() <= np.iinfo(column.dtype).max:
                bounds = {"nvec": counts.tolist(), "start": start.tolist()}
                return Member(
                    "actions", column, {"type": "MultiDiscrete", "dtype": column.dtype.name, **bounds}
                )
        return Member("actions", column, _box(column))

    @cached_property
    def _action_range(self) -> tuple[Array, Array]:
        ranges = [(block.min(axis=0), block.max(axis=0)) for block in values_of(self._source, "actions")]
        return np.min([low for low, _ in ranges], axis=0), np.max([high for _, high in ranges], axis=0)

    def _as_recorded(self, name: str, plain: Member) -> Member | None:
        """`plain` with its recorded space, unless it has none or that no longer describes its rows."""
        header = self._source.header
        try:
            space, dtype, low, high = _expanded(self._recorded[name])
        except _MALFORMED:
            return None
        is_action, shape = plain.column == "actions", low.shape
        if prod(shape) != plain.rows.width or not (is_action or shape == plain.rows.shape):
            return None
        is_bounded = bool(np.isfinite(low).any() or np.isfinite(high).any())
        if is_bounded and plain.column in header.changed_by_view:
            return None
        is_size_declared = name == "actions" and space["type"] == "Discrete" and low >= 0
        if is_size_declared and header.discrete_action and (header.action_size or 0) > int(high) + 1:
            return None

        member = replace(plain, rows=Column(plain.rows.dtype, shape), space=space)
        # Joining gave the parts of an action one dtype, and an import may have changed the kind of action.
        is_retyped = dtype.kind == "b" or (dtype.kind != "f" and member.rows.dtype.kind == "f")
        needs_cast = dtype != member.rows.dtype and (is_retyped or member.part is not None)
        is_exact, is_within = self._fit(member, dtype if needs_cast else None, low, high)
        if (not is_exact and dtype.kind != "f") or (not is_within and space["type"] != "Box"):
            return None
        self._kept.add(name)
        self.exceeded += [name] * (not is_within)
        return replace(member, rows=Column(dtype, shape)) if needs_cast and is_exact else member

    def _fit(self, member: Member, cast: np.dtype[Any] | None, low: Array, high: Array) -> tuple[bool, bool]:
        """Whether all of the member's values survive the `cast`, and whether all are within the bounds."""
        least, most = _widest(member.rows.dtype)
        is_exact = is_within = True
        if cast is None and (low <= least).all() and (high >= most).all():  # This spares reading images.
            return is_exact, is_within
        records = self._source.episodes
        lengths = records["length"] + (records["has_final"] & (member.column != "actions"))
        for rows in map(member.rows_of, values_of(self._source, member.column, lengths)):
            with np.errstate(all="ignore"):
                is_exact &= cast is None or np.array_equal(rows.astype(cast), rows, equal_nan=True)
            is_within &= not ((rows < low) | (rows > high)).any()
        return is_exact, is_within


def _recorded_spaces(header: Header) -> dict[str, Space]:
    spaces: dict[str, Space] = {}
    for key, root in ROOTS.items():
        with suppress(*_MALFORMED):  # Attributes can be anything, in a file of another format.
            spaces |= dict(branches_and_leaves(root, header.attributes[key]))
    return spaces


def text_observations(header: Header) -> dict[str, str]:
    """Map each Text among the recorded observations to the column of its own that the import gave it."""
    found = {}
    texts = {name for name, column in header.columns.items() if column.is_text}
    for name, space in _recorded_spaces(header).items() if "observations" not in header.columns else ():
        if space["type"] == "Text" and name.startswith("observations/") and name not in header.columns:
            for column in (text_name(name, ()), f"extras/{name.removeprefix('observations/')}"):
                if column in texts:
                    found[name] = column
    return found


def _expanded(space: Mapping[str, Any]) -> tuple[Space, np.dtype[Any], Array, Array]:
    """A space of the attributes as Minari writes it, with its dtype and each value's least and most."""
    kind, shape = space["type"], shape_of(space)
    dtype = np.dtype("int8" if kind == "MultiBinary" else space.get("dtype", "int64"))
    if shape is None or dtype.kind not in "biuf":
        raise ValueError(f"{kind} is not a space of numbers")
    if kind == "Box":
        low, high = (np.broadcast_to(np.array(space[key], dtype), shape) for key in ("low", "high"))
        return {**space, "low": low.tolist(), "high": high.tolist()}, dtype, low, high
    counts = 2 if kind == "MultiBinary" else np.array(space["n" if kind == "Discrete" else "nvec"], dtype)
    low = np.broadcast_to(np.array(space.get("start", 0), dtype), shape)
    return dict(space), dtype, low, low + (counts - 1)


def _widest(dtype: np.dtype[Any]) -> tuple[float, float]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (-np.inf, np.inf) if dtype.kind == "f" else (0, 1)


def _box(column: Column) -> Space:
    """A Box as wide as the dtype allows, for a column whose environment's bounds are unknown."""
    low, high = (np.full(column.shape, bound, column.dtype).tolist() for bound in _widest(column.dtype))
    return {"type": "Box", "dtype": column.dtype.name, "shape": list(column.shape), "low": low, "high": high}
