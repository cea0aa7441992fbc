"""Values of a Gymnasium space, as named arrays with a row for each environment."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from .._arrays.steps import as_array
from ..errors import InvalidRequest
from ..frame import Array

Rows = dict[str, Array]  # by the path below the root, which is "" or as in "/arm/0"


class _Leaf(NamedTuple):
    path: str
    keys: tuple[Any, ...]
    dtype: np.dtype


class SpaceLayout:
    """The arrays that make up one environment's observation or action. `root` names it in errors."""

    def __init__(self, root: str, space: Space, *, takes_text: bool):
        self._root, self._takes_text = root, takes_text
        self.tuples: list[str] = []  # the paths of the branches that are tuples
        self._leaves = list(self._leaves_of(space, ()))
        self.texts = [leaf.path for leaf in self._leaves if leaf.dtype.hasobject]

    def rows(self, value: Any, *, is_batch: bool) -> Rows:
        """Copy `value`, which is one environment's or, if `is_batch`, that of a vector environment."""
        rows = {}
        for path, keys, dtype in self._leaves:
            member = value
            try:
                for key in keys:
                    member = member[key]
            except (LookupError, TypeError):
                raise InvalidRequest(f"the space has {self._root}{path}, but the value does not") from None
            array = as_array(self._root + path, member)
            # Environments are careless with the width of numbers, and wrappers with the kind in their space.
            is_cast = dtype.hasobject or np.can_cast(array.dtype, dtype, "same_kind")
            array = array.astype(dtype if is_cast else array.dtype)
            rows[path] = array if is_batch else array[None]
        return rows

    def _leaves_of(self, space: Space, keys: tuple[Any, ...]) -> Iterator[_Leaf]:
        path = "".join(f"/{key}" for key in keys)
        if isinstance(space, spaces.Dict):
            for key, member in space.spaces.items():
                yield from self._leaves_of(member, (*keys, key))
        elif isinstance(space, spaces.Tuple):
            self.tuples.append(path)
            for index, member in enumerate(space.spaces):
                yield from self._leaves_of(member, (*keys, index))
        elif space.dtype is not None and space.dtype.kind == "U" and self._takes_text:
            yield _Leaf(path, keys, np.dtype(object))
        elif space.dtype is not None and space.dtype.kind in "biuf" and space.shape is not None:
            yield _Leaf(path, keys, space.dtype)
        else:
            raise InvalidRequest(
                f"{self._root}{path} is a {type(space).__name__} space, and a buffer holds arrays of a fixed "
                "shape; put Record around a wrapper that converts it"
            )
