"""The row that a Gymnasium 1.x vector environment emits after an episode's end, which only resets it.

That row has the final observation as its observation, the next episode's first one as its next observation,
a reward of 0 and no flag. It is no transition.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from replayserve.errors import InvalidRequest

from ...model import Array, Warnings
from ...schema import differing_rows
from .._containers.rows import Rows
from .._containers.selection import taken
from .checks import warn_at

_SAMPLE_BYTES = 8 << 20
_SAMPLE_ROWS = 256


@dataclass
class Followers:
    """The rows `rows` each follow the row in `ended`, which ends an episode of the same environment.

    The rows in `beyond` follow those in turn. There are none for the last few, which end the recording.
    """

    ended: Array
    rows: Array
    beyond: Array

    @classmethod
    def find(cls, order: Array, breaks: Array, flagged: Array) -> "Followers":
        """`order` has each environment's rows together, and `breaks` flags its last place for each."""
        places = np.flatnonzero(flagged[order] & ~breaks) + 1
        places = places[np.lexsort([order[places], breaks[places]])]
        return cls(order[places - 1], order[places], order[places[~breaks[places]] + 1])


@dataclass
class Steps:
    """Arrays with a row for each of the rows that `Followers` name."""

    observations: Mapping[str, Rows]
    successors: Mapping[str, Rows]
    rewards: Rows | None
    flagged: Array
    row_numbers: Array | None
    row_numbering: str

    def numbers(self, rows: Array) -> Array:
        return rows if self.row_numbers is None else self.row_numbers[rows]

    def check(self, followers: Followers) -> None:
        """Refuse to drop these rows unless each is a reset row, since a real step would be lost."""
        is_step = self.flagged[followers.rows]
        if self.successors:
            size = self._sample_size()
            for start in range(0, len(is_step), max(size, len(is_step) // 4))[:4]:
                some = slice(start, start + size)
                is_step[some] |= ~self._goes_on(followers.ended[some], followers.rows[some])
        elif self.rewards:
            is_step |= _at(self.rewards, followers.rows).any(axis=1)
        for number in self.numbers(followers.rows[is_step])[:1]:
            raise InvalidRequest(
                f"has a real step in row {number}, just after an episode's end, which autoreset=next_step "
                "would drop. A reset row has the final observation, a reward of 0 and no flag"
            )

    def warn_if_resets(self, followers: Followers, warnings: Warnings) -> None:
        count = min(len(followers.beyond), self._sample_size())
        ended, rows, beyond = followers.ended[:count], followers.rows[:count], followers.beyond[:count]
        if (
            not count
            or not self.rewards
            or self.flagged[followers.rows].any()
            or _at(self.rewards, rows).any()
        ):
            return
        if self.successors and not self._goes_on(ended, rows).all():
            return
        # A task that goes on through its ends looks the same so far, if its rewards are sparse.
        is_dense = _at(self.rewards, beyond).any(axis=1).all() and bool(self.successors or count > 1)
        before, at, after = (self._observed(each) for each in (ended, rows, beyond))
        if is_dense or np.median(np.abs(after - at).sum(1)) > 2 * np.median(np.abs(at - before).sum(1)) > 0:
            message = (
                "The rows after episodes' ends seem only to reset a Gymnasium vector environment. They were "
                'kept, and are served as transitions. To drop them, set autoreset="next_step".'
            )
            warn_at(warnings, "autoreset_rows", message, self.numbers(followers.rows), self.row_numbering)

    def _numeric(self) -> list[str]:
        return [name for name, rows in self.observations.items() if rows.is_numeric and rows.column.width]

    def _sample_size(self) -> int:
        row_bytes = sum(self.observations[name].column.row_bytes for name in self._numeric())
        return max(2, min(_SAMPLE_ROWS, _SAMPLE_BYTES // max(1, row_bytes)))

    def _observed(self, rows: Array) -> Array:
        parts = [_at(self.observations[name], rows) for name in self._numeric()]
        return np.hstack([np.zeros((len(rows), 0)), *parts])

    def _goes_on(self, ended: Array, rows: Array) -> Array:
        """Whether each of `rows` has the final observation of the row in `ended`."""
        same = np.ones(len(rows), bool)
        for name in self._numeric():
            same[
                differing_rows(_at(self.successors[name], ended), _at(self.observations[name], rows), ~same)
            ] = 0
        return same


def _at(rows: Rows, indices: Array) -> Array:
    ascending, places = np.unique(indices, return_inverse=True)
    return taken(rows, ascending, None).load().reshape(len(ascending), rows.column.width)[places]
