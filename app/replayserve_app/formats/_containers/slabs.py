"""Reads arrays that are compressed in chunks, as those of HDF5 and zarr are."""

from collections.abc import Callable, Iterator
from math import prod
from typing import Any

import numpy as np

from ...model import Array
from .rows import Read, Rows

# A whole chunk is decompressed, however little of it is read. Chunked data is therefore read in slabs,
# which are ranges of rows that cover whole chunks. A slab has about MIN_SLAB bytes, or more if its chunks
# need that, and exceeds MAX_SLAB only if a single row does.
MIN_SLAB = 1 << 20
MAX_SLAB = 192 << 20


def in_slabs(
    shape: tuple[int, ...], dtype: np.dtype[Any], chunk_rows: int, open_plain: Callable[[], Read]
) -> Rows:
    """Rows whose chunks span `chunk_rows` rows each, which is 0 if they have none."""
    if not chunk_rows or dtype.hasobject or prod(shape) * dtype.itemsize <= MIN_SLAB:
        return Rows(shape, dtype, open_plain)
    row_bytes = prod(shape[1:]) * dtype.itemsize
    aligned = chunk_rows * max(1, MIN_SLAB // (chunk_rows * row_bytes))
    slab = min(aligned, max(1, MAX_SLAB // row_bytes))

    def slabs(start: int) -> Iterator[Array]:
        read = open_plain()
        while start < shape[0]:
            stop = min(shape[0], start + slab, (start // aligned + 1) * aligned)
            yield read(start, stop)
            start = stop

    return Rows.sequential(shape, dtype, slabs)
