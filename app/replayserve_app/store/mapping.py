"""A generation's files as read-only arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from replayserve._gather.encoded import EncodedRows
from replayserve._storage.mapping import FileMap

from ..model import Array, Column, Header
from .manifest import column_files, heap_of
from .texts import read_strings


@dataclass
class StoredColumns:
    arrays: dict[str, Array] = field(default_factory=dict)  # all but the encoded; text has its numbers here
    encoded: dict[str, EncodedRows] = field(default_factory=dict)
    texts: dict[str, list[str]] = field(default_factory=dict)  # each text column's strings, by number
    heap_bytes: Mapping[str, int] = field(default_factory=dict)

    def update(self, later: "StoredColumns") -> None:
        """Take in a later commit, in place, so that nothing keeps an old map open."""
        self.texts.update(later.texts)
        self.encoded.update(later.encoded)
        self.arrays.update(later.arrays)
        self.heap_bytes = later.heap_bytes


def map_rows(path: Path, column: Column, rows: int, *, mark_in_use: bool = False) -> Array:
    """Map the file's first `rows`. Raise ValueError if it is shorter.

    `mark_in_use` takes a shared lock, which on Linux lasts as long as the map. See `Scratch.retire`.
    """
    return FileMap(path, rows * column.row_bytes, mark_in_use=mark_in_use).rows(column)


def map_encoded(path: Path, column: Column, rows: int, heap_bytes: int) -> EncodedRows:
    heap = np.asarray(FileMap(heap_of(path), heap_bytes))
    return EncodedRows(column, map_rows(path, column.stored, rows), heap)


def map_columns(
    files: Path,
    header: Header,
    rows: int,
    heap_bytes: Mapping[str, int],
    earlier: StoredColumns | None = None,
) -> StoredColumns:
    """Map the first `rows` of every column in `files`, which is a generation's folder.

    Strings that `earlier` has are not read again.
    """
    mapped, earlier = StoredColumns(heap_bytes=heap_bytes), earlier or StoredColumns()
    for name, file in column_files(header).items():
        column = header.columns[name]
        if column.codec:
            mapped.encoded[name] = map_encoded(files / file, column, rows, heap_bytes[name])
        else:
            mapped.arrays[name] = map_rows(files / file, column, rows)
        if column.is_text:
            added = read_strings(heap_of(files / file), earlier.heap_bytes.get(name, 0), heap_bytes[name])
            mapped.texts[name] = earlier.texts.get(name, [""]) + added
    return mapped
