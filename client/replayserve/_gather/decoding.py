"""Gathering from encoded columns, which happens on the host whatever back end has the other columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._arrays.blocks import take_block
from ..frame import Array
from .base import Backend, Gather
from .encoded import EncodedRows, decode_rows
from .numpy_backend import NumpyBackend


def with_decoding(backend: Backend, encoded: Mapping[str, EncodedRows]) -> Backend:
    """`backend`, which holds the other columns, together with these. `encoded` may change in place."""
    return DecodingBackend(backend, encoded) if encoded else backend


class DecodingBackend:
    is_local = False  # decoding takes too long for an event loop

    def __init__(self, others: Backend, encoded: Mapping[str, EncodedRows]):
        self._others, self._encoded = others, encoded
        self.device = others.device

    def describe(self) -> dict[str, Any]:
        return self._others.describe()

    def gather(self, gathers: Sequence[Gather], data: Array) -> None:
        # The others go first, since a GPU's back end also writes the bytes between its parts.
        self._others.gather([gather for gather in gathers if gather.column not in self._encoded], data)
        sources, jobs, unfinished = dict(self._encoded), [], []
        for gather in gathers:
            if (source := sources.get(gather.column)) is None:
                continue
            column, rows = source.column, gather.rows
            if gather.interleave == 1 and gather.scaling is None and gather.dtype == column.dtype:
                out = np.ndarray((len(rows), *column.shape), column.dtype, data, gather.offset)
            else:
                out = take_block(len(rows) * column.row_bytes).view(column.dtype).reshape(-1, *column.shape)
                unfinished.append((gather.at(np.where(rows < 0, -1, np.arange(len(rows)))), out))
            jobs.append((gather.column, source, rows, out))
        decode_rows(jobs)
        for gather, decoded in unfinished:
            NumpyBackend({gather.column: decoded}).gather([gather], data)
