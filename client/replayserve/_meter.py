"""The pace of a series of events, such as batches handed out. The server measures with this too."""

from collections import deque
from itertools import pairwise
from typing import NamedTuple

WINDOW_SECONDS = 3.0  # a pace is the average over at least this long
GRACE_SECONDS = 2.5  # how late an event may be before its series counts as stopped

_SLOT_SECONDS = 0.25  # of the events in this long, only the last leaves a mark
_MARKS = 32
_LONGEST_HICCUP = 1.5  # a gap of up to this many seconds is always part of the average


class Run(NamedTuple):
    """A stretch of time at one pace, with `amount` and `nbytes` per second.

    It was seen from `start` to `end`, and may be taken to go on up to `until`.
    """

    start: float
    end: float
    until: float
    amount: float
    nbytes: float

    def shifted(self, seconds: float) -> "Run":
        """The same on a clock that is `seconds` ahead."""
        return self._replace(start=self.start + seconds, end=self.end + seconds, until=self.until + seconds)


class _Mark(NamedTuple):
    """The time of an event, and the totals up to and with it."""

    at: float
    events: int
    amount: float
    nbytes: float


class Meter:
    """Measures from one event to another, so that the pace is exact however rare the events are.

    Threads share it without a lock, since a race only moves an event into the next slot.
    """

    __slots__ = ("_amount", "_events", "_least_events", "_marks", "_nbytes", "_slot_end", "last_at")

    def __init__(self, least_events: int = 2):
        """Rare events are averaged over `least_events`. Those of several senders need more than two."""
        self._least_events = least_events
        self._marks: deque[_Mark] = deque(maxlen=_MARKS)
        self._events = 0
        self.last_at = self._slot_end = self._amount = self._nbytes = 0.0

    def note(self, now: float, amount: float, nbytes: float) -> None:
        if now >= self._slot_end:
            self._slot_end = now + _SLOT_SECONDS
            if self._events:
                self._marks.append(self._last_mark())
        self.last_at = now
        self._events += 1
        self._amount += amount
        self._nbytes += nbytes

    def run(self) -> Run | None:
        """The latest pace, or None if there have been too few events since the last pause."""
        marks = [*self._marks.copy(), self._last_mark()]
        gaps = [later.at - earlier.at for earlier, later in pairwise(marks)]
        first = last = marks[-1]
        longest = 0.0
        for mark, gap in zip(marks[-2::-1], reversed(gaps), strict=True):
            is_enough = last.at - first.at >= max(WINDOW_SECONDS, 1.5 * longest)
            if _is_pause(gap, gaps) or (is_enough and last.events - mark.events > self._least_events):
                break
            first, longest = mark, max(longest, gap)
        if (seconds := last.at - first.at) <= 0:
            return None
        # A short burst, as when a client fetches ahead, promises little about what follows.
        patience = min(1.25 * longest + GRACE_SECONDS, 2 * seconds)
        amount, nbytes = (last.amount - first.amount) / seconds, (last.nbytes - first.nbytes) / seconds
        return Run(first.at - _SLOT_SECONDS, last.at, last.at + patience, amount, nbytes)

    def _last_mark(self) -> _Mark:
        return _Mark(self.last_at, self._events, self._amount, self._nbytes)


def _is_pause(gap: float, gaps: list[float]) -> bool:
    """A long gap belongs to the pace only if there has been another like it."""
    return gap > _LONGEST_HICCUP and sum(gap / 2 <= other <= 2 * gap for other in gaps) < 2
