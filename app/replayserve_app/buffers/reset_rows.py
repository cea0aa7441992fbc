"""Finds the rows of an add that only reset a Gymnasium 1.x vector environment.

Such a *reset row* follows an episode's end in its stream. It starts at that episode's final observation, and
has a reward of 0 and no flag. Any other row after an end is a real step, as after a `reset()` by hand.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import xxhash

from ..model import Array
from .steps import Add
from .streams import previous_rows

_STATE_PREFIX = "ended/"


class AfterEnds(NamedTuple):
    """What follows the ends of episodes in one add. Each array has row numbers, in ascending order."""

    followers: int  # how many rows follow an end
    reset_rows: Array
    continued: Array  # these start at the final observation too, but have a reward or a flag
    changes: dict[int, int | None]  # for `EndedStreams.update`


NO_ENDS = AfterEnds(0, np.zeros(0, np.int64), np.zeros(0, np.int64), {})


class EndedStreams:
    """The streams whose newest row ended an episode, each with a digest of its final observation.

    This is kept apart from the steps, because a reset row also comes if its episode has been evicted or the
    buffer has been reset meanwhile.
    """

    def __init__(self) -> None:
        self._digests: dict[int, int] = {}

    def examine(self, add: Add) -> AfterEnds:
        """This changes no state, so the add can still be refused."""
        ends = add.columns["terminals"] | add.timeouts
        if not np.count_nonzero(ends) and (
            not self._digests or self._digests.keys().isdisjoint(add.streams.tolist())
        ):
            return NO_ENDS
        previous, finals = previous_rows(add.streams), add.next_observations
        observations = {name: add.columns[name] for name in finals}
        goes_on, changes = np.zeros(len(ends), bool), dict[int, int | None]()

        inner = (ends[previous] & (previous >= 0)).nonzero()[0]
        if len(inner):
            goes_on[inner] = (_bytes(finals, previous[inner]) == _bytes(observations, inner)).all(axis=1)
        firsts = [row for row in (previous < 0).nonzero()[0].tolist() if add.streams[row] in self._digests]
        for row, stream, digest in _digests(add, observations, firsts):
            goes_on[row], changes[stream] = digest == self._digests[stream], None

        if add.starts is not None:
            goes_on &= ~add.starts
        is_step = ends | (add.columns["rewards"] != 0)
        ends[previous[previous >= 0]] = False  # which leaves those that nothing follows yet
        changes |= {stream: digest for _, stream, digest in _digests(add, finals, ends.nonzero()[0].tolist())}
        reset_rows, continued = (goes_on & ~is_step).nonzero()[0], (goes_on & is_step).nonzero()[0]
        return AfterEnds(len(inner) + len(firsts), reset_rows, continued, changes)

    def update(self, changes: Mapping[int, int | None]) -> None:
        for stream, digest in changes.items():
            if digest is None:
                self._digests.pop(stream, None)
            else:
                self._digests[stream] = digest

    @staticmethod
    def as_state(changes: Mapping[int, int | None]) -> dict[str, Any]:
        """The changes as entries of a journal's state, one for each stream."""
        return {f"{_STATE_PREFIX}{stream}": digest for stream, digest in changes.items()}

    def restore(self, state: Mapping[str, Any]) -> None:
        keys = (key for key in state if key.startswith(_STATE_PREFIX))
        self.update({int(key.removeprefix(_STATE_PREFIX)): state[key] for key in keys})


def _digests(add: Add, observations: Mapping[str, Array], rows: list[int]) -> list[tuple[int, int, int]]:
    """Each of `rows` with its stream and the digest of its observation."""
    if not rows:
        return []
    digests = map(xxhash.xxh3_64_intdigest, _bytes(observations, rows))
    return list(zip(rows, add.streams[rows].tolist(), digests, strict=True))


def _bytes(observations: Mapping[str, Array], rows: Array | list[int]) -> Array:
    """uint8[len(rows), n]. Floats are float32, since a loop may pass just one of the two through a tensor."""
    parts = []
    for name in sorted(observations):
        values = np.ascontiguousarray(observations[name][rows])
        if values.dtype == np.float64:
            with np.errstate(over="ignore"):
                values = values.astype(np.float32)
        parts.append(values.reshape(len(rows), -1).view(np.uint8))
    return np.concatenate(parts, axis=1)
