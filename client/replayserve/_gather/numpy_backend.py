"""Gathers with NumPy alone, for a trainer that has no numba."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._arrays.columns import Column
from ..frame import Array
from .base import Gather

# A gather of several passes works on this many bytes at a time, so that they stay in the processor's cache.
_PASS_BYTES = 256 << 10


class NumpyBackend:
    device = "cpu"
    is_local = True

    def __init__(self, columns: Mapping[str, Array]):
        self._columns = {
            name: (rows.reshape(len(rows), -1), Column.of(rows)) for name, rows in columns.items()
        }

    def describe(self) -> dict[str, Any]:
        return {"device": self.device}

    def gather(self, gathers: Sequence[Gather], data: Array) -> None:
        for gather in gathers:
            (source, column), rows = self._columns[gather.column], gather.rows
            out = np.ndarray((len(rows), source.shape[1]), gather.dtype, data, gather.offset)
            if gather.interleave == 1 and gather.scaling is None and gather.dtype == source.dtype:
                source.take(rows, axis=0, out=out, mode="clip")  # any other mode copies twice
                _pad(out, rows, gather)
                continue
            size = gather.interleave * max(1, _PASS_BYTES // (gather.interleave * column.row_bytes))
            for start in range(0, len(rows), size):
                part = slice(start, start + size)
                values = source.take(rows[part], axis=0, mode="clip")
                if gather.interleave > 1:
                    _pad(values, rows[part], gather)
                    _interleave(values, gather.interleave, column.shape[-1], out[part])
                else:
                    _convert(values, gather.scaling, out[part])
                    _pad(out[part], rows[part], gather)


def _pad(values: Array, rows: Array, gather: Gather) -> None:
    if gather.may_pad and len(missing := (rows < 0).nonzero()[0]):
        values[missing] = 0


def _interleave(images: Array, frames: int, channels: int, out: Array) -> None:
    """Copy one channel at a time, since NumPy is slow wherever its innermost loop is only a pixel long."""
    images = images.reshape(len(images) // frames, frames, -1, channels)
    stacks = out.reshape(len(images), -1, frames, channels)
    for frame in range(frames):
        for channel in range(channels):
            stacks[:, :, frame, channel] = images[:, frame, :, channel]


def _convert(values: Array, scaling: Array | None, out: Array) -> None:
    with np.errstate(all="ignore"):  # overflow and NaN are data here, as they are in the other back ends
        if scaling is not None:
            shift, scale, low, high = scaling
            values = values.astype(np.float64, copy=False)
            values += shift
            values *= scale
            if (low > -np.inf).any() or (high < np.inf).any():
                # Unlike `clip`, these keep the sign of a zero that equals its bound.
                np.copyto(values, low, where=values < low)
                np.copyto(values, high, where=values > high)
        out[...] = values
        if out.dtype.kind == "f" and (is_nan := np.isnan(out)).any():
            out[is_nan] = np.nan
