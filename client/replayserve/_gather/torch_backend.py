"""Gathers with torch, from columns that are resident on a device.

A request makes one transfer in, of row numbers and scalings, and one out, of the finished bytes. Both
go through pinned memory.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from .._arrays.columns import Column
from ..frame import Array
from .base import DeviceFull, Gather

# Rows are moved as the widest integers that divide them.
_WORDS = {8: torch.int64, 4: torch.int32, 2: torch.int16, 1: torch.uint8}
# Room to spare when a column has to move, so that appends cost what they add.
_GROWTH = 1.25
_UPLOAD_BYTES = 16 << 20  # rows go to the device in pieces, since each piece is copied on the host first


def _torch_dtype(dtype: np.dtype[Any]) -> torch.dtype:
    return getattr(torch, dtype.name)


class TorchBackend:
    is_local = True

    def __init__(self, columns: Mapping[str, Column], device: str):
        self.device = device
        self._pinned = device != "cpu"
        self._columns = dict(columns)
        self._resident_rows = 0
        self._words = {}
        for name, column in columns.items():
            size = next(size for size in _WORDS if column.row_bytes % size == 0)
            self._words[name] = torch.zeros(0, column.row_bytes // size, dtype=_WORDS[size], device=device)

    def extend(self, columns: Mapping[str, Array]) -> None:
        total = min(map(len, columns.values()))
        self.reserve(columns, total)
        for name, rows in columns.items():
            words, size = self._words[name], max(1, _UPLOAD_BYTES // self._columns[name].row_bytes)
            for start in range(self._resident_rows, total, size):
                piece = rows[start : min(start + size, total)]
                words[start : start + len(piece)] = self._as_words(name, piece)
        self._resident_rows = total

    def reserve(self, columns: Iterable[str], rows: int) -> None:
        for name in columns:
            old = self._words[name]
            if rows > len(old):
                try:
                    grown = old.new_zeros(max(rows, int(len(old) * _GROWTH)), old.shape[1])
                except torch.cuda.OutOfMemoryError as error:
                    raise DeviceFull(str(error)) from None
                grown[: len(old)] = old
                self._words[name] = grown

    def write(self, column: str, rows: Array, values: Array) -> None:
        if len(rows):
            words = self._words[column]
            words[torch.tensor(rows, device=self.device)] = self._as_words(column, values).to(self.device)

    def describe(self) -> dict[str, Any]:
        return {"device": self.device}

    def gather(self, gathers: Sequence[Gather], data: Array) -> None:
        gathers = [gather for gather in gathers if len(gather.rows)]
        if not gathers:
            return
        start = gathers[0].offset
        stop = gathers[-1].offset + self._nbytes(gathers[-1])
        result = torch.zeros(stop - start, dtype=torch.uint8, device=self.device)
        uploaded = self._upload(gathers)
        for gather in gathers:
            out = result[gather.offset - start :][: self._nbytes(gather)]
            self._fill(gather, uploaded, out)
        staged = torch.empty(stop - start, dtype=torch.uint8, pin_memory=self._pinned)
        staged.copy_(result)
        data[start:stop] = staged.numpy()

    def _nbytes(self, gather: Gather) -> int:
        return len(gather.rows) * self._columns[gather.column].width * gather.dtype.itemsize

    def _upload(self, gathers: Sequence[Gather]) -> dict[int, torch.Tensor]:
        """Upload each distinct row array and scaling as flat int64, keyed by the `id` of the original."""
        parts = {id(part): part for g in gathers for part in (g.rows, g.scaling) if part is not None}
        sizes = [part.size for part in parts.values()]
        staged = torch.empty(sum(sizes), dtype=torch.int64, pin_memory=self._pinned)
        np.concatenate([part.reshape(-1).view(np.int64) for part in parts.values()], out=staged.numpy())
        return dict(zip(parts, staged.to(self.device, non_blocking=True).split(sizes), strict=True))

    def _fill(self, gather: Gather, uploaded: dict[int, torch.Tensor], out: torch.Tensor) -> None:
        column, words = self._columns[gather.column], self._words[gather.column]
        rows = uploaded[id(gather.rows)]
        missing = (rows < 0)[:, None] if gather.rows.min() < 0 else None
        values = words.index_select(0, rows if missing is None else rows.clamp(min=0))
        if gather.scaling is not None or gather.dtype != column.dtype:
            values = values.view(_torch_dtype(column.dtype))
            if gather.scaling is not None:
                shift, scale, low, high = uploaded[id(gather.scaling)].view(torch.float64).view(4, -1)
                values = (values.double() + shift) * scale
                values = torch.where(values < low, low, torch.where(values > high, high, values))
            values = values.to(_torch_dtype(gather.dtype))
            if gather.dtype.kind == "f":
                values.masked_fill_(values.isnan(), float("nan"))
        if missing is not None:
            values.masked_fill_(missing, 0)
        if gather.interleave > 1:
            channels = column.shape[-1]
            frames = values.view(torch.uint8).view(-1, gather.interleave, column.width // channels, channels)
            values = frames.transpose(1, 2)
        out.view(values.dtype).view(values.shape).copy_(values)

    def _as_words(self, name: str, rows: Array) -> torch.Tensor:
        # Copied, because torch will not wrap a read-only map.
        raw = np.array(rows, order="C").reshape(len(rows), -1).view(np.uint8)
        return torch.from_numpy(raw).view(self._words[name].dtype)
