"""Columns as HDF5 datasets, in which text is UTF-8 strings of any length."""

from typing import Any

import h5py
import numpy as np

from ...model import Array, Column


def hdf5_dtype(column: Column) -> np.dtype[Any]:
    return h5py.string_dtype() if column.is_text else column.dtype


def for_hdf5(rows: Array) -> Array:
    """HDF5's strings end at a NUL, so that character is written as U+FFFD."""
    if not rows.dtype.hasobject:
        return rows
    return np.array([(row or "").replace("\0", "\ufffd") for row in rows], object)
