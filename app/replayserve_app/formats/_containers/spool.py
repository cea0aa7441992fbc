"""Arrays that arrive block by block and may not fit in memory, kept in a scratch file."""

import os
import tempfile
from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...model import Array, Column
from .input import Input
from .rows import Rows


@dataclass
class _Blocks:
    """Block `i` has the rows from `starts[i]` up to `starts[i + 1]`, at the byte `offsets[i]`."""

    starts: list[int] = field(default_factory=lambda: [0])
    offsets: list[int] = field(default_factory=list)
    columns: list[Column] = field(default_factory=list)


class Spool:
    """Append within a `with` block, and read after it. The file goes with the import's scratch folder.

    It is neither mapped nor kept open, so that it costs no memory, and a folder of logs no descriptors.
    """

    def __init__(self, file: Input) -> None:
        descriptor, self._path = tempfile.mkstemp(dir=file.scratch)
        self._file, self._writer = file, os.fdopen(descriptor, "wb")
        self._arrays: defaultdict[str, _Blocks] = defaultdict(_Blocks)

    def __enter__(self) -> "Spool":
        return self

    def __exit__(self, *exception: object) -> None:
        self._writer.close()

    def append(self, name: str, block: Array) -> None:
        """The blocks of one array may differ in dtype, but not in the shape of a row."""
        blocks = self._arrays[name]
        blocks.starts.append(blocks.starts[-1] + len(block))
        blocks.offsets.append(self._writer.tell())
        column = Column.of(block)
        blocks.columns.append(blocks.columns[-1] if blocks.columns[-1:] == [column] else column)
        self._writer.write(block.tobytes())
        self._file.check_size(self._writer.tell() // 2)  # As float32, they take at least half as much.

    def rows(self, name: str, dtype: np.dtype[Any] | None = None) -> Rows:
        """By default the dtype is one that holds every block."""
        path, blocks = self._path, self._arrays[name]
        starts, shape = blocks.starts, blocks.columns[0].shape
        dtype = np.result_type(*{column.dtype for column in blocks.columns}) if dtype is None else dtype

        def read(start: int, stop: int) -> Array:
            out, row = np.empty((stop - start, *shape), dtype), start
            with open(path, "rb", buffering=0) as file:
                while row < stop:
                    i = bisect_right(starts, row) - 1
                    column, count = blocks.columns[i], min(stop, starts[i + 1]) - row
                    offset = blocks.offsets[i] + (row - starts[i]) * column.row_bytes
                    data = os.pread(file.fileno(), count * column.row_bytes, offset)
                    out[row - start :][:count] = np.frombuffer(data, column.dtype).reshape(count, *shape)
                    row += count
            return out

        return Rows((starts[-1], *shape), dtype, lambda: read)
