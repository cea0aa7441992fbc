"""Columns as HDF5 datasets, in which text is UTF-8 strings of any length."""

from typing import Any

import h5py
import numpy as np

from ...model import Array, Column, StoredEpisodes
from .._containers.notes import NOTES, Notes
from .episodes import implied_action_size


def hdf5_dtype(column: Column) -> np.dtype[Any]:
    return h5py.string_dtype() if column.is_text else column.dtype


def write_notes(file: h5py.File, source: StoredEpisodes) -> None:
    notes = Notes.of(source.header)
    # In release 0.1.0 an append could exceed the declared size, and such a file would be refused.
    if notes.action_size and source.header.columns["actions"].width == 1:
        notes.action_size = max(notes.action_size, implied_action_size(source))
    file.attrs[NOTES] = notes.model_dump_json(exclude_defaults=True)


def for_hdf5(rows: Array) -> Array:
    """HDF5's strings end at a NUL, so that character is written as U+FFFD."""
    if not rows.dtype.hasobject:
        return rows
    return np.array([(row or "").replace("\0", "\ufffd") for row in rows], object)
