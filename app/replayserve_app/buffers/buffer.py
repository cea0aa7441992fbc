"""One replay buffer in memory: adds, priority updates and resets. Only one caller may use it at a time."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import zstandard

from replayserve import frame
from replayserve.errors import AlreadyExists, InvalidRequest, TooLarge

from ..model import Array, Header, Recording, pieces_of
from ..sampling.options import ReturnRule
from ..sampling.recipe import Recipe
from ..sampling.table import EpisodeTable, ReturnsToGo
from .contents import Contents, RowAllocator, bytes_needed
from .doubts import Doubts, with_cases
from .options import AddOptions, BufferSettings
from .priorities import PriorityTree
from .reset_rows import NO_ENDS, AfterEnds, EndedStreams
from .steps import LABEL, Add, Steps, check_add

# The last add of this many writers is remembered, to answer its retry.
_KEPT_RECEIPTS = 4096

Receipt = tuple[str, int, bytes]  # a writer, the sequence number of its last add, and the reply to that


class Buffer:
    def __init__(
        self, settings: BufferSettings, allocator: RowAllocator, reserve: Callable[[int, bool], None]
    ):
        """`reserve` is `Reservations.resize` for this buffer."""
        self.settings = settings
        self.contents: Contents | None = None
        self.next_id = 0
        self.first_id = 0  # the id of the first step that was added after the last reset
        self.sampled = 0  # rows drawn since the last reset
        self.changes = 0  # counts adds and priority updates, so that a waiting draw can notice one
        self.warnings: dict[str, dict[str, Any]] = {}  # by code; replaced, and never changed in place
        self._ended, self._doubts = EndedStreams(), Doubts(bool(settings.autoreset))
        self._allocator, self._resize_reservation, self._reserved = allocator, reserve, 0
        self._receipts: dict[str, tuple[int, bytes]] = {}
        self._unapplied: Steps | None = None
        self._reset_key: str | None = None
        self._compressor = zstandard.ZstdCompressor(level=-5)
        self._reserve(self.nbytes)

    @property
    def nbytes(self) -> int:
        return self.contents.nbytes if self.contents else bytes_needed(self.settings, None)

    @property
    def size(self) -> int:
        return self.contents.rings.size if self.contents else 0

    def info(self) -> dict[str, Any]:
        contents = self.contents
        header = contents.table.header if contents else None
        return self.settings.model_dump() | {
            "size": self.size,
            "waiting": contents.waiting.size if contents and contents.waiting else 0,
            "total_added": self.next_id - self.first_id,
            "total_sampled": self.sampled,
            "columns": header.describe_columns() if header else {},
            "tuples": header.tuples if header else [],
            "discrete_action": header.discrete_action if header else None,
            "action_size": contents.action_size if contents else None,
            "action_parts": header.action_parts if header else {},
            "device": contents.table.backend.device if contents else None,
            "nbytes": self.nbytes,
            "warnings": list(self.warnings.values()),
        }

    def earlier_reply(self, options: AddOptions) -> bytes | None:
        """If this add is a retry, return the reply that its first try got."""
        if options.writer not in self._receipts or options.sequence is None:
            return None
        sequence, reply = self._receipts[options.writer]
        if options.sequence < sequence:
            raise AlreadyExists(
                f"this writer is at sequence {sequence}, so add {options.sequence} is not stored again"
            )
        return zstandard.decompress(reply) if options.sequence == sequence else None

    def check(self, arrays: Mapping[str, Array], tuples: list[str]) -> Add:
        header = self.contents.table.header if self.contents else None
        return check_add(arrays, tuples, self.settings.n_streams, header)

    def add(self, add: Add, options: AddOptions) -> bytes:
        """Store all of the steps or none, and return the reply's frame.

        Call `catch_up` before the buffer is used again. The reply need not wait for that call, because a
        durable buffer has the steps in its journal by now.
        """
        self._settle_reservation()  # so that this add is not refused for memory that draws have taken
        try:
            contents = self.contents or self._allocate(add.header)
            if add.priorities is not None:
                add.priorities = self._tree(contents).check(add.priorities)
            after_ends = self._ended.examine(add) if options.reset_rows else NO_ENDS
            kept, ids = self._without_reset_rows(add, after_ends)
            steps, jumps = self._prepare(contents, kept) if kept else (None, ids[:0])

            state: dict[str, Any] = {} if self.contents else {"header": add.header.to_json()}
            largest_action = contents.largest_action_with(steps) if steps else contents.largest_action
            if largest_action > contents.largest_action:  # its step may be evicted before the next start
                state["largest_action"] = largest_action
            if after_ends.changes and self.settings.autoreset:
                state |= self._ended.as_state(after_ends.changes)
            cases = self._doubts.cases(add, ids, jumps, after_ends)
            if options.warnings:
                cases |= {code: (each.count, each.rows) for code, each in options.warnings.items()}
            warnings = with_cases(self.warnings, cases) if cases else self.warnings
            if len(warnings) > len(self.warnings):  # later counts are saved with the other progress
                state["warnings"] = warnings

            reply = _reply(steps, ids, [warnings[code] for code in cases])
            self._record(steps, options, reply, state)
        except BaseException:
            self._settle_reservation()
            raise
        self.contents, self._unapplied, contents.largest_action = contents, steps, largest_action
        self.warnings = warnings
        self._ended.update(after_ends.changes)
        self.next_id += len(steps.records) if steps else 0
        self.changes += 1
        return reply

    def catch_up(self) -> None:
        """Put the last add's steps into the rings."""
        steps, self._unapplied = self._unapplied, None
        if steps and self.contents:
            self.contents.apply(steps)
            # Free the memory of ended episodes and of evicted strings for other buffers at once.
            if self.contents.waiting or steps.texts:
                self._settle_reservation()

    def update_priorities(self, ids: Array, priorities: Array) -> dict[str, int]:
        if self.contents is None:
            self._tree(None).check(priorities)
            return {"applied": 0, "stale": len(ids)}
        priorities = self._tree(self.contents).check(priorities)
        held, priorities = self._set_priorities(self.contents, ids, priorities)
        self.changes += 1
        # Stale ids are not saved. One may be a waiting step, to which a restore would wrongly apply it.
        if len(held):
            self._save_update(held, priorities)
        return {"applied": len(held), "stale": len(ids) - len(held)}

    def returns_to_go(self, table: EpisodeTable, rule: ReturnRule) -> ReturnsToGo:
        assert self.contents, "steps have been drawn"

        def has_room(nbytes: int) -> bool:
            with suppress(TooLarge):
                self._reserve(nbytes)
                return True
            return False

        return self.contents.returns_to_go(table, rule, has_room)

    def reset(self, key: str | None) -> None:
        """Drop all steps and warnings, but keep the columns and never reuse an id.

        A retry is recognised by its `key` and does nothing, so that it cannot drop steps that were added
        since.
        """
        if key is not None and key == self._reset_key:
            return
        old = self.contents
        contents = Contents(self.settings, old.table.header, self._allocator, old) if old else None
        self._save_reset(key)
        self.contents, self.first_id, self._reset_key = contents, self.next_id, key
        self.sampled, self.warnings, self._doubts = 0, {}, Doubts(bool(self.settings.autoreset))
        self._settle_reservation()

    def recording(self, recipe: Recipe | None) -> Recording:
        if self.contents is None or not self.size:
            raise InvalidRequest("the buffer is empty, so there is no dataset to make")
        table = self.contents.episodes(recipe)
        return Recording(table.header, pieces_of(table), self.size)

    def close(self, *, remove_journal: bool = False) -> None:
        self.contents = None

    def _reserve(self, nbytes: int, *, is_in_use: bool = False) -> None:
        if nbytes != self._reserved:
            self._resize_reservation(nbytes, is_in_use)
            self._reserved = nbytes

    def _settle_reservation(self) -> None:
        self._reserve(self.nbytes, is_in_use=True)

    def _allocate(self, header: Header) -> Contents:
        self._reserve(bytes_needed(self.settings, header))
        return Contents(self.settings, header, self._allocator)

    def _without_reset_rows(self, add: Add, after_ends: AfterEnds) -> tuple[Add | None, Array]:
        """Return the rows to store, if there are any, and an id for each row: -1 if it is dropped."""
        count = len(add.streams)
        if not (self.settings.autoreset and len(after_ends.reset_rows)):
            return add, np.arange(self.next_id, self.next_id + count)
        rows, ids = np.delete(np.arange(count), after_ends.reset_rows), np.full(count, -1)
        ids[rows] = np.arange(self.next_id, self.next_id + len(rows))
        return add.take(rows) if len(rows) else None, ids

    def _prepare(self, contents: Contents, add: Add) -> tuple[Steps, Array]:
        """Return what `StreamTails.label` does, once it is certain that the steps can be applied."""
        default = contents.priorities.for_new_steps if contents.priorities else 0.0
        priorities = default if add.priorities is None else add.priorities
        steps, jumps = contents.streams.label(add, self.next_id, priorities)
        if contents.waiting:
            contents.waiting.check(steps)
        contents.make_room(steps, self._reserve)
        return steps, jumps

    def _tree(self, contents: Contents | None) -> PriorityTree:
        if self.settings.alpha is None:
            raise InvalidRequest("priorities need a buffer made with alpha")
        if contents and contents.priorities:
            return contents.priorities.steps
        return PriorityTree(1, self.settings.alpha)

    def _set_priorities(self, contents: Contents, ids: Array, priorities: Array) -> tuple[Array, Array]:
        """Set the priorities of the steps that are in the rings, and return their ids and priorities."""
        assert contents.priorities, "`check` has passed"
        rows = contents.rings.find(ids)
        if len(rows) and rows[rows.argmin()] < 0:
            ids, priorities, rows = (each[rows >= 0] for each in (ids, priorities, rows))
        contents.priorities.update(rows, priorities)
        return ids, priorities

    def _record(self, steps: Steps | None, options: AddOptions, reply: bytes, state: dict[str, Any]) -> None:
        receipt = forgotten = None
        if options.writer is not None and options.sequence is not None:
            receipt = options.writer, options.sequence, self._compressor.compress(reply)
            if options.writer not in self._receipts and len(self._receipts) >= _KEPT_RECEIPTS:
                forgotten = next(iter(self._receipts))
        self._save_add(steps, state, receipt, forgotten)
        if receipt:
            self._receipts.pop(forgotten or receipt[0], None)
            self._receipts[receipt[0]] = receipt[1:]

    def _save_add(
        self, steps: Steps | None, state: dict[str, Any], receipt: Receipt | None, forgotten: str | None
    ) -> None:
        """`DurableBuffer` overrides the three `_save_*` hooks. If this raises, the add is not made."""

    def _save_update(self, ids: Array, priorities: Array) -> None: ...

    def _save_reset(self, key: str | None) -> None: ...


def _reply(steps: Steps | None, ids: Array, warnings: list[dict[str, Any]]) -> bytes:
    """`ids` has one for each row of the add, with -1 for those that were dropped."""
    labels = steps.records["label"] if steps else np.zeros(0, LABEL)
    if len(labels) < len(ids):
        stored, labels = labels, np.zeros(len(ids), LABEL)
        labels["episode_id"] = -1
        labels[ids >= 0] = stored
    ends = labels["terminated"] | labels["truncated"]
    arrays = {
        "ids": ids,
        "episode_returns": np.where(ends, labels["earned"], 0),
        "episode_lengths": (labels["timestep"] + 1) * ends,
        "episode_start_ids": labels["episode_id"],
    }
    return frame.encode({"warnings": warnings} if warnings else {}, arrays)
