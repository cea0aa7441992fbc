"""A buffer's priorities, restricted to the steps that a draw can return.

A step near an episode's end starts no window, so it is never drawn and its priority is never updated. If it
were counted, it would set the highest priority and the least probability for as long as it is held.
"""

import time

import numpy as np

from ..model import Array
from .priorities import PriorityTree
from .rings import EVERY_STEP, ItemShape, Rings

_BLOCK_ROWS = 16
_BLOCKS_AT_ONCE = 1 << 14
_KEPT_SHAPES, _KEPT_SECONDS = 4, 60  # each shape that is kept adds to the cost of every write
# It takes this many plain draws in a row to forget the drawn shape, so that an occasional look at some
# transitions does not change the priorities of new steps under a trainer that draws windows.
_PLAIN_DRAWS_TO_FORGET = 100


class DrawableSteps:
    """The priorities of the steps that own items of one shape, in a tree with a leaf per block of rows."""

    def __init__(self, rings: Rings, steps: PriorityTree, shape: ItemShape):
        self._rings, self._steps, self._shape = rings, steps, shape
        count = -(-rings.capacity // _BLOCK_ROWS)
        self.blocks = PriorityTree(count, 1.0)
        self.used_at = time.monotonic()
        self._summarise(np.arange(count))

    def draw(self, fractions: Array) -> Array:
        """Return the row at each fraction of the total mass. A step counts once per item that it owns."""
        blocks, remainders = self.blocks.descend(fractions)
        rows, owned = self._rows_of(blocks)
        bounds = (self._steps.masses(rows) * owned).cumsum(axis=1)
        # Rounding may have left a remainder beyond the block's last row with any mass.
        places = np.minimum((bounds <= remainders[:, None]).sum(axis=1), bounds.argmax(axis=1))
        return blocks * _BLOCK_ROWS + places

    def note_updated(self, rows: Array) -> None:
        self._summarise(np.unique(rows // _BLOCK_ROWS))

    def note_written(self, rows: Array) -> None:
        """Update the blocks in and around newly written rows.

        New steps complete the windows of earlier steps, and evict the frames that the oldest steps stack.
        """
        shape, size, rows = self._shape, self._rings.ring_size, np.sort(rows)
        is_first = (np.diff(rows, prepend=-2) != 1) | (rows % size == 0)
        edges = rows[is_first | np.roll(is_first, -1)][:, None]
        before, after = min(shape.shortest_episode + shape.pad_before, size), min(shape.first_step + 1, size)
        starts = edges - edges % size
        around = starts + (edges + np.arange(-before, after + _BLOCK_ROWS, _BLOCK_ROWS)) % size
        # Where the range wraps around its ring, a stride may pass over the blocks at the ring's two ends.
        self.note_updated(np.concatenate([rows, around, starts, starts + size - 1], axis=None))

    def _rows_of(self, blocks: Array) -> tuple[Array, Array]:
        """Return the blocks' rows and how many items each row owns, both as int64[blocks, _BLOCK_ROWS].

        A row whose priority is 0 counts as owning none.
        """
        rows = blocks[:, None] * _BLOCK_ROWS + np.arange(_BLOCK_ROWS)
        exists = rows < self._rings.capacity
        rows *= exists
        held = exists & (self._steps.priorities(rows) > 0)
        owned = np.zeros_like(rows)
        owned[held] = self._rings.owned_items(rows[held], self._shape)
        return rows, owned

    def _summarise(self, blocks: Array) -> None:
        for start in range(0, len(blocks), _BLOCKS_AT_ONCE):
            part = blocks[start : start + _BLOCKS_AT_ONCE]
            rows, owned = self._rows_of(part)
            masses = self._steps.masses(rows)
            least = masses.min(axis=1, initial=np.inf, where=masses * owned > 0)
            highest = self._steps.priorities(rows).max(axis=1, initial=0, where=owned > 0)
            self.blocks.set_leaves(
                part, (masses * owned).sum(axis=1), np.where(least < np.inf, least, 0), highest
            )


class Priorities:
    """A buffer's priorities, and the summaries of them for the shapes that are being drawn."""

    def __init__(self, rings: Rings, alpha: float):
        self.steps = PriorityTree(rings.capacity, alpha)
        self.drawn_shape = EVERY_STEP  # new steps get the highest priority among this shape's steps
        self._plain_draws = 0  # consecutive draws of the shape EVERY_STEP
        self._rings = rings
        self._drawable: dict[ItemShape, DrawableSteps] = {}

    @property
    def summaries_bytes(self) -> int:
        return sum(drawable.blocks.nbytes for drawable in self._drawable.copy().values())

    @property
    def for_new_steps(self) -> float:
        return self._tree_for(self.drawn_shape).highest or self.steps.highest or 1.0

    def note_draw(self, shape: ItemShape) -> None:
        """Record the shape that is being drawn, and build its summary.

        That is done here because such draws run in a thread, while the next add may run on the event loop.
        """
        self._plain_draws = self._plain_draws + 1 if shape == EVERY_STEP else 0
        if shape != EVERY_STEP or self._plain_draws >= _PLAIN_DRAWS_TO_FORGET:
            self.drawn_shape = shape
            self._tree_for(shape)

    def drawable(self, shape: ItemShape) -> DrawableSteps:
        """Return the summary for `shape`. Building a new one takes a pass over all rows."""
        drawable = self._drawable.pop(shape, None) or DrawableSteps(self._rings, self.steps, shape)
        self._drawable[shape], drawable.used_at = drawable, time.monotonic()
        if len(self._drawable) > _KEPT_SHAPES:
            del self._drawable[next(other for other in self._drawable if other != self.drawn_shape)]
        return drawable

    def weights(self, rows: Array, beta: float, shape: ItemShape) -> Array:
        return self.steps.weights(rows, self._tree_for(shape).least_mass or 1.0, beta)

    def update(self, rows: Array, priorities: Array) -> None:
        self.steps.set(rows, priorities)
        for drawable in self._kept() if self._drawable and len(rows) else ():
            drawable.note_updated(rows)

    def write(self, rows: Array, priorities: Array) -> None:
        """Set the priorities of new steps. The steps must already be in the rings."""
        self.steps.set(rows, priorities)
        for drawable in self._kept() if self._drawable else ():
            drawable.note_written(rows)

    def _tree_for(self, shape: ItemShape) -> PriorityTree:
        return self.steps if shape == EVERY_STEP else self.drawable(shape).blocks

    def _kept(self) -> list[DrawableSteps]:
        oldest = time.monotonic() - _KEPT_SECONDS
        self._drawable = {
            shape: drawable
            for shape, drawable in self._drawable.items()
            if drawable.used_at > oldest or shape == self.drawn_shape
        }
        return list(self._drawable.values())
