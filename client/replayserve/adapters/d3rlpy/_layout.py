"""Observations as d3rlpy has them: one array or a list of arrays, with images channels first."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._arrays.columns import channels_last, image_shapes, is_observation
from ..._arrays.nesting import nest
from ...errors import InvalidRequest


class ObservationLayout:
    """Converts between a source's columns and d3rlpy's observations.

    Attributes:
        names: The observation columns, in the order of d3rlpy's list.
        images: The shapes of those that are images.
    """

    def __init__(self, info: Mapping[str, Any]):
        self._tuples = info["tuples"]
        self.names = sorted(filter(is_observation, info["columns"]), key=self._sort_key)
        self.images = image_shapes(info["columns"])

    def check_stacks(self, n_frames: int) -> None:
        if n_frames != 1 and (others := [name for name in self.names if name not in self.images]):
            raise InvalidRequest(f"n_frames stacks only images, and {others[0]} is not one")

    def to_d3rlpy(self, nested: Any, leading_axes: int, dtype: Any = np.float32) -> Any:
        """Each step's value gets at least one axis."""
        members = []
        for name in self.names:
            rows, image = member(nested, name), self.images.get(name, ())
            if channels_last(image):
                rows = np.moveaxis(rows, -1, -3)
            elif rows.ndim == leading_axes + len(image) and len(image) in (0, 2):
                rows = np.expand_dims(rows, leading_axes)
            members.append(np.ascontiguousarray(rows, dtype))
        return members[0] if self.names == ["observations"] else members

    def from_d3rlpy(self, observations: Any) -> Any:
        """The inverse, for `(N, ...)`. A buffer that has no columns yet takes a list as a tuple."""
        is_list = isinstance(observations, list | tuple)
        if not self.names:
            return tuple(observations) if is_list else observations
        members = observations if is_list else [observations]
        if len(members) != len(self.names):
            raise InvalidRequest(
                f"the observation has {len(members)} arrays, and the buffer has {', '.join(self.names)}"
            )
        leaves = {}
        for name, rows in zip(self.names, members, strict=True):
            image = self.images.get(name, ())
            is_moved = channels_last(image) and rows.shape[1:] == (image[2], *image[:2])
            leaves[name] = np.moveaxis(rows, 1, -1) if is_moved else rows
        return nest(leaves, self._tuples)["observations"]

    def _sort_key(self, name: str) -> list[Any]:
        """Order a tuple's members by number, and a dict's by name."""
        keys = name.split("/")
        return [int(key) if "/".join(keys[:depth]) in self._tuples else key for depth, key in enumerate(keys)]


def member(nested: Any, name: str) -> Any:
    for key in name.split("/")[1:]:
        nested = nested[key] if isinstance(nested, dict) else nested[int(key)]
    return nested
