"""A generation's files as read-only arrays."""

from pathlib import Path

from replayserve._storage.mapping import FileMap

from ..model import Array, Column, Header
from .manifest import column_files


def map_rows(path: Path, column: Column, rows: int, *, mark_in_use: bool = False) -> Array:
    """Map the file's first `rows`. Raise ValueError if it is shorter.

    `mark_in_use` takes a shared lock, which on Linux lasts as long as the map. See `Scratch.retire`.
    """
    return FileMap(path, rows * column.row_bytes, mark_in_use=mark_in_use).rows(column)


def map_columns(files: Path, header: Header, rows: int) -> dict[str, Array]:
    """Map the first `rows` of every column in `files`, which is a generation's folder."""
    file_names = column_files(header)
    return {name: map_rows(files / file, header.columns[name], rows) for name, file in file_names.items()}
