"""Draws from a buffer's steps, at a cost that does not grow with the buffer's size."""

import math
from dataclasses import replace

import numpy as np

from replayserve.errors import InvalidRequest

from ..model import Array
from ..sampling.options import ReturnRule, WindowContent
from ..sampling.selectors import RESOLUTION, Masses, NothingToDraw, Picks, RandomNumbers, Selector
from ..sampling.table import ReturnsToGo
from .buffer import Buffer
from .options import BufferTransitionRequest, BufferWindowRequest
from .rings import EVERY_STEP, ItemShape

_ROUNDS = 16
_MOST_TRIES_FOR_STRIDE = 64  # per item and round
_PRIORITIZED_WORK = 8  # a row that is drawn through the tree takes about as long as this many others


class BufferPopulation:
    """A `selectors.Population` whose candidates are rows. It is valid until the buffer's next write.

    A step owns between none and `pad_before + 1` items; see `Rings.owned_items`. So each candidate is drawn
    together with one of `pad_before + 1` slots, and is rejected unless its step has an item in that slot.
    """

    def __init__(self, buffer: Buffer, request: BufferTransitionRequest | BufferWindowRequest):
        if buffer.contents is None:
            raise NothingToDraw
        self._buffer, self._request = buffer, request
        self._rings, self._priorities = buffer.contents.rings, buffer.contents.priorities
        self.table, self.total = buffer.contents.views.get(request.view), buffer.size
        self.masses: Masses | None = self._priorities.steps if self._priorities else None
        shape = self._shape = _shape_of(request)
        self._pad, self._per_round = shape.pad_before, request.count
        self._may_reject = isinstance(request, WindowContent) or shape.first_step > 0
        if self._may_reject:
            tries = (self._pad + 1) * min(shape.stride, _MOST_TRIES_FOR_STRIDE)
            self._per_round = request.count * tries * 5 // 4 + 16

    def nth(self, numbers: Array) -> Array:
        return self._rings.nth_rows(numbers)

    def find(self, indices: Array) -> Array:
        rows = self._rings.rows_of(indices)
        if not (owned := self._owned(rows)).all():
            shape = self._shape
            remedy = "give an earlier step" if shape.crosses else "allow padding"
            if shape.stride > 1:
                remedy += f", or give a step that lies on the stride of {shape.stride}"
            raise InvalidRequest(
                f"no whole window or frame stack starts at step {indices[owned.argmin()]}; {remedy}"
            )
        return rows

    def pick(self, selector: Selector, numbers: RandomNumbers) -> Picks:
        priorities, beta = self._priorities, self._request.beta
        if self._request.indices:
            rows = selector(self, numbers)
            slots = self._owned(rows) - 1  # of a step's windows, the one with the least padding before it
        else:
            rows, slots = self._draw(selector, numbers)
            if priorities:
                priorities.note_draw(self._shape)
        ids, spans, steps = self._rings.locate(rows)
        if self._pad:
            steps = self._rings.first_windows(spans, steps, self._shape) + slots * self._shape.stride
        weights = priorities.weights(rows, beta, self._shape) if priorities and beta is not None else None
        return Picks(ids, spans, steps, weights)

    def locate(self, candidates: Array) -> tuple[Array, Array]:
        _, spans, steps = self._rings.locate(candidates)
        return spans, steps

    def run_on(self, picks: Picks, length: int) -> tuple[Array, Array]:
        return self._rings.run_on(picks.episodes, picks.steps, length)

    def returns_to_go(self, rule: ReturnRule) -> ReturnsToGo:
        return self._buffer.returns_to_go(self.table, rule)

    def estimate(self, rows: int, *, has_returns: bool) -> tuple[int, float]:
        work = rows * _PRIORITIZED_WORK if self._priorities else rows
        return max(rows, self._per_round), math.inf if self._may_reject else work

    def _draw(self, selector: Selector, numbers: RandomNumbers) -> tuple[Array, Array]:
        """Draw rows, and for each row the slot that says which of its items is meant."""
        if not self.total or (self._priorities and not self._priorities.steps.total):
            raise NothingToDraw
        if not self._may_reject:
            return selector(self, numbers), np.zeros(0, np.int64)
        rows, slots = np.zeros((2, 0), np.int64)
        for purpose in range(0, 2 * _ROUNDS, 2):
            tried_rows = selector(self, replace(numbers, count=self._per_round, purpose=purpose))
            tried_slots = replace(numbers, count=self._per_round, purpose=purpose + 1).below(self._pad + 1)
            good = tried_slots < self._owned(tried_rows)
            rows, slots = np.append(rows, tried_rows[good]), np.append(slots, tried_slots[good])
            if len(rows) >= numbers.count:
                return rows[: numbers.count], slots[: numbers.count]
        rows = self._draw_among_owners(replace(numbers, purpose=2 * _ROUNDS).fractions())
        return rows, replace(numbers, purpose=2 * _ROUNDS + 1).below(RESOLUTION) % self._owned(rows)

    def _draw_among_owners(self, fractions: Array) -> Array:
        """Draw from the same distribution without rejection, for when most candidates own no item."""
        if self._priorities:
            drawable = self._priorities.drawable(self._shape)
            if not drawable.blocks.total:
                raise NothingToDraw
            return drawable.draw(fractions)
        rows = self._rings.used_rows()
        bounds = self._owned(rows).cumsum()
        if not bounds[-1]:
            raise NothingToDraw
        return rows[bounds.searchsorted(np.minimum(fractions * bounds[-1], bounds[-1] - 1), side="right")]

    def _owned(self, rows: Array) -> Array:
        return self._rings.owned_items(rows, self._shape)


def _shape_of(request: BufferTransitionRequest | BufferWindowRequest) -> ItemShape:
    first_step = request.n_frames - 1 if request.full_stacks_only else 0
    if not isinstance(request, WindowContent):
        return ItemShape(first_step, 0, 1) if first_step else EVERY_STEP
    if first_step and request.cross_episodes:
        raise InvalidRequest("with cross_episodes a window may hold any step, so leave out full_stacks_only")
    return ItemShape(
        first_step, request.pad_before, request.shortest_episode, request.stride, request.cross_episodes
    )
