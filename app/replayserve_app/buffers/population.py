"""Choosing steps and windows in a buffer, at a cost that does not grow with its size."""

import numpy as np

from replayserve.errors import InvalidRequest

from ..model import Array
from ..sampling import order_kernels
from ..sampling.numbering import Picks
from ..sampling.options import WindowContent
from .drawable import Priorities
from .options import BufferTransitionRequest, BufferWindowRequest
from .rings import ItemShape, Rings

_RESOLUTION = 2**53
_ROUNDS = 16


class Drawer:
    """One request's draw.

    A step owns up to `pad_before + 1` items; see `Rings.owned_items`. It is drawn together with one of that
    many slots, and the draw counts if the step fills the slot.
    """

    def __init__(
        self,
        rings: Rings,
        priorities: Priorities | None,
        request: BufferTransitionRequest | BufferWindowRequest,
        seed: int,
    ):
        self._rings, self._priorities, self._request, self._seed = rings, priorities, request, seed
        windows = request if isinstance(request, WindowContent) else None
        self._pad = windows.pad_before if windows else 0
        first_step = request.n_frames - 1 if request.full_stacks_only else 0
        self._shape = ItemShape(first_step, self._pad, windows.shortest_episode if windows else 1)
        self.is_direct = not windows and not first_step  # every step qualifies
        self.tries = (
            request.count if self.is_direct else request.count * (self._pad + 1) * 5 // 4 + 16
        )  # per round

    def pick(self) -> Picks | None:
        """None if nothing can be drawn yet."""
        request = self._request
        drawn = self._given(request.indices) if request.indices else self._draw(request.count)
        if drawn is None:
            return None
        rows, slots = drawn
        ids, spans, steps = self._rings.locate(rows)
        weights = None
        if self._priorities and not request.indices:
            self._priorities.note_draw(self._shape)
        if self._priorities and request.beta is not None:
            weights = self._priorities.weights(rows, request.beta, self._shape)
        elif request.beta is not None:
            weights = np.ones(len(rows), np.float32)
        return Picks(
            ids, spans, np.where(steps > 0, steps + self._pad, slots) if self._pad else steps, weights
        )

    def _given(self, ids: list[int]) -> tuple[Array, Array]:
        rows = self._rings.rows_of(np.array(ids, np.int64))
        owned = self._owned(rows)
        if not owned.all():
            raise InvalidRequest(
                f"no whole window or frame stack starts at step {ids[owned.argmin()]}; allow padding"
            )
        return rows, owned - 1  # of several windows, the one with the least padding before it

    def _draw(self, count: int) -> tuple[Array, Array] | None:
        if not self._rings.size or (self._priorities and not self._priorities.steps.total):
            return None
        if self.is_direct:
            return self._candidates(count, 0), np.zeros(0, np.int64)
        rows, slots = np.zeros((2, 0), np.int64)
        size = self.tries
        for attempt in range(_ROUNDS):
            tried_rows, tried_slots = (
                self._candidates(size, 2 * attempt),
                self._numbers(size, self._pad + 1, 2 * attempt + 1),
            )
            good = tried_slots < self._owned(tried_rows)
            rows, slots = np.append(rows, tried_rows[good]), np.append(slots, tried_slots[good])
            if len(rows) >= count:
                return rows[:count], slots[:count]
        return self._draw_among_owners(count)

    def _draw_among_owners(self, count: int) -> tuple[Array, Array] | None:
        """The same distribution, for when steps that own nothing have most of the mass."""
        fractions = self._numbers(count, _RESOLUTION, 2 * _ROUNDS) / _RESOLUTION
        if self._priorities:
            drawable = self._priorities.drawable(self._shape)
            if not drawable.blocks.total:
                return None
            rows = drawable.draw(fractions)
        else:
            rows = self._rings.used_rows()
            bounds = self._owned(rows).cumsum()
            if not bounds[-1]:
                return None
            targets = np.minimum(fractions * bounds[-1], bounds[-1] - 1)
            rows = rows[bounds.searchsorted(targets, side="right")]
        return rows, self._numbers(count, _RESOLUTION, 2 * _ROUNDS + 1) % self._owned(rows)

    def _owned(self, rows: Array) -> Array:
        return self._rings.owned_items(rows, self._shape)

    def _candidates(self, count: int, purpose: int) -> Array:
        if self._priorities:
            return self._priorities.steps.descend(self._numbers(count, _RESOLUTION, purpose) / _RESOLUTION)[0]
        return self._rings.nth_rows(self._numbers(count, self._rings.size, purpose))

    def _numbers(self, count: int, total: int, purpose: int) -> Array:
        """Uniform below `total`. Each purpose has a stream of its own, in the seed's unused high bits."""
        request, numbers = self._request, np.empty(count, np.int64)
        batch = request.step * request.world_size + request.rank
        size = request.batch_size if count == request.count else count
        order_kernels.draw_uniform(
            self._seed + (purpose << 54), batch, request.world_size, size, total, numbers
        )
        return numbers
