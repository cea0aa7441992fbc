"""Reads the columns of a Parquet file in bounded memory. Import this late, as pyarrow is slow to load."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from replayserve.errors import BadFile

from ...model import Array, Column
from .input import Input
from .rows import Rows
from .table import Table
from .table_reading import Batch, read_table

_BLOCK_BYTES = 1 << 20
_BATCH_BYTES = 8 << 20
_BATCH_ROWS = 1 << 16


class ParquetFile:
    """It holds no open file. `label` names it among a dataset's files, and is empty if it is the only one.

    Attributes:
        length: The number of rows.
        types: Each column's Arrow type.
    """

    def __init__(self, path: Path, label: str):
        self._path, self.label = path, label
        with self._opened() as file:
            self.length: int = file.metadata.num_rows
            self.types = {field.name: field.type for field in file.schema_arrow}

    def load(self, names: list[str]) -> dict[str, list[Any]]:
        """Whole columns, as Python values."""
        self.require(names)
        with self._opened() as file:
            return file.read(names, use_threads=False).to_pydict()

    def require(self, names: list[str]) -> None:
        for name in names:
            if name not in self.types:
                raise BadFile(f"has the file {self.label!r}, which lacks the column {name!r:.100}")

    def rows(self, name: str, column: Column, convert: Callable[[Any], Array], row_bytes: int) -> Rows:
        """A column, of which `convert` turns an Arrow array into rows. A row takes about `row_bytes`."""
        self.require([name])

        def blocks(start: int) -> Iterator[Array]:
            with self._opened(f"the column {name!r:.100} of ") as file:
                size, reached = max(1, _BLOCK_BYTES // row_bytes), 0
                for batch in file.iter_batches(size, columns=[name], use_threads=False):
                    skipped, reached = max(0, start - reached), reached + batch.num_rows
                    if skipped < batch.num_rows:
                        yield convert(batch.column(name).slice(skipped))

        return Rows.sequential((self.length, *column.shape), column.dtype, blocks)

    def numbers(self, name: str, stated: tuple[int, ...]) -> Rows | None:
        """A column of numbers or of nested lists of them, or None if it holds something else.

        Rows have the `stated` shape if that fits the first cell, and otherwise that cell's.
        """
        self.require([name])
        leaf = self.types[name]
        while hasattr(leaf, "value_type") or hasattr(leaf, "storage_type"):
            leaf = getattr(leaf, "storage_type", None) or leaf.value_type
        if not (pa.types.is_integer(leaf) or pa.types.is_floating(leaf) or pa.types.is_boolean(leaf)):
            return None
        shape = stated if leaf == self.types[name] and prod(stated) == 1 else self._first_shape(name)
        shape = stated if prod(shape) == prod(stated) else shape
        column = Column(pa.array([], leaf).to_numpy(zero_copy_only=False).dtype, shape)

        def convert(cells: Any) -> Array:
            values = getattr(cells, "storage", cells)
            while hasattr(values.type, "value_type"):
                if len(values.value_lengths().unique()) > 1:
                    raise ValueError("its cells differ in length")
                values = values.flatten()
            if len(values) != len(cells) * prod(shape):
                raise ValueError(f"its cells do not all have the shape {list(shape)}")
            if values.null_count and column.dtype.kind != "f":  # among floats, a null becomes NaN
                raise ValueError("it has empty cells")
            return values.to_numpy(zero_copy_only=False).reshape(len(cells), *shape)

        return self.rows(name, column, convert, max(8, column.row_bytes))

    def batches(self, start: int = 0) -> Iterator[Batch]:
        """All the columns, a few rows at a time. The rows are numbered from `start`."""
        with self._opened() as file:
            groups = list(map(file.metadata.row_group, range(file.metadata.num_row_groups)))
            # Neither measure would do alone: equal values take next to no bytes, and a string is one value.
            values = sum(group.column(i).num_values for group in groups for i in range(group.num_columns))
            nbytes = max(1, 8 * values, sum(group.total_byte_size for group in groups))
            size = max(1, _BATCH_BYTES * self.length // nbytes)
            for batch in file.iter_batches(min(size, _BATCH_ROWS), use_threads=False):
                columns = dict(zip(batch.schema.names, batch.columns, strict=True))
                yield Batch(columns, start + np.arange(batch.num_rows))
                start += batch.num_rows

    def _first_shape(self, name: str) -> tuple[int, ...]:
        with self._opened(f"the column {name!r:.100} of ") as file:
            first = next(file.iter_batches(1, columns=[name], use_threads=False), None)
            return np.shape(first.column(name)[0].as_py()) if first else ()

    @contextmanager
    def _opened(self, part: str = "") -> Iterator[Any]:
        try:
            with pq.ParquetFile(self._path, buffer_size=_BLOCK_BYTES, pre_buffer=False) as file:
                yield file
        except (BadFile, MemoryError, PermissionError):
            raise
        except (pa.ArrowException, OSError, ValueError) as error:
            place = f"in {part}the file {self.label!r}" if self.label else "or cut off"
            raise BadFile(f"is damaged {place}: {error!s:.300}") from error


def parquet_table(file: Input, paths: Sequence[Path], is_parsed: Callable[[str], bool]) -> Table:
    """The rows of these files, end to end. `is_parsed` is that of `read_table`."""

    def batches() -> Iterator[Batch]:
        start = 0
        for path in paths:
            part = ParquetFile(path, "" if path == file.path else path.name)
            yield from part.batches(start)
            start += part.length

    return read_table(file, batches, is_parsed)
