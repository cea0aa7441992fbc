"""Carrying out a large plan a few megabytes at a time."""

import numpy as np

from .._arrays.blocks import take_block
from ..frame import Array, Entry, Frame
from .base import ALIGNMENT, Backend, Gather
from .plans import Plan


class GroupedPlan:
    """A plan that is divided into equal groups, for a back end on the host.

    All that the groups have in common is worked out once, since a group of images is only a batch or two.

    Attributes:
        nbytes: The memory that one group needs.
    """

    def __init__(self, plan: Plan, groups: int):
        self._meta, self.nbytes = plan.meta, 0
        # Like gathers, such as those of observations and their successors, become the lanes of one. That is
        # kinder to the cache, and a helper thread may wait milliseconds for the GIL after each gather.
        alike: dict[object, list[str]] = {}
        for name, (_, each) in plan.gathers.items():
            key = each.column, each.dtype, id(each.scaling), each.interleave, len(each.rows)
            is_aligned = plan.nbytes_of(name) // groups % ALIGNMENT == 0
            alike.setdefault(key if is_aligned else name, []).append(name)
        offsets = {}
        for name in (*(name for names in alike.values() for name in names), *plan.values):
            offsets[name] = self.nbytes + -self.nbytes % ALIGNMENT
            self.nbytes = offsets[name] + plan.nbytes_of(name) // groups
        self._gathers = [
            _joined([plan.gathers[name][1] for name in names], offsets[names[0]], groups)
            for names in alike.values()
        ]
        self._values = [
            (name, values.reshape(groups, -1, *shape[1:])) for name, (shape, values) in plan.values.items()
        ]
        arrays = dict(plan.arrays)
        in_order = ((name, *arrays[name]) for name in plan.meta.get("fields") or arrays)
        self._entries: list[Entry] = [
            (name, (shape[0] // groups, *shape[1:]), source.dtype, offsets[name])
            for name, shape, source in in_order
        ]

    def gather(self, group: int, block: Array, backend: Backend) -> Frame:
        """The arrays of one group, in `block`, which is uint8[nbytes]."""
        backend.gather([each.at(each.rows[group]) for each in self._gathers], block)
        arrays = {
            name: np.ndarray(shape, dtype, block, offset) for name, shape, dtype, offset in self._entries
        }
        for name, values in self._values:
            arrays[name][...] = values[group]
        return Frame(self._meta, arrays, 0, self._entries)


def _joined(gathers: list[Gather], offset: int, groups: int) -> Gather:
    """Like gathers as the lanes of one, whose `rows` have a first axis for the groups."""
    lanes = [gather.rows.reshape(groups, -1) for gather in gathers]
    rows = take_block(8 * len(lanes) * lanes[0].size).view(np.int64).reshape(groups, -1)
    joined = gathers[0].at(np.concatenate(lanes, axis=1, out=rows))
    joined.offset, joined.may_pad, joined.lanes = offset, any(each.may_pad for each in gathers), len(lanes)
    return joined
