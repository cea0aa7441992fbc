"""A replay buffer that writes its changes to a journal, and is restored from it."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..model import Array, Header
from .buffer import Buffer, Receipt
from .contents import Contents, RowAllocator, bytes_needed
from .journal import Journal, stored_header
from .options import BufferSettings
from .rings import EVERY_STEP, ItemShape
from .steps import Steps, check_stored

# The journal is pruned and synced once this share of the buffer's bytes has been written to it. The
# threshold is clipped to these bounds.
_UPKEEP_SHARE, _UPKEEP_BYTES = 1 / 4, (1 << 20, 32 << 20)


class DurableBuffer(Buffer):
    """Adds and resets are saved before they are acknowledged. Priorities and counts are saved by `upkeep`."""

    def __init__(self, journal: Journal, allocator: RowAllocator, reserve: Callable[[int, bool], None]):
        """Restore the buffer from `journal`. Call this inside the journal module's `reading` context."""
        state = journal.state()
        super().__init__(BufferSettings(**state["settings"]), allocator, reserve)
        self._journal, self._pruned_at, self._upkeep_bytes = journal, 0, _UPKEEP_BYTES[0]
        self._unsaved_updates: list[tuple[Array, Array]] = []
        self.first_id = self.next_id = operator.index(state.get("first_id", 0))
        self.sampled = self._saved_sampled = operator.index(state.get("sampled", 0))
        self._receipts, self._reset_key = journal.receipts(), state.get("reset_key")
        self.warnings = self._saved_warnings = dict(state.get("warnings", {}))
        self._ended.restore(state)
        if header := stored_header(state):
            self.contents = self._allocate(header)
        journal.check_structure()  # only now, since it takes long and the buffer might not have fitted
        if self.contents:
            self._replay(self.contents, state)
        journal.check_complete(self.first_id, self.next_id)
        journal.start_writing(self.first_id)

    @property
    def needs_upkeep(self) -> bool:
        """Whether so much has been written that `upkeep` should run now, ahead of its regular schedule."""
        return self._journal.unsynced_bytes > self._upkeep_bytes

    @property
    def has_unsaved(self) -> bool:
        return self._journal.unsynced_bytes > 0 or self._has_unsaved_progress

    @property
    def _has_unsaved_progress(self) -> bool:
        is_counted = self.sampled == self._saved_sampled and self.warnings is self._saved_warnings
        return bool(self._unsaved_updates) or not is_counted

    def upkeep(self) -> None:
        """Save priorities, delete evicted steps from the journal, and sync it.

        Draws and priority updates may go on in other threads meanwhile, but nothing else.
        """
        journal, contents = self._journal, self.contents
        if contents and self._has_unsaved_progress:
            self._save_progress(journal, contents)
        if contents and self.next_id - self._pruned_at > self.settings.capacity // 32:
            journal.prune(contents.holds)
            self._pruned_at = self.next_id
        journal.checkpoint()

    def close(self, *, remove_journal: bool = False) -> None:
        if not remove_journal:
            self.catch_up()
            self.upkeep()
        self._journal.close(remove=remove_journal)
        super().close()

    def _allocate(self, header: Header) -> Contents:
        self._upkeep_bytes = int(np.clip(bytes_needed(self.settings, header) * _UPKEEP_SHARE, *_UPKEEP_BYTES))
        return super()._allocate(header)

    def _save_add(
        self, steps: Steps | None, state: dict[str, Any], receipt: Receipt | None, forgotten: str | None
    ) -> None:
        if "header" in state:
            self._journal.prepare_for(Header.from_json(state["header"]))
        self._journal.add(steps, self.next_id, state, receipt, forgotten)

    def _save_update(self, ids: Array, priorities: Array) -> None:
        self._unsaved_updates.append((ids, priorities))

    def _save_reset(self, key: str | None) -> None:
        largest_action = self.contents.largest_action if self.contents else 0
        state = {"sampled": 0, "reset_key": key, "largest_action": largest_action}
        self._journal.clear(self.next_id, state | EVERY_STEP.to_state() | {"warnings": {}})
        self._saved_sampled = 0
        self._unsaved_updates.clear()

    def _save_progress(self, journal: Journal, contents: Contents) -> None:
        # Updates that come from here on stay unsaved, even if the priorities below already show them.
        updates, sampled = self._unsaved_updates.copy(), self.sampled
        count = len(updates)
        # Once the log of updates outgrows the buffer, the priorities themselves replace it.
        replace = journal.logged_priorities + sum(len(ids) for ids, _ in updates) > 2 * self.settings.capacity
        if replace:
            rows = contents.rings.used_rows()
            updates = [(contents.rings.ids_at(rows), self._tree(contents).priorities(rows))]
        shape = contents.priorities.drawn_shape if contents.priorities else EVERY_STEP
        state = {"sampled": sampled, **shape.to_state(), "warnings": self.warnings}
        journal.save(state, updates, replace_updates=replace)
        del self._unsaved_updates[:count]
        self._saved_sampled, self._saved_warnings = sampled, self.warnings

    def _replay(self, contents: Contents, state: dict[str, Any]) -> None:
        contents.largest_action = state.get("largest_action", 0)
        for steps in self._journal.steps(contents.table.header):
            self.next_id = check_stored(steps, self.settings.n_streams, self.next_id)
            contents.make_room(steps, lambda _: None)  # acknowledged steps come back, whatever the limit
            contents.apply(steps)
            contents.largest_action = contents.largest_action_with(steps)
        for ids, priorities in self._journal.priorities():
            if not contents.priorities or not (np.isfinite(priorities) & (priorities >= 0)).all():
                raise ValueError("it has priorities that cannot be right")
            self._set_priorities(contents, ids, priorities)
        if contents.priorities:
            contents.priorities.note_draw(ItemShape.from_state(state))
        self._settle_reservation()
