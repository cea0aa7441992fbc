"""A plan as a frame, which docs/http.md describes.

Back ends check no bounds, so decoding checks every number that they will index or size by.
"""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np

from .. import frame
from .._arrays.blocks import take_block
from .._arrays.columns import Column
from ..errors import Error
from .base import Gather
from .plans import Plan, Shape

_INT64, _FLOAT32, _FLOAT64 = map(np.dtype, (np.int64, np.float32, np.float64))
_KEPT_META = "tuples", "texts", "fields"


def row_dtype(total_rows: int) -> np.dtype[Any]:
    """The dtype in which row numbers travel."""
    return np.dtype(np.int32 if total_rows < 2**31 else np.int64)


def encode_plan(
    plan: Plan, total_rows: int, meta: Mapping[str, Any], carried: Mapping[str, frame.Array] = {}
) -> frame.Array:
    """The plan's uint8 frame. Rows and scalings that several fields share are sent once.

    `carried` are further arrays, whose names begin with "#".
    """
    arrays = {name: (array.shape, array.dtype, array) for name, array in carried.items()}
    names: dict[int, str] = {}

    def include(kind: str, array: frame.Array, shape: Shape, dtype: np.dtype[Any]) -> str:
        name = names.setdefault(id(array), f"#{kind}/{len(names)}")
        arrays[name] = shape, dtype, array
        return name

    gathers = {}
    for name, (shape, gather) in plan.gathers.items():
        rows = include("rows", gather.rows, (shape[0], len(gather.rows) // shape[0]), row_dtype(total_rows))
        entry: dict[str, Any] = {
            "column": gather.column,
            "rows": rows,
            "dtype": gather.dtype.str,
            "shape": shape,
        }
        if gather.scaling is not None:
            entry["scaling"] = include("scaling", gather.scaling, gather.scaling.shape, _FLOAT64)
        if gather.interleave > 1:
            entry["interleave"] = gather.interleave
        gathers[name] = entry
    arrays |= {name: (shape, values.dtype, values) for name, (shape, values) in plan.values.items()}
    layout = frame.Layout(
        {**meta, **plan.meta, "gathers": gathers},
        [(name, dtype, shape) for name, (shape, dtype, _) in arrays.items()],
    )
    block = take_block(layout.nbytes)
    data = layout.start(block)
    for (_, dtype, array), offset in zip(arrays.values(), layout.offsets, strict=True):
        np.ndarray(array.shape, dtype, data, offset)[...] = array
    return block


def decode_plan(received: frame.Frame, columns: Mapping[str, Column], total_rows: int) -> Plan:
    """Read a plan over these stored `columns`, or raise `Error` if a back end could not follow it safely.

    Its rows keep the dtype that they were sent in. torch takes that, and `GroupedPlan` widens it.
    """
    plan, meta, arrays = Plan(), received.meta, received.arrays
    checked_rows: dict[str, tuple[frame.Array, bool]] = {}
    try:
        counts = meta["n_batches"], meta["batch_size"], meta["total_items"]
        if not all(type(count) is int and count > 0 for count in counts):
            raise ValueError(f"n_batches, batch_size and total_items are {counts}")
        plan.meta = {"tuples": (), **{key: meta[key] for key in _KEPT_META if key in meta}}
        items = meta["n_batches"] * meta["batch_size"]
        for name, entry in meta["gathers"].items():
            if entry["rows"] not in checked_rows:
                checked_rows[entry["rows"]] = _checked_rows(arrays[entry["rows"]], items, total_rows)
            rows, may_pad = checked_rows[entry["rows"]]
            scaling = arrays[entry["scaling"]] if "scaling" in entry else None
            dtype, interleave = frame.DTYPES[entry["dtype"]], entry.get("interleave", 1)
            gather = Gather(entry["column"], rows, dtype, scaling, interleave, 0, may_pad)
            plan.gathers[name] = shape, _ = tuple(entry["shape"]), gather
            if not _fits(gather, shape, columns[gather.column], items):
                raise ValueError(f"{name} does not fit its column, {columns[gather.column]}: {entry!r:.200}")
        for name, values in arrays.items():
            if not name.startswith("#") and name not in plan.gathers:
                if len(values) != items:
                    raise ValueError(f"{name} has {len(values):,} rows for {items:,} items")
                plan.values[name] = values.shape, values
        if sorted(meta.get("fields", ())) not in ([], sorted(name for name, _ in plan.arrays)):
            raise ValueError("its `fields` are not its arrays")
        if not plan.nbytes:
            raise ValueError("it has no fields")
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        cause = str(error) if type(error) is ValueError else repr(error)
        raise Error(
            f"the server sent a plan that cannot be followed ({cause:.400}); gather='server' needs no plans"
        ) from None
    return plan


def _checked_rows(sent: frame.Array, items: int, total_rows: int) -> tuple[frame.Array, bool]:
    """The rows as a flat array, and whether any of them is -1."""
    if sent.dtype != row_dtype(total_rows) or sent.ndim != 2 or len(sent) != items:
        raise ValueError(f"its rows are {sent.dtype}{list(sent.shape)}, for {items:,} items")
    lowest, highest = sent.min(), sent.max()
    if lowest < -1 or highest >= total_rows:
        raise ValueError(
            f"row {lowest if lowest < -1 else highest} is out of range; the dataset has {total_rows:,} rows"
        )
    return sent.reshape(-1), bool(lowest < 0)


def _fits(gather: Gather, shape: Shape, column: Column, items: int) -> bool:
    if not all(type(size) is int and size > 0 for size in (*shape, gather.interleave)):
        return False
    if shape[0] != items or prod(shape) != len(gather.rows) * column.width:
        return False
    is_unchanged = gather.dtype == column.dtype
    if gather.interleave > 1:
        is_whole = len(gather.rows) // items % gather.interleave == 0
        return is_whole and is_unchanged and column.channels_last and gather.scaling is None
    if gather.scaling is not None:
        is_float = gather.dtype == _FLOAT32 or (is_unchanged and gather.dtype == _FLOAT64)
        return is_float and (gather.scaling.dtype, gather.scaling.shape) == (_FLOAT64, (4, column.width))
    is_narrowed = (column.dtype, gather.dtype) == (_FLOAT64, _FLOAT32)
    return is_unchanged or is_narrowed or (gather.dtype == _INT64 and column.dtype.kind in "biu")
