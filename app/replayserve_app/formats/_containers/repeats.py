"""Columns whose value stays the same for many rows, such as that of a whole episode."""

import numpy as np

from ...model import Array
from .rows import TEXT_DTYPE, Rows


def held(values: Array, stops: Array) -> Rows:
    """Rows in which `values[i]` lasts up to the row `stops[i]`. Objects among `values` must be strings."""

    def read(start: int, stop: int) -> Array:
        return values[np.searchsorted(stops, np.arange(start, stop), side="right")]

    dtype = TEXT_DTYPE if values.dtype.hasobject else values.dtype
    return Rows((int(stops[-1]), *values.shape[1:]), dtype, lambda: read)
