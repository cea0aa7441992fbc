"""The one way in which adapters write a library's steps to a buffer."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._arrays.columns import Column, is_observation, parse_columns
from .._arrays.nesting import nest
from .._arrays.steps import as_array, named_arrays
from .._sampler import Sampler
from ..buffer import Buffer
from ..errors import InvalidRequest
from ..frame import Array
from . import _buffers

_ADD_BYTES = 8 << 20
_MAIN = ("actions", "rewards", "terminals")
_FIRST_STREAM = np.zeros(1, np.int64)


class StepWriter:
    """Adds steps, fitted to the columns that the buffer has already, such as those of offline data.

    An add has been stored when it returns, so the next draw can have its steps. A library that does not flag
    time limits needs nothing more: the server ends an episode where a stream's observation jumps.
    """

    def __init__(self, buffer: Sampler):
        if not isinstance(buffer, Buffer):
            raise InvalidRequest(
                f"{buffer.name!r} is a dataset, and steps can only be written to a buffer; make one with "
                "client.create_buffer, extend it with the dataset if you like, and give that to the adapter"
            )
        self.buffer = buffer
        self._columns: dict[str, Column] = {}

    @property
    def columns(self) -> dict[str, Column]:
        """The buffer's columns. They never change once it has any."""
        self._columns = self._columns or parse_columns(self.buffer.info.columns)
        return self._columns

    def add_one(self, **step: Any) -> None:
        """Like `add`, for a single step of stream 0, whose values have no first axis."""
        arrays, tuples = named_arrays(step)
        rows = {name: value[None] for name, value in arrays.items()}
        self._send(rows | {"streams": _FIRST_STREAM}, tuples)

    def add(self, *, reset_rows: bool = False, **steps: Any) -> Array:
        """Store steps, given as `Buffer.add` takes `N` of them, and return their ids.

        Floats take the dtype of their column. Further columns that the steps lack get zeros or empty text.
        Most libraries give only true steps, so the buffer's `autoreset` applies only with `reset_rows`.
        """
        return self._send(*named_arrays(steps), reset_rows)

    def __getstate__(self) -> dict[str, Any]:
        _buffers.keep(self.buffer)  # the pickle refers to it
        return self.__dict__

    def _send(self, arrays: dict[str, Array], tuples: list[str], reset_rows: bool = False) -> Array:
        count = len(arrays["rewards"])
        for name, rows in arrays.items():
            if rows.shape[:1] != (count,):
                raise InvalidRequest(f"{name} has shape {list(rows.shape)}, and there are {count} rewards")
        arrays = fitted(arrays, self.columns, count)
        size = max(1, _ADD_BYTES * count // max(1, sum(rows.nbytes for rows in arrays.values())))
        ids = [np.zeros(0, np.int64)]
        for start in range(0, count, size):
            part = {name: rows[start : start + size] for name, rows in arrays.items()}
            ids.append(self.buffer.add(**nest(part, tuples), reset_rows=reset_rows).ids)
        return np.concatenate(ids)


def narrowed(name: str, value: Any) -> Array:
    """`value` as an array, with float32 in place of float64, for libraries that store nothing wider."""
    array = as_array(name, value)
    return array.astype(np.float32) if array.dtype == np.float64 else array


def fitted(arrays: dict[str, Array], columns: Mapping[str, Column], count: int) -> dict[str, Array]:
    for name, column in columns.items():
        is_extra = name not in _MAIN and not is_observation(name)
        for key in [f"extras/{name}"] if is_extra else [name, f"next_{name}"]:
            if key in arrays:
                arrays[key] = _like(column, arrays[key])
            elif is_extra:
                arrays[key] = np.zeros((count, *column.shape), str if column.is_text else column.dtype)
    return arrays


def _like(column: Column, rows: Array) -> Array:
    """`rows` in the column's dtype and shape, as far as that only rounds floats or moves axes of length 1."""
    if rows.dtype.kind == column.dtype.kind == "f":
        rows = rows.astype(column.dtype, copy=False)
    if rows.shape[1:] != column.shape and squeezed(rows.shape[1:]) == squeezed(column.shape):
        rows = rows.reshape(len(rows), *column.shape)
    return rows


def squeezed(shape: Sequence[int]) -> list[int]:
    return [side for side in shape if side != 1]
