"""Carrying out a plan, straight into the bytes of a frame."""

from typing import Any

import numpy as np

from replayserve._arrays.blocks import take_block
from replayserve._gather.base import Backend
from replayserve.frame import Layout

from ..model import Array
from .plans import Plan


def render(plan: Plan, backend: Backend, meta: dict[str, Any]) -> Array:
    """The frame, as uint8. Gathered arrays come first, so that a GPU's part is one transfer."""
    parts: list[tuple[str, tuple[tuple[int, ...], Any]]] = [*plan.gathers.items(), *plan.values.items()]
    layout = Layout(meta | plan.meta, [(name, source.dtype, shape) for name, (shape, source) in parts])
    block = take_block(layout.nbytes)
    data = layout.start(block)
    offsets = iter(layout.offsets)
    gathers = [gather for _, gather in plan.gathers.values()]
    for gather in gathers:
        gather.offset = next(offsets)
    backend.gather(gathers, data)
    for _, values in plan.values.values():
        np.ndarray(values.shape, values.dtype, data, next(offsets))[...] = values
    return block
