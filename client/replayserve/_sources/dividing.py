"""Dividing a plan into groups of batches, for the host or a torch device, and the sizes that suit each."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from .._arrays.blocks import take_block
from .._gather.base import Backend
from .._gather.grouping import GroupedPlan
from .._gather.plans import Plan
from .base import Group, MakeGroup, Opened
from .delivery import Delivery

if TYPE_CHECKING:
    from .._gather.torch_backend import TorchBackend

# Takes a plan, a number of equal groups, and the number of batches in each.
Divide = Callable[[Plan, int, int], list[MakeGroup]]


class Sizes(NamedTuple):
    """Plans and groups are sized apart, or images would pay for a request every two batches."""

    plan_bytes: int
    group_bytes: int
    lead: int  # see `Opened`


# For a trainer that waits for batches: few requests, and groups that stay in the processor's cache.
FOR_WAITING = Sizes(4 << 20, 2 << 20, lead=3)
# A helper may wait 5 ms for the GIL before and after each group, so a busy trainer gets large ones.
FOR_BUSY = Sizes(1 << 20, 8 << 20, lead=4)
# Groups on a device are made in the trainer's thread, on its own stream. On a GPU that only queues the work,
# and a launch costs as much as copying megabytes.
FOR_TORCH_CPU, FOR_GPU = Sizes(4 << 20, 4 << 20, lead=0), Sizes(4 << 20, 64 << 20, lead=0)

_SLACK = 16 << 10  # left for headers and gaps, so that a plan or a group fits a pooled block of its size
# What one plan may gather to. It bounds how long a trainer goes on after its dataset has been replaced.
_PLANNED_BYTES = 512 << 20
_REQUESTS_AHEAD = 2


def open_plan(plan: Plan, count: int, sent_bytes: int, sizes: Sizes, divide: Divide) -> Opened:
    """Divide a plan of `count` batches, whose rows and values came in `sent_bytes`."""
    nbytes = plan.nbytes
    size = min(count, max(1, (sizes.group_bytes - _SLACK) * count // nbytes))
    groups, rest = divmod(count, size)
    if rest:
        middle = plan.items // count * (count - rest)
        makers = divide(plan.part(0, middle), groups, size) + divide(plan.part(middle, plan.items), 1, rest)
    else:
        makers = divide(plan, groups, size)
    fitting = min((sizes.plan_bytes - _SLACK) * count // max(1, sent_bytes), _PLANNED_BYTES * count // nbytes)
    # Large batches are a group each, and only a few of them are held ahead.
    lead = sizes.lead if nbytes // count <= 2 * FOR_BUSY.group_bytes else min(sizes.lead, 2)
    return Opened(makers, max(1, fitting), _REQUESTS_AHEAD, lead)


def on_host(backend: Backend, delivery: Delivery, check: Callable[[], None]) -> Divide:
    """`check` is called after each gather, and raises if the rows that it read cannot be trusted."""

    def make_group(plan: GroupedPlan, group: int, size: int) -> Group:
        transfer = delivery.new_transfer()
        block = transfer.allocate(plan.nbytes) if transfer else take_block(plan.nbytes)
        try:
            gathered = plan.gather(group, block, backend)
        finally:  # lost rows may be why a frame could not be decoded
            check()
        return delivery.of_frame(gathered, size, transfer)

    def divide(plan: Plan, groups: int, size: int) -> list[MakeGroup]:
        grouped = GroupedPlan(plan, groups)
        return [partial(make_group, grouped, group, size) for group in range(groups)]

    return divide


def on_device(backend: "TorchBackend", delivery: Delivery, decode: Callable[[Plan], Plan]) -> Divide:
    """`decode` turns a plan's gathers from encoded columns into values, as they stay on the host."""

    def make_group(plan: Plan, start: int, stop: int, size: int) -> Group:
        part = decode(plan.part(start, stop))
        return delivery.of_tensors(backend.tensors(part), size, part)

    def divide(plan: Plan, groups: int, size: int) -> list[MakeGroup]:
        items = plan.items // groups
        return [
            partial(make_group, plan, start, start + items, size) for start in range(0, plan.items, items)
        ]

    return divide
