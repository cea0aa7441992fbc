"""Gathers with numba, straight from the columns into the reply."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .._arrays.columns import Column
from ..frame import Array
from . import numba_kernels
from .base import Gather

_KERNEL_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))


class NumbaBackend:
    device = "cpu"
    is_local = True

    def __init__(self, columns: Mapping[str, Array]):
        self.extend(columns)

    def extend(self, columns: Mapping[str, Array]) -> None:
        self._columns = {
            name: (rows, rows.reshape(-1).view(np.uint8), Column.of(rows).row_bytes)
            for name, rows in columns.items()
        }

    def reserve(self, columns: Iterable[str], rows: int) -> None:
        """Do nothing, since this back end was made with every row that it may need."""

    def write(self, column: str, rows: Array, values: Array) -> None:
        _, raw, row_bytes = self._columns[column]
        value_bytes = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        numba_kernels.scatter_rows(value_bytes, row_bytes, rows, raw)

    def describe(self) -> dict[str, Any]:
        return {"device": self.device}

    def gather(self, gathers: Sequence[Gather], data: Array) -> None:
        for gather in gathers:
            source, raw, row_bytes = self._columns[gather.column]
            if gather.interleave > 1:
                numba_kernels.interleave_images(
                    raw, row_bytes, source.shape[-1], gather.interleave, gather.rows, data[gather.offset :]
                )
            elif gather.scaling is None and gather.dtype == source.dtype:
                numba_kernels.copy_lanes(raw, row_bytes, gather.rows, data, gather.offset, gather.lanes)
            else:
                _convert(source, raw, row_bytes, gather, data)


def _convert(source: Array, raw: Array, row_bytes: int, gather: Gather, data: Array) -> None:
    rows, width = gather.rows, row_bytes // source.itemsize
    out = np.ndarray(len(rows) * width, gather.dtype, data, gather.offset)
    values = source.reshape(-1)
    if source.dtype not in _KERNEL_FLOATS:
        # Integers to int64, or half floats, which numba lacks: copy first, and let NumPy cast.
        values = np.empty(len(out), source.dtype)
        numba_kernels.copy_rows(raw, row_bytes, rows, values.view(np.uint8), 0)
        if gather.scaling is None:
            out[:] = values
            return
        values, rows = values.astype(np.float32), np.where(rows < 0, rows, np.arange(len(rows)))
    if gather.scaling is None:
        numba_kernels.narrow_rows(values, width, rows, out)
    else:
        numba_kernels.scale_rows(values, gather.scaling, rows, out)
