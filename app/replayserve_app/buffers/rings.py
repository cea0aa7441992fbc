"""Which step is in which row of a buffer. Ring r has rows r * size to (r + 1) * size."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from replayserve.errors import InvalidRequest

from ..model import Array
from ..sampling.spans import EPISODE_ID, FIRST_TIMESTEP, LENGTH, SPAN_FIELDS
from . import ring_kernels
from .ring_kernels import ID, LIVE, OPEN_SPAN, USED, WRITTEN

BYTES_PER_ROW = 5 * 8  # three int64 in `_rows`, and at most two in `_heads`


class ItemShape(NamedTuple):
    """The options of a draw that decide which steps own items. A transition is a window of one step."""

    first_step: int  # above 0 if frame stacks must be free of padding
    pad_before: int
    shortest_episode: int  # the fewest steps that an episode needs to have a window
    stride: int = 1
    crosses: bool = False  # if so, `shortest_episode` is the rows that its ring needs from a window's start

    def to_state(self) -> dict[str, list[int]]:
        """As entries of a journal's state. Earlier releases take any but three fields for damage."""
        return {"drawn_shape": list(self[:3]), "whole_drawn_shape": list(self)}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "ItemShape":
        """An earlier release may have saved `drawn_shape` since, and left the other entry as it was."""
        shape, whole = state.get("drawn_shape", EVERY_STEP), state.get("whole_drawn_shape", [])
        return cls(*(whole if whole[:3] == shape else shape))


EVERY_STEP = ItemShape(0, 0, 1)


class Rings:
    def __init__(self, n_rings: int, size: int):
        self.capacity = n_rings * size
        self.size = 0  # steps held
        self.spans = np.zeros((self.capacity, SPAN_FIELDS), np.int64)  # untouched beyond the live episodes
        self.ring_size = size
        self._rings = np.zeros((n_rings, 2), np.int64)
        self._rings[:, OPEN_SPAN] = -1
        self._rows = np.zeros((self.capacity, 3), np.int64)
        self._heads = np.zeros(1 << (self.capacity - 1).bit_length(), np.int64)
        self._allocator = np.array([0, -1, 0])

    @property
    def episodes(self) -> int:
        return int(self._allocator[LIVE])

    @property
    def final_rows_used(self) -> int:
        """The most episodes that were ever held at once."""
        return int(self._allocator[USED])

    def write(self, labels: Array) -> tuple[Array, Array]:
        """Enter the steps, and return their rows and final rows as `ring_kernels.write_steps` does."""
        rows, final_rows = np.empty((2, len(labels)), np.int64)
        tables = self._rings, self._heads, self._rows, self.spans, self._allocator
        self.size += ring_kernels.write_steps(labels, *tables, rows, final_rows)
        return rows, final_rows

    def next_rows(self, ring: int, count: int) -> Array:
        """Return the rows that a ring's next `count` steps will be written to, each once."""
        places = self._rings[ring, WRITTEN] + np.arange(min(count, self.ring_size))
        return ring * self.ring_size + places % self.ring_size

    def find(self, ids: Array) -> Array:
        """Return each id's row, or -1 if it is not held."""
        rows = np.empty(len(ids), np.int64)
        ring_kernels.find_ids(self._heads, self._rows, ids, rows)
        return rows

    def rows_of(self, ids: Array) -> Array:
        rows = self.find(ids)
        if (rows < 0).any():
            raise InvalidRequest(
                f"step {ids[rows.argmin()]} is not in the buffer: it was evicted, or has not entered"
            )
        return rows

    def locate(self, rows: Array) -> Array:
        """Return the rows' ids, spans and steps, as int64[3, n]."""
        found = np.empty((3, len(rows)), np.int64)
        ring_kernels.locate_rows(self._rows, self.spans, rows, found)
        return found

    def owned_items(self, rows: Array, shape: ItemShape) -> Array:
        """Count the items that each row owns. A window belongs to its first real step.

        Step 0 therefore owns up to `pad_before + 1` windows, steps near the end own none, and the others one,
        unless the stride passes over them.
        """
        _, spans, steps = self.locate(rows)
        if shape.crosses:
            fits = np.empty(len(rows), bool)
            tables = self._rings, self._rows, self.spans
            ring_kernels.can_run_on(*tables, spans, steps, shape.shortest_episode, fits)
            stops = steps + fits
        else:
            windows = self.spans[spans, LENGTH] - shape.shortest_episode + 1
            stops = np.minimum(windows, steps + shape.pad_before + 1)
        owned = -((self.first_windows(spans, steps, shape) - stops) // shape.stride)
        return np.maximum(owned, 0) * (steps >= shape.first_step)

    def first_windows(self, spans: Array, steps: Array, shape: ItemShape) -> Array:
        """Return the number within its episode of the first window that each step owns, if it owns any.

        The stride counts from timestep 0, so that eviction does not change which windows it keeps.
        """
        windows = (steps + shape.pad_before) * (steps > 0)
        if shape.stride > 1:
            windows += -(windows + self.spans[spans, FIRST_TIMESTEP]) % shape.stride
        return windows

    def run_on(self, spans: Array, steps: Array, length: int) -> tuple[Array, Array]:
        """Return the spans and steps of `length` rows from each of these steps, which must have as many."""
        found_spans, found_steps = np.empty((2, len(steps), length), np.int64)
        ring_kernels.run_on(self._rings, self._rows, self.spans, spans, steps, found_spans, found_steps)
        return found_spans, found_steps

    def nth_rows(self, numbers: Array) -> Array:
        """Map numbers from 0 to `size - 1` to the rows that are in use."""
        if len(self._rings) == 1 or self.size == self.capacity:
            return numbers
        held = np.minimum(self._rings[:, WRITTEN], self.ring_size)
        stops = held.cumsum()
        rings = stops.searchsorted(numbers, side="right")
        return rings * self.ring_size + numbers - (stops - held)[rings]

    def neighbours(self, ids: Array, direction: int) -> Array:
        found = np.empty(len(ids), np.int64)
        ring_kernels.neighbours(self._rows, self.spans, self.rows_of(ids), direction, found)
        return found

    def unfinished(self) -> Array:
        ids = np.empty(len(self._rings), np.int64)
        return ids[: ring_kernels.unfinished(self._rings, self._rows, self.spans, ids)]

    def used_rows(self) -> Array:
        return self.nth_rows(np.arange(self.size))

    def ids_at(self, rows: Array) -> Array:
        return self._rows[rows, ID]

    def live_spans(self) -> Array:
        """Return a copy of the spans that have steps, oldest episode first."""
        spans = self.spans[: self.final_rows_used]
        spans = spans[spans[:, LENGTH] > 0]
        return spans[spans[:, EPISODE_ID].argsort()]
