"""Gathers with torch, from columns that are resident on a device.

A gather makes one transfer in, of row numbers and scalings. In a server it also makes one out, of the
finished bytes. Both go through pinned memory.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch

from .._arrays.columns import Column
from ..frame import Array
from .base import ALIGNMENT, DeviceFull, Gather
from .plans import Plan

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
        self._columns: dict[str, Column] = {}
        self._words: dict[str, torch.Tensor] = {}
        self._resident_rows: dict[str, int] = {}
        for name, column in columns.items():
            self._declare(name, column)

    def extend(self, columns: Mapping[str, Array]) -> None:
        """Take in appended rows, or further columns."""
        total = min(map(len, columns.values()))
        for name in columns.keys() - self._columns.keys():
            self._declare(name, Column.of(columns[name]))
        self.reserve(columns, total)
        for name, rows in columns.items():
            words, size = self._words[name], max(1, _UPLOAD_BYTES // self._columns[name].row_bytes)
            for start in range(self._resident_rows[name], total, size):
                piece = rows[start : min(start + size, total)]
                words[start : start + len(piece)] = self._as_words(name, piece)
            self._resident_rows[name] = total

    def drop(self, columns: Iterable[str]) -> None:
        """Free the rows of these columns."""
        for name in self._columns.keys() & columns:
            self._declare(name, self._columns[name])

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
            out, values = (
                result[gather.offset - start :][: self._nbytes(gather)],
                self._take(gather, uploaded),
            )
            out.view(values.dtype).view(values.shape).copy_(values)
        staged = torch.empty(stop - start, dtype=torch.uint8, pin_memory=self._pinned)
        staged.copy_(result)
        data[start:stop] = staged.numpy()

    def tensors(self, plan: Plan) -> dict[str, torch.Tensor]:
        """Carry out a plan on the device's current stream, and leave its arrays there. Nothing waits."""
        gathers = [gather for _, gather in plan.gathers.values()]
        uploaded, tensors = self._upload(gathers, [values for _, values in plan.values.values()]), {}
        for name, (shape, gather) in plan.gathers.items():
            values = self._take(gather, uploaded).reshape(-1)
            tensors[name] = values.view(_torch_dtype(gather.dtype)).view(shape)
        return tensors | {
            name: uploaded[id(values)].view(shape) for name, (shape, values) in plan.values.items()
        }

    def _declare(self, name: str, column: Column) -> None:
        size = next(size for size in _WORDS if column.row_bytes % size == 0)
        self._words[name] = torch.zeros(0, column.row_bytes // size, dtype=_WORDS[size], device=self.device)
        self._columns[name], self._resident_rows[name] = column, 0

    def _nbytes(self, gather: Gather) -> int:
        return len(gather.rows) * self._columns[gather.column].width * gather.dtype.itemsize

    def _upload(self, gathers: Sequence[Gather], values: Sequence[Array] = ()) -> dict[int, torch.Tensor]:
        """Upload the distinct rows and scalings, and the `values`, each flat and keyed by its `id`."""
        needed = [part for gather in gathers for part in (gather.rows, gather.scaling) if part is not None]
        parts = {id(part): part for part in (*needed, *values)}
        starts = [0, *accumulate(part.nbytes + -part.nbytes % ALIGNMENT for part in parts.values())]
        # torch reuses pinned memory only once its copy has run, so this need not wait for that.
        staged = torch.empty(starts[-1], dtype=torch.uint8, device="cpu", pin_memory=self._pinned)
        for part, start in zip(parts.values(), starts, strict=False):
            np.ndarray(part.shape, part.dtype, staged.numpy(), start)[...] = part
        whole = staged.to(self.device, non_blocking=True)
        return {
            key: whole[start : start + part.nbytes].view(_torch_dtype(part.dtype))
            for (key, part), start in zip(parts.items(), starts, strict=False)
        }

    def _take(self, gather: Gather, uploaded: dict[int, torch.Tensor]) -> torch.Tensor:
        """A tensor whose elements, in order, have the gather's bytes. It need not be contiguous."""
        column, words = self._columns[gather.column], self._words[gather.column]
        rows = uploaded[id(gather.rows)]
        missing = (rows < 0)[:, None] if gather.may_pad and gather.rows.min() < 0 else None
        values = words.index_select(0, rows if missing is None else rows.clamp(min=0))
        if gather.scaling is not None or gather.dtype != column.dtype:
            values = values.view(_torch_dtype(column.dtype))
            if gather.scaling is not None:
                shift, scale, low, high = uploaded[id(gather.scaling)].view(4, -1)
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
        return values

    def _as_words(self, name: str, rows: Array) -> torch.Tensor:
        # Copied, because torch will not wrap a read-only map.
        raw = np.array(rows, order="C").reshape(len(rows), -1).view(np.uint8)
        return torch.from_numpy(raw).view(self._words[name].dtype)
