"""A reply whose encoded rows are not yet decoded. It is a plan that carries its own heap.

All other fields are among its values. Its row numbers refer to `#ranges`, which are ranges of `#heap`.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._arrays.columns import BYTE_RANGE, Column, parse_columns
from ..errors import Error
from ..frame import Array, Frame
from .base import Backend
from .decoding import DecodingBackend
from .encoded import EncodedRows
from .numpy_backend import NumpyBackend
from .plan_frames import decode_plan, encode_plan
from .plans import Plan


def encode_undecoded(plan: Plan, sources: Mapping[str, EncodedRows], meta: Mapping[str, Any]) -> Array | None:
    """The frame of a plan that gathers only from `sources`, or None if its rows are smaller once decoded.

    That happens to video with few key frames.
    """
    renumbered, nbytes = Plan({}, plan.values, plan.meta), 0
    ranges: list[Array] = []
    runs: list[Array] = []
    for column in dict.fromkeys(gather.column for _, gather in plan.gathers.values()):
        fields = {name: entry for name, entry in plan.gathers.items() if entry[1].column == column}
        distinct = np.unique(np.concatenate([gather.rows for _, gather in fields.values()]))
        first = sum(map(len, ranges))
        for name, (shape, gather) in fields.items():
            rows = np.where(gather.rows < 0, -1, first + distinct.searchsorted(gather.rows))
            renumbered.gathers[name] = shape, gather.at(rows)
        own_ranges, own_runs = sources[column].excerpt(distinct, nbytes)
        ranges.append(own_ranges)
        runs += own_runs
        nbytes += sum(map(len, own_runs))
    if nbytes > sum(map(plan.nbytes_of, plan.gathers)):
        return None
    carried = {"#ranges": np.concatenate(ranges), "#heap": np.concatenate([np.empty(0, np.uint8), *runs])}
    columns = {gather.column: sources[gather.column].column.describe() for _, gather in plan.gathers.values()}
    return encode_plan(renumbered, len(carried["#ranges"]), {**meta, "encoded": columns}, carried)


def decode_undecoded(received: Frame) -> tuple[Plan, Backend]:
    """The plan in such a frame, and a back end that has its rows."""
    try:
        columns = parse_columns(received.meta["encoded"])
        ranges, heap = received.arrays["#ranges"], received.arrays["#heap"].view(np.uint8).reshape(-1)
        if Column.of(ranges) != BYTE_RANGE:
            raise ValueError(f"#ranges is {Column.of(ranges)}")
    except (ValueError, LookupError, TypeError, AttributeError, SyntaxError) as error:
        raise Error(f"the server sent encoded rows that cannot be read: {error!r:.200}") from None
    sources = {name: EncodedRows(column, ranges, heap) for name, column in columns.items()}
    return decode_plan(received, columns, len(ranges)), DecodingBackend(NumpyBackend({}), sources)
