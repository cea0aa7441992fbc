"""What vector environments, which reset by themselves, leave in a log at the ends of episodes.

After an end, Gymnasium 1.x emits a *reset row*. It has the final observation as its observation, the next
episode's first one as its next observation, a reward of 0 and no flag. It is no transition. A loop that
stores each flag with the following observation, as CleanRL's does, puts the flag on the reset row instead.
"""

from collections.abc import Mapping, Sequence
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
    "flagged_resets_suspected": "No flagged row has a reward, as if those rows only reset a Gymnasium vector "
    "environment. They were kept. If each flag was stored with the following observation, as CleanRL does, "
    'set autoreset="next_step".',
    "reset_rows_guessed": "The rows after the flags were dropped as reset rows, but the flagged rows have no "
    "reward either. If each flag was stored with the following observation, save the flags one row earlier.",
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
class _Sample:
    """The first few `followers`, and how much the observation changes on the way to each of their rows."""

    followers: Followers
    observed: list[Array]  # These are at `before`, `ended`, `rows` and `beyond`.

    def __post_init__(self) -> None:
        with np.errstate(invalid="ignore", over="ignore"):
            self.into_end, self.after_end, self.onward = np.abs(np.diff(self.observed, axis=0)).sum(2)
        self.count = len(self.onward)

    def is_one_start(self, place: int) -> bool:
        """Whether every episode seems to start from the same observation, at that place in `observed`."""
        starts, previous = self.observed[place], self.observed[place - 1]
        is_reached = (starts != previous).any(axis=1).mean() > 0.5  # Some episodes may end where they began.
        return bool(self.count >= _MIN_ENDS and not np.ptp(starts, axis=0).any() and is_reached)

    def resets_after_flags(self) -> bool:
        return _exceeds(self.after_end, self.onward) or self.is_one_start(2)

    def resets_a_row_later(self) -> bool:
        return _exceeds(self.onward, self.after_end) or self.is_one_start(3)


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

    def reset_rows(
        self, order: Array, breaks: Array, flags: Sequence[Array], warnings: Warnings
    ) -> tuple[Followers, Array]:
        """The reset rows that follow an end, and all of them, since a recording may begin with one.

        If the flags lie on the reset rows, `flagged` and the arrays in `flags` are moved one row back.
        """
        followers, flagged_rows = Followers.find(order, breaks, self.flagged), order[self.flagged[order]]
        dropped = followers.rows
        if not self.successors and self._are_reset_rows(flagged_rows, followers, warnings):
            moved = [(each, np.roll(each[order], -1) & ~breaks) for each in (self.flagged, *flags)]
            for each, earlier in moved:
                each[order] = earlier
            followers, dropped = Followers.find(order, breaks, self.flagged), flagged_rows
        self._check(followers)
        return followers, dropped

    def _are_reset_rows(self, flagged_rows: Array, followers: Followers, warnings: Warnings) -> bool:
        """A reset row has no reward. If the rows after the flags have none either, the jumps decide."""
        if not self.rewards or not len(followers.rows) or _is_paid(self.rewards, flagged_rows).any():
            return False
        if _is_paid(self.rewards, followers.rows).any():
            return not self.flagged[followers.rows].any()
        sample = self._sample(followers)
        if sample and sample.resets_after_flags() != sample.resets_a_row_later():
            return sample.resets_after_flags()
        self._warn(warnings, "reset_rows_guessed", followers.rows)
        return False

    def _check(self, followers: Followers) -> None:
        """Refuse to drop these rows unless each is a reset row, since a real step would be lost."""
        is_step = self.flagged[followers.rows]
        if self.successors:
            is_step |= ~self._goes_on(followers.ended, followers.rows)
        elif self.rewards:
            is_step |= _is_paid(self.rewards, followers.rows)
        for number in self.numbers(followers.rows[is_step])[:1]:
            raise InvalidRequest(
                f"has a real step in row {number}, just after an episode's end, which autoreset=next_step "
                "would drop. A reset row has the final observation, a reward of 0 and no flag"
            )

    def warn_of_doubts(self, followers: Followers, warnings: Warnings, *, is_vector: bool = False) -> None:
        """Look at where the observations jump around the first few ends, which is where the resets are.

        `is_vector` says that the log tells its environments apart. Many tasks pay nothing for a last step, so
        only there is a flagged row taken for a possible reset row.
        """
        if not (sample := self._sample(followers)):
            return
        early, count = sample.followers, sample.count
        goes_on = not self.successors or np.allclose(
            self._observed(early.ended, self.successors), sample.observed[2]
        )
        if not goes_on:
            return
        if self.rewards and not self.flagged[followers.rows].any():
            before, ended, rows = (
                _is_paid(self.rewards, each) for each in (early.before, early.ended, early.rows)
            )
            beyond = _is_paid(self.rewards, np.append(early.beyond, 0))
            # A task that goes on through its ends looks the same so far, if its rewards are sparse.
            # If the file's first row is unpaid too, it is rather the rewards that are late.
            is_dense = beyond[:-1].all() and bool(self.successors or (count > 1 and beyond[-1]))
            if not rows.any() and (is_dense or sample.resets_a_row_later()):
                return self._warn(warnings, "autoreset_rows", followers.rows)
            if is_vector and not self.successors and before.any() and not ended.any():
                return self._warn(warnings, "flagged_resets_suspected", followers.ended)
        if count < _MIN_ENDS:
            return
        if self.successors and _exceeds(sample.after_end, np.maximum(sample.into_end, sample.onward)):
            self._warn(warnings, "finals_suspected", followers.ended)
        elif not self.successors and _exceeds(sample.into_end, np.maximum(sample.after_end, sample.onward)):
            self._warn(warnings, "late_flags_suspected", followers.ended)

    def _warn(self, warnings: Warnings, code: str, rows: Array) -> None:
        warn_at(warnings, code, _WARNINGS[code], self.numbers(rows), self.row_numbering)

    def _numeric(self) -> list[str]:
        return [name for name, rows in self.observations.items() if rows.is_numeric and rows.column.width]

    def _sample(self, followers: Followers) -> _Sample | None:
        """The ends that lie early in the file. Reaching later ones would mean reading it once more."""
        row_bytes = sum(self.observations[name].column.row_bytes for name in self._numeric())
        is_early = followers.beyond[:_SAMPLE_ROWS] < _SAMPLE_BYTES // max(1, row_bytes)
        count = int(np.logical_and.accumulate(is_early).sum())
        early = [
            each[:count] for each in (followers.before, followers.ended, followers.rows, followers.beyond)
        ]
        return _Sample(Followers(*early), list(map(self._observed, early))) if count else None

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


def _exceeds(jumps: Array, steps: Array) -> bool:
    return bool(np.median(jumps) > _JUMP * np.median(steps) > 0 or (jumps > _JUMP * steps).all())


def _is_paid(rewards: Rows, indices: Array) -> Array:
    return np.count_nonzero(_at(rewards, indices), axis=1) > 0


def _at(rows: Rows, indices: Array) -> Array:
    ascending, places = np.unique(indices, return_inverse=True)
    return taken(rows, ascending, None).load().reshape(len(ascending), rows.column.width)[places]
