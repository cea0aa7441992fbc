"""Reads Minari's Arrow and Parquet storage, in which each episode is a folder of files with T + 1 rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as parquet

from replayserve.errors import BadFile

from ...model import Array
from .._containers.names import is_under, natural_order
from .._containers.rows import Rows
from .spaces import Spaces

_BATCH_BYTES = 1 << 20


def read_episodes(folder: Path, spaces: Spaces, step_keys: tuple[str, ...]) -> dict[str, dict[str, Rows]]:
    """Each episode's arrays, in the shapes that HDF5 storage has.

    Arrow pads the arrays under `step_keys` with one more row, which is dropped here.
    """
    episodes = {}
    for directory in folder.iterdir():
        if not (directory.is_dir() and directory.name.isdecimal()):
            continue
        where = f"episode {directory.name}"
        parts = sorted(directory.glob("part-*"), key=lambda path: natural_order(path.name))
        if not parts:
            raise BadFile(f"has no part-0.arrow or part-0.parquet for {where}")
        try:
            arrays = _EpisodeFiles(parts).arrays(spaces)
        except (pa.ArrowException, OSError) as error:
            raise BadFile(f"has a table for {where} that is cut off or damaged ({error})") from error
        per_step = {name: rows for name, rows in arrays.items() if is_under(name, *step_keys)}
        unpadded = {name: rows.between(0, max(0, rows.length - 1)) for name, rows in per_step.items()}
        episodes[where] = arrays | unpadded
    if not episodes:
        raise BadFile("has Minari's metadata.json, but neither main_data.hdf5 nor episode folders beside it")
    return episodes


@dataclass(frozen=True)
class _EpisodeFiles:
    parts: list[Path]

    def arrays(self, spaces: Spaces) -> dict[str, Rows]:
        summaries = [_schema_and_length(part) for part in self.parts]
        schema, length = summaries[0][0], sum(rows for _, rows in summaries)
        leaves = (leaf for top in schema for leaf in _leaves((top.name,), top))
        return {"/".join(path): self._rows(path, field, length, spaces) for path, field in leaves}

    def _rows(self, path: tuple[str, ...], field: pa.Field, length: int, spaces: Spaces) -> Rows:
        shape = spaces.shapes.get("/".join(path))
        values, stored = field.type, []
        while pa.types.is_fixed_size_list(values):
            stored.append(values.list_size)
            values = values.value_type
        if pa.types.is_string(values) or pa.types.is_large_string(values):
            shape, dtype = tuple(stored), h5py.string_dtype()
        elif not (pa.types.is_integer(values) or pa.types.is_floating(values) or pa.types.is_boolean(values)):
            shape, dtype = tuple(stored), np.dtype(object)  # These are JPEG files or ragged lists.
        else:
            dtype = pa.array([], values).to_numpy(zero_copy_only=False).dtype
            if b"shape" in (field.metadata or {}):  # Infos have no Gymnasium space to give their shape.
                shape = _info_shape(field.metadata[b"shape"], prod(stored))
            if shape is None or prod(shape) != prod(stored):
                shape = tuple(stored)
        row_shape = shape
        batch_rows = 64 if dtype.hasobject else max(1, _BATCH_BYTES // max(1, prod(shape) * dtype.itemsize))

        def blocks(start: int) -> Iterator[Array]:
            for part in self.parts:
                for column in _batches(part, path, batch_rows):
                    if start < len(column):
                        yield _to_numpy(column[start:], "/".join(path)).reshape(-1, *row_shape)
                    start = max(0, start - len(column))

        return Rows.sequential((length, *shape), dtype, blocks)


def _info_shape(noted: bytes, size: int) -> tuple[int, ...]:
    """Releases 0.5.0 and 0.5.1 note a byte for each axis, and later ones text such as "2,3".

    A byte can be a digit or a comma too, so the number of values in a row decides.
    """
    if prod(noted) == size:
        return tuple(noted)
    return tuple(int(length) for length in noted.split(b",") if length)


def _leaves(path: tuple[str, ...], field: pa.Field) -> Iterator[tuple[tuple[str, ...], pa.Field]]:
    if not pa.types.is_struct(field.type):
        yield path, field
        return
    for member in field.type:
        yield from _leaves((*path, member.name), member)


def _schema_and_length(part: Path) -> tuple[pa.Schema, int]:
    with pa.memory_map(str(part)) as source:
        if part.suffix == ".parquet":
            file = parquet.ParquetFile(source)
            return file.schema_arrow, file.metadata.num_rows
        file = pa.ipc.open_file(source)
        return file.schema, sum(file.get_batch(i).num_rows for i in range(file.num_record_batches))


def _batches(part: Path, path: tuple[str, ...], batch_rows: int) -> Iterator[pa.Array]:
    with pa.memory_map(str(part)) as source:
        if part.suffix == ".parquet":
            file = parquet.ParquetFile(source, buffer_size=_BATCH_BYTES, pre_buffer=False)
            batches = file.iter_batches(batch_rows, columns=[".".join(path)], use_threads=False)
        else:
            file = pa.ipc.open_file(source, options=pa.ipc.IpcReadOptions(use_threads=False))
            batches = (file.get_batch(i) for i in range(file.num_record_batches))
        for batch in batches:
            column = batch.column(path[0])
            column.validate(full=True)  # Arrow follows a mapped file's offsets without checking them.
            for name in path[1:]:
                column = column.field(name)
            for start in range(0, len(column), batch_rows):
                yield column[start : start + batch_rows]


def _to_numpy(column: pa.Array, name: str) -> Array:
    while not column.null_count and pa.types.is_fixed_size_list(column.type):
        column = column.flatten()
    if column.null_count and (pa.types.is_primitive(column.type) or pa.types.is_fixed_size_list(column.type)):
        raise BadFile(f"has missing values in {name!r}")
    return column.to_numpy(zero_copy_only=False)
