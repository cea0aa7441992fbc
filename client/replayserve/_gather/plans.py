"""Plans, which say what goes into a batch: rows for a back end to gather, and values that are ready."""

from collections.abc import Container
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import numpy as np

from .._arrays.blocks import take_block
from ..frame import Array
from .base import ALIGNMENT, Backend, Gather

Shape = tuple[int, ...]


@dataclass(slots=True)
class Plan:
    """Arrays by name, each with its shape. The first axis of every shape counts the items."""

    gathers: dict[str, tuple[Shape, Gather]] = field(default_factory=dict)
    values: dict[str, tuple[Shape, Array]] = field(default_factory=dict)
    meta: dict[str, Any] = field(default_factory=dict)

    @property
    def arrays(self) -> list[tuple[str, tuple[Shape, Gather | Array]]]:
        """Gathered arrays come first, so that a server's GPU can deliver all of them in one transfer."""
        return [*self.gathers.items(), *self.values.items()]

    @property
    def items(self) -> int:
        return next(shape[0] for _, (shape, _) in self.arrays)

    @property
    def nbytes(self) -> int:
        """The size of the arrays once they are gathered."""
        return sum(map(self.nbytes_of, (*self.gathers, *self.values)))

    def nbytes_of(self, name: str) -> int:
        shape, source = self.gathers.get(name) or self.values[name]
        return prod(shape) * source.dtype.itemsize

    def resolved(self, columns: Container[str], backend: Backend) -> "Plan":
        """The same plan, in which what comes from these columns has been gathered and is among the values."""
        plan = Plan({}, dict(self.values), {**self.meta, "fields": [name for name, _ in self.arrays]})
        offsets, nbytes = {}, 0
        for name, (shape, gather) in self.gathers.items():
            if gather.column in columns:
                offsets[name], nbytes = (
                    nbytes,
                    nbytes + self.nbytes_of(name) + -self.nbytes_of(name) % ALIGNMENT,
                )
            else:
                plan.gathers[name] = shape, gather
        block, gathers = take_block(nbytes), []
        for name, offset in offsets.items():
            shape, gather = self.gathers[name]
            gathers.append(replace(gather, rows=gather.rows.astype(np.int64, copy=False), offset=offset))
            plan.values[name] = shape, np.ndarray(shape, gather.dtype, block, offset)
        backend.gather(gathers, block)
        return plan

    def part(self, start: int, stop: int) -> "Plan":
        """The plan of items `start` to `stop`, without a copy. Fields that shared rows still do."""
        part, parts_of_rows = Plan(meta=self.meta), {}
        for name, (shape, each) in self.gathers.items():
            if id(each.rows) not in parts_of_rows:
                per_item = len(each.rows) // shape[0]
                parts_of_rows[id(each.rows)] = each.rows[start * per_item : stop * per_item]
            part.gathers[name] = (stop - start, *shape[1:]), each.at(parts_of_rows[id(each.rows)])
        for name, (shape, values) in self.values.items():
            part.values[name] = (stop - start, *shape[1:]), values.reshape(shape)[start:stop]
        return part
