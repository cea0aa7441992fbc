"""Making the plan of a request from its items and fields, and carrying it out in the server."""

from collections.abc import Container, Mapping, Sequence
from typing import Any

import msgpack
import numpy as np

from replayserve._arrays.blocks import take_block
from replayserve._gather.base import Backend, Gather
from replayserve._gather.encoded_frames import encode_undecoded
from replayserve._gather.plans import Plan
from replayserve.errors import TooLarge
from replayserve.frame import MAX_HEADER_BYTES, Layout

from ..model import Array, Header
from .fields import ArraySpec
from .items import Items
from .specs import BatchSpec
from .table import EpisodeTable

_MOST_TEXT_BYTES = MAX_HEADER_BYTES * 3 // 4


def make_plan(items: Items, spec: BatchSpec, *, share_frames: bool = False) -> Plan:
    plan, count = Plan(), len(items.picks.items)
    for array in spec.arrays:
        shape, planned = (count, *array.shape), array.planner(items, array)
        if array.column is None:
            plan.values[array.name] = shape, planned.astype(array.dtype, copy=False)
        elif array.column in items.table.texts:
            numbers, strings = items.table.text_at(array.column, planned)
            plan.values[array.name] = shape, numbers
            plan.meta.setdefault("texts", {})[array.name] = strings
        else:
            scaling = items.table.scalings.get(array.column)
            interleave = array.n_frames if array.channels_last else 1
            plan.gathers[array.name] = shape, Gather(array.column, planned, array.dtype, scaling, interleave)
    if "texts" in plan.meta:
        check_text_size(plan.meta["texts"])
    if spec.tuples:
        plan.meta["tuples"] = spec.tuples
    if share_frames:
        _share_frames(plan, items.table.header, spec)
    return plan


def check_text_size(texts: Mapping[str, Sequence[str]]) -> None:
    """Refuse strings that a frame's header has no room for."""
    if (nbytes := len(msgpack.packb(texts))) > _MOST_TEXT_BYTES:
        raise TooLarge(
            f"the reply's distinct strings would have {nbytes:,} bytes, of at most {_MOST_TEXT_BYTES:,}; "
            f"ask for fewer rows of {', '.join(texts):.200}"
        )


def render(plan: Plan, backend: Backend, meta: dict[str, Any]) -> Array:
    """Carry out the plan and return its uint8 frame."""
    layout = Layout(meta | plan.meta, [(name, source.dtype, shape) for name, (shape, source) in plan.arrays])
    block = take_block(layout.nbytes)
    data, offsets = layout.start(block), iter(layout.offsets)
    gathers = [gather for _, gather in plan.gathers.values()]
    for gather in gathers:
        gather.offset = next(offsets)
    backend.gather(gathers, data)
    for _, values in plan.values.values():
        np.ndarray(values.shape, values.dtype, data, next(offsets))[...] = values
    return block


def render_undecoded(
    plan: Plan, table: EpisodeTable, codecs: Container[str], meta: dict[str, Any]
) -> Array | None:
    """Like `render`, but leave rows in these codecs to the client. Return None if nothing is gained."""
    sources = {name: rows for name, rows in table.encoded.copy().items() if rows.column.codec in codecs}
    columns = {gather.column for _, gather in plan.gathers.values()}
    if not columns & sources.keys():
        return None
    return encode_undecoded(plan.resolved(columns - sources.keys(), table.backend), sources, meta)


def _share_frames(plan: Plan, header: Header, spec: BatchSpec) -> None:
    """Replace the stacks of each image column by its distinct frames, and each stack's numbers among them."""
    stacked: dict[str, list[ArraySpec]] = {}
    for array in spec.arrays:
        if array.column and array.n_frames > 1:
            stacked.setdefault(array.column, []).append(array)
    if stacked:
        plan.meta["fields"] = [name for name, _ in plan.arrays]  # their order, which sharing would change
    for column, arrays in stacked.items():
        stacks = [plan.gathers.pop(array.name) for array in arrays]
        rows = np.concatenate([gather.rows for _, gather in stacks])
        distinct, numbers = np.unique(rows, return_inverse=True)
        image, frames = header.columns[column], f"#frames/{column}"
        plan.gathers[frames] = (len(distinct), *image.shape), Gather(column, distinct, image.dtype)
        start = 0
        for array, (shape, gather) in zip(arrays, stacks, strict=True):
            stop = start + len(gather.rows)
            plan.values[array.name] = (*shape[:-3], array.n_frames), numbers[start:stop].astype(np.int32)
            plan.meta.setdefault("stacks", {})[array.name] = {
                "frames": frames,
                "channels_last": array.channels_last,
            }
            start = stop
