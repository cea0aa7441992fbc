"""The back end that gathers from shards: it calls them all at once, and merges their answers in order."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from replayserve._gather.base import Backend, Gather
from replayserve._gather.decoding import with_decoding
from replayserve._gather.numba_backend import NumbaBackend
from replayserve._gather.numba_kernels import scatter_rows

from ..model import Array
from ..store.mapping import StoredColumns
from .routing import route
from .shard import Shard

_ALIGNMENT = 64


@dataclass(slots=True)
class _Share:
    """The part of a request that one partition answers."""

    gathers: list[Gather] = field(default_factory=list)
    # For each gather: its offset in the reply, which groups it fills there, and the bytes of a group.
    targets: list[tuple[int, Array, int]] = field(default_factory=list)
    nbytes: int = 0

    def merge(self, answer: Array, data: Array) -> None:
        for gather, (offset, places, group_bytes) in zip(self.gathers, self.targets, strict=True):
            scatter_rows(answer[gather.offset :], group_bytes, places, data[offset:])


class RayBackend:
    device = "ray"
    is_local = False

    def __init__(self, shards: Sequence[Shard]):
        self.shards = shards
        self._columns = shards[0].partition.columns
        # The last entry starts an extra partition for appended rows, which has no shard. See `follow`.
        self._first_rows = np.array([0, *(shard.partition.rows.stop for shard in shards)], np.int64)
        self._appended: Backend = NumbaBackend({})

    def follow(self, columns: StoredColumns) -> None:
        """Read appended rows straight from the store, since repartitioning would reload every shard."""
        first = self._first_rows[-1]
        arrays = NumbaBackend({name: rows[first:] for name, rows in columns.arrays.copy().items()})
        encoded = {name: rows.between(first) for name, rows in columns.encoded.copy().items()}
        self._appended = with_decoding(arrays, encoded)

    def describe(self) -> dict[str, Any]:
        return {"device": self.device, "shards": [shard.describe() for shard in self.shards]}

    def gather(self, gathers: Sequence[Gather], data: Array) -> None:
        *shares, appended = self._share_out(gathers)
        needed = [(shard, share) for shard, share in zip(self.shards, shares, strict=True) if share.gathers]
        for shard, _ in needed:
            shard.check_up()
        calls = [shard.ask(share.gathers, share.nbytes) for shard, share in needed]
        if appended.gathers:
            answer = np.empty(appended.nbytes, np.uint8)
            self._appended.gather(appended.gathers, answer)
            appended.merge(answer, data)
        for (shard, share), call in zip(needed, calls, strict=True):
            share.merge(shard.answer(call), data)

    def _share_out(self, gathers: Sequence[Gather]) -> list[_Share]:
        shares = [_Share() for _ in self._first_rows]
        # Columns often have the same array of rows, which is then sorted once and sent once.
        routed: dict[tuple[int, int], list[tuple[Array, Array]]] = {}
        for gather in gathers:
            column, dtype, group = gather.column, gather.dtype, gather.interleave
            key = id(gather.rows), group
            if key not in routed:
                routed[key] = route(gather.rows, group, self._first_rows)
            group_bytes = group * self._columns[column].width * dtype.itemsize
            for share, (places, rows) in zip(shares, routed[key], strict=True):
                if len(places):
                    share.gathers.append(Gather(column, rows, dtype, gather.scaling, group, share.nbytes))
                    share.targets.append((gather.offset, places, group_bytes))
                    share.nbytes += -(-len(places) * group_bytes // _ALIGNMENT) * _ALIGNMENT
        return shares
