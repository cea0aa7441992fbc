"""Appends pieces to a generation's columns, and keeps the totals and the fingerprint that go with them."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from replayserve._gather.encoded import HeapWriter

from ..model import END_FIELDS, EPISODE, Array, Column, Header, Piece, Warnings, transition_counts
from ..stopping import check_wanted
from .disk import sync_path
from .hashes import extend_fingerprint
from .manifest import Commit, column_files, first_timesteps_of, heap_of
from .mapping import StoredColumns, map_columns
from .texts import TextWriter

# Episodes are hashed once this much has been written, while the system still has their rows in memory.
# Hashing maps them, which counts as the memory of the process.
HASHED_BYTES = 128 << 20

NEGATIVE_ACTIONS = "negative_actions"
_NEGATIVE_MESSAGE = (
    "Some discrete actions are negative, but action_size counts from 0 and trainers take actions as indices. "
    "Subtract the lowest action before training, or set the option discrete_action=false. "
    "The numbers are steps of all the episodes laid end to end, from 0."
)


class RowsWriter:
    """It holds no open file, since there may be thousands of columns.

    Attributes:
        largest_action: The largest that was written, if actions are discrete.
        warnings: About what was written, with steps that count from its start.
    """

    def __init__(
        self, files: Path, header: Header, before: Commit, first_timesteps: Mapping[int, int] | None = None
    ):
        """The keys of `first_timesteps` number the new episodes, from 0."""
        pairs = [[before.episodes + number, first] for number, first in (first_timesteps or {}).items()]
        self._files, self._header, self._totals = files, header, replace(before, first_timesteps=pairs)
        self.warnings = Warnings()
        self._paths = {name: files / file for name, file in column_files(header).items()}
        self._heaps: dict[str, TextWriter | HeapWriter] = {}
        for name, column in header.columns.items():
            if column.is_text:
                self._heaps[name] = TextWriter(heap_of(self._paths[name]), before.heap_bytes.get(name, 0))
            elif column.codec:
                self._heaps[name] = HeapWriter(before.heap_bytes.get(name, 0))
        self._mapped = StoredColumns()
        self._hashed: list[Array] = [np.zeros(0, EPISODE)]
        self._unhashed: list[Array] = []
        self._unhashed_bytes = self._open_steps = self._steps = self.largest_action = 0

    def write(self, piece: Piece) -> None:
        steps, stops = len(piece.columns["rewards"]), piece.ends["stop"]
        is_step = np.ones(steps + len(stops), bool)
        is_step[stops + np.arange(len(stops))] = False
        for name, column in self._header.columns.items():
            rows = _with_final_rows(column, piece.columns[name], piece.finals.get(name), is_step)
            if name in self._heaps:
                rows, added = self._heaps[name].add(rows)
                self._append(heap_of(self._paths[name]), memoryview(added))
            self._append(self._paths[name], rows.view(np.uint8).data)
        if self._header.discrete_action:
            self._inspect_discrete(piece.columns["actions"])
        self._steps += steps
        if len(stops):
            self._unhashed.append(_records(piece, self._open_steps))
        self._open_steps = steps - int(stops[-1]) if len(stops) else self._open_steps + steps
        if self._unhashed_bytes >= HASHED_BYTES:
            self._hash()

    def finish(self) -> tuple[Array, Commit]:
        """Sync the rows. Return the new episodes' records, and a commit with the totals after them."""
        assert self._open_steps == 0, "the last piece ends an episode"
        self._hash()
        records = np.concatenate(self._hashed)
        heaps = [heap_of(self._paths[name]) for name in self._heaps]
        for path in [*self._paths.values(), *heaps] if len(records) else ():
            check_wanted()
            sync_path(path)
        return records, self._totals

    def _inspect_discrete(self, actions: Array) -> None:
        self.largest_action = max(self.largest_action, int(actions.max(initial=0)))
        if self._header.columns["actions"].width == 1 and len(negative := np.flatnonzero(actions < 0)):
            self.warnings.add(NEGATIVE_ACTIONS, _NEGATIVE_MESSAGE, self._steps + negative, len(negative))

    def _append(self, path: Path, content: memoryview) -> None:
        with path.open("ab") as output:
            self._unhashed_bytes += output.write(content)

    def _hash(self) -> None:
        if not self._unhashed:
            return
        before, records = self._totals, np.concatenate(self._unhashed)
        totals = replace(
            before,
            episodes=before.episodes + len(records),
            steps=before.steps + int(records["length"].sum()),
            transitions=before.transitions + int(transition_counts(records).sum()),
            heap_bytes={name: heap.nbytes for name, heap in self._heaps.items()},
        )
        self._mapped = map_columns(self._files, self._header, totals.rows, totals.heap_bytes, self._mapped)
        fingerprint = extend_fingerprint(before, records, self._mapped, first_timesteps_of(totals))
        self._totals = replace(totals, fingerprint=fingerprint)
        self._hashed.append(records)
        self._unhashed, self._unhashed_bytes = [], 0


def _with_final_rows(column: Column, steps: Array, finals: Array | None, is_step: Array) -> Array:
    if not column.is_array:
        rows = np.zeros(len(is_step), object)
        rows[is_step] = steps
        if finals is not None:
            rows[~is_step] = finals
        return rows
    # Treating each row as one opaque item turns a masked assignment into a few long copies.
    row = np.dtype((np.void, column.row_bytes))
    rows = np.zeros(len(is_step), row)
    rows[is_step] = np.ascontiguousarray(steps, column.dtype).reshape(-1).view(row)
    if finals is not None:
        rows[~is_step] = np.ascontiguousarray(finals, column.dtype).reshape(-1).view(row)
    return rows


def _records(piece: Piece, open_steps: int) -> Array:
    records = np.zeros(len(piece.ends), EPISODE)
    records["length"] = np.diff(piece.ends["stop"], prepend=-open_steps)
    records["terminated"] = piece.columns["terminals"][piece.ends["stop"] - 1]
    records[END_FIELDS] = piece.ends[END_FIELDS]
    return records
