"""A buffer's warnings: signs in its adds that the loop which writes them has a mistake.

One odd row proves little, so most signs are tallied over a stretch of adds. The tallies are not stored.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..model import Array, Warnings
from .reset_rows import AfterEnds
from .steps import Add

_IDS = " The numbers are step ids."
_INDICES = " The numbers are indices of the source's transitions."
MESSAGES = {
    "autoreset_rows": "The rows after episodes' ends seem only to reset a Gymnasium vector environment. They "
    'were kept, and are served as transitions. To drop them, make the buffer with autoreset="next_step", or '
    "write it with replayserve.adapters.gymnasium.Record." + _IDS,
    "reset_rows_kept": "Rows after episodes' ends start at the final observation, but have a reward or a "
    'flag, so autoreset="next_step" kept them. If they are reset rows, give them a reward of 0 and no flag. '
    "If they are steps, leave that setting out, since it drops those that have no reward." + _IDS,
    "short_episodes": "Most steps do not start where the one before in their stream arrived, so episodes "
    "have few steps. Every transition is right, but windows, frame stacks and returns are short. If the rows "
    "come from several environments, make the buffer with n_streams, and give each its own stream." + _IDS,
    "negative_actions": "Some discrete actions are negative, but action_size counts from 0 and trainers take "
    "actions as indices. Subtract the lowest action, or add the actions as floats." + _IDS,
    "inner_terminals": "The source of `extend` has terminal flags before its episodes' last steps. In a "
    "buffer each of them ends an episode, so windows and returns stop there." + _INDICES,
    "steps_evicted": "`extend` brought more steps than their streams hold, so the first of them were evicted "
    "at once. Raise the capacity, of which each stream has an equal share." + _INDICES,
}

_STRETCH_STEPS, _STRETCH_ENDS = 1024, 64  # a tally starts anew after this many
_MIN_JUMPS = _MIN_RESETS = 8
_JUMP = 2  # A reset changes the observation this many times more than a step does.

Cases = dict[str, tuple[int, Sequence[int]]]  # for each code, a count and the first few places


def with_cases(warnings: Mapping[str, dict[str, Any]], cases: Cases) -> dict[str, dict[str, Any]]:
    """Return a copy of `warnings` that has the `cases` too. Requests may be reading the original."""
    updated = Warnings({code: {**each, "rows": list(each["rows"])} for code, each in warnings.items()})
    for code, (count, places) in cases.items():
        updated.add(code, MESSAGES[code], places, count)
    return updated.entries


class Doubts:
    def __init__(self, drops_reset_rows: bool):
        self._drops_reset_rows = drops_reset_rows
        self._jumps, self._resets = _JumpTally(), _ResetTally()

    def cases(self, add: Add, ids: Array, jumps: Array, after_ends: AfterEnds) -> Cases:
        """`ids` has one for each row of `add`, and `jumps` has those of the steps that follow a jump."""
        cases: Cases = {}
        if add.header.discrete_action and np.count_nonzero(negative := add.columns["actions"] < 0):
            _note(cases, "negative_actions", ids[negative.reshape(len(ids), -1).any(axis=1) & (ids >= 0)])

        self._jumps.count(len(ids), jumps, cases)
        if self._jumps.steps >= _STRETCH_STEPS:
            self._jumps = _JumpTally()

        if not self._drops_reset_rows:
            self._resets.count(add, ids, after_ends, cases)
            if self._resets.followers >= _STRETCH_ENDS:
                self._resets = _ResetTally(is_proven=self._resets.is_proven)
        elif len(after_ends.continued):
            _note(cases, "reset_rows_kept", ids[after_ends.continued])
        return cases


@dataclass
class _JumpTally:
    """A loop that flags no time limits jumps once an episode. Interleaved environments jump at every step."""

    steps: int = 0
    jumps: int = 0
    unreported: list[int] = field(default_factory=list)

    def count(self, steps: int, jumps: Array, cases: Cases) -> None:
        self.steps += steps
        if len(jumps):
            self.jumps += len(jumps)
            self.unreported += jumps.tolist()
            if self.jumps >= _MIN_JUMPS and 2 * self.jumps > self.steps:
                _note(cases, "short_episodes", self.unreported)
                self.unreported = []


@dataclass
class _ResetTally:
    """A task that goes on through its ends has rows like reset rows too, if its rewards are sparse.

    So it takes a second sign: only those rows are unpaid, they jump, or they all arrive at one observation.
    """

    is_proven: bool = False
    rows: int = 0
    paid: int = 0
    followers: int = 0  # rows that follow an end
    suspects: list[int] = field(default_factory=list)  # their ids
    # How far the observation moves in the first few suspects, and in some last steps for comparison.
    jumps: list[float] = field(default_factory=list)
    steps: list[float] = field(default_factory=list)
    # Hashes of the observations of those suspects.
    departures: set[int] = field(default_factory=set)
    arrivals: set[int] = field(default_factory=set)

    def count(self, add: Add, ids: Array, after_ends: AfterEnds, cases: Cases) -> None:
        self.rows += len(ids)
        self.paid += int(np.count_nonzero(add.columns["rewards"]))
        self.followers += after_ends.followers
        rows = after_ends.reset_rows
        if len(rows):
            self.suspects += ids[rows].tolist()
        if self.suspects and not self.is_proven and (after_ends.followers or after_ends.changes):
            self._measure(add, rows)
            self.is_proven = self._has_proof()
        if self.is_proven and self.suspects:
            _note(cases, "autoreset_rows", self.suspects)
            self.suspects = []

    def _measure(self, add: Add, suspects: Array) -> None:
        for row in suspects[:_STRETCH_ENDS]:
            before, after = _observations(add, row)
            self.jumps.append(_distance(before, after))
            self.departures.add(hash(before.tobytes()))
            self.arrivals.add(hash(after.tobytes()))
        for row in (add.columns["terminals"] | add.timeouts).nonzero()[0][:_STRETCH_ENDS]:
            self.steps.append(_distance(*_observations(add, row)))

    def _has_proof(self) -> bool:
        if 2 * len(self.suspects) <= self.followers:
            return False
        if self.paid >= max(2, 0.95 * (self.rows - len(self.suspects))):
            return True
        if len(self.suspects) < _MIN_RESETS or not self.steps:
            return False
        is_one_start = len(self.arrivals) == 1 < len(self.departures)
        # Many steps in a grid change nothing, so that the median of a few could be 0.
        usual = np.quantile(self.steps, 0.75)
        return is_one_start or bool(np.median(self.jumps) > _JUMP * usual > 0)


def _observations(add: Add, row: int) -> tuple[Array, Array]:
    """The row's observation and next observation, each as one vector."""
    before, after = (
        np.concatenate([side[name][row].ravel() for name in sorted(add.next_observations)], dtype=np.float64)
        for side in (add.columns, add.next_observations)
    )
    return before, after


def _distance(before: Array, after: Array) -> float:
    with np.errstate(invalid="ignore", over="ignore"):
        changes = np.abs(after - before)
        return float(changes[np.isfinite(changes)].sum())


def _note(cases: Cases, code: str, ids: Any) -> None:
    if len(ids):
        cases[code] = len(ids), ids[: Warnings.MAX_ROWS]
