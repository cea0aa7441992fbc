"""What vector environments, which reset by themselves, leave in a log at the ends of episodes.

After an end, Gymnasium 1.x emits a *reset row*. It has the final observation as its observation, the next
episode's first one as its next observation, a reward of 0 and no flag. It is no transition.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from replayserve.errors import InvalidRequest

from ...model import Array, Warnings, rows_per_piece
from ...schema import differing_rows
from .._containers.rows import Rows
from .._containers.selection import taken
from .checks import warn_at

_SAMPLE_BYTES = 8 << 20
_SAMPLE_ROWS = 256
_MIN_ENDS = 4
_JUMP = 2  # A reset changes the observation this many times more than a step does.
_WARNINGS = {
    "autoreset_rows": "The rows after episodes' ends seem only to reset a Gymnasium vector environment. They "
    'were kept, and are served as transitions. To drop them, set autoreset="next_step".',
    "finals_suspected": "Where episodes end, the next observation seems to be the next episode's first, as a "
    "vector environment returns it. It was kept as the final one, which is wrong to bootstrap from. To go "
    """without next observations, give "next_observations": [] in the option columns.""",
    "late_flags_suspected": "The observation jumps before each flagged row and not after it, as if the flags "
    "marked first rows. Nothing was changed. If they do, give the flag as 'episode_starts' in the option "
    "columns.",
}


@dataclass
class Followers:
    """The rows `rows` each follow the row in `ended`, which ends an episode of the same environment.

    The rows in `beyond` follow those in turn. There are none for the last few, which end the recording.
    """

    before: Array  # These precede those in `ended`, or are the same for an environment's first row.
    ended: Array
    rows: Array
    beyond: Array

    @classmethod
    def find(cls, order: Array, breaks: Array, flagged: Array) -> "Followers":
        """`order` has each environment's rows together, and `breaks` flags its last place for each."""
        places = np.flatnonzero(flagged[order] & ~breaks) + 1
        places = places[np.lexsort([order[places], breaks[places]])]
        before = np.where(breaks[places - 2], places - 1, places - 2)
        return cls(order[before], order[places - 1], order[places], order[places[~breaks[places]] + 1])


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
            is_step |= ~self._goes_on(followers.ended, followers.rows)
        elif self.rewards:
            is_step |= _at(self.rewards, followers.rows).any(axis=1)
        for number in self.numbers(followers.rows[is_step])[:1]:
            raise InvalidRequest(
                f"has a real step in row {number}, just after an episode's end, which autoreset=next_step "
                "would drop. A reset row has the final observation, a reward of 0 and no flag"
            )

    def warn_of_doubts(self, followers: Followers, warnings: Warnings) -> None:
        """Look at where the observations jump around the first few ends, which is where the resets are."""
        count = self._sample_size(followers)
        if not count:
            return
        sample = [
            each[:count] for each in (followers.before, followers.ended, followers.rows, followers.beyond)
        ]
        _, ended, rows, beyond = sample
        observed = list(map(self._observed, sample))
        _, _, at_rows, at_beyond = observed
        with np.errstate(invalid="ignore", over="ignore"):
            into_end, after_end, onward = np.abs(np.diff(observed, axis=0)).sum(2)

        def exceeds(jumps: Array, steps: Array) -> bool:
            return bool(np.median(jumps) > _JUMP * np.median(steps) > 0 or (jumps > _JUMP * steps).all())

        goes_on = not self.successors or np.allclose(self._observed(ended, self.successors), at_rows)
        code = None
        if (
            self.rewards
            and goes_on
            and not self.flagged[followers.rows].any()
            and not _at(self.rewards, rows).any()
        ):
            # A task that goes on through its ends looks the same so far, if its rewards are sparse.
            # If the file's first row is unpaid too, it is rather the rewards that are late.
            is_paid = np.count_nonzero(_at(self.rewards, np.append(beyond, 0)), axis=1) > 0
            is_dense = is_paid[:-1].all() and bool(self.successors or (count > 1 and is_paid[-1]))
            is_one_start = count >= _MIN_ENDS and not np.ptp(at_beyond, axis=0).any() and onward.all()
            if is_dense or exceeds(onward, after_end) or is_one_start:
                code, named = "autoreset_rows", followers.rows
        if not code and count >= _MIN_ENDS and goes_on:
            if self.successors and exceeds(after_end, np.maximum(into_end, onward)):
                code, named = "finals_suspected", followers.ended
            elif not self.successors and exceeds(into_end, np.maximum(after_end, onward)):
                code, named = "late_flags_suspected", followers.ended
        if code:
            warn_at(warnings, code, _WARNINGS[code], self.numbers(named), self.row_numbering)

    def _numeric(self) -> list[str]:
        return [name for name, rows in self.observations.items() if rows.is_numeric and rows.column.width]

    def _sample_size(self, followers: Followers) -> int:
        """How many ends lie early in the file. Reaching later ones would mean reading it once more."""
        row_bytes = sum(self.observations[name].column.row_bytes for name in self._numeric())
        is_early = followers.beyond[:_SAMPLE_ROWS] < _SAMPLE_BYTES // max(1, row_bytes)
        return int(np.logical_and.accumulate(is_early).sum())

    def _observed(self, rows: Array, arrays: Mapping[str, Rows] | None = None) -> Array:
        parts = [_at((arrays or self.observations)[name], rows) for name in self._numeric()]
        return np.hstack([np.zeros((len(rows), 0)), *parts])

    def _goes_on(self, ended: Array, rows: Array) -> Array:
        """Whether each of `rows` has the final observation of the row in `ended`."""
        same = np.ones(len(rows), bool)
        for name in self._numeric():
            pair = taken(self.successors[name], ended, None), taken(self.observations[name], rows, None)
            (read_final, read_following), size = (
                (each.open() for each in pair),
                rows_per_piece([pair[1].column]),
            )
            for start in range(0, len(rows), size):
                stop = min(start + size, len(rows))
                differing = differing_rows(
                    read_final(start, stop), read_following(start, stop), ~same[start:stop]
                )
                same[start + differing] = False
        return same


def _at(rows: Rows, indices: Array) -> Array:
    ascending, places = np.unique(indices, return_inverse=True)
    return taken(rows, ascending, None).load().reshape(len(ascending), rows.column.width)[places]
