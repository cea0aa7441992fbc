"""Groups of batches that are waiting to be gathered, and who gathers them."""

import threading
from collections import deque
from collections.abc import Callable
from itertools import islice

from .._sources.base import Group, MakeGroup, Opened

_BUSY_HELPERS = 2  # one alone falls behind a trainer that gives up the GIL only every 5 ms
_SLOW_GROUP_SECONDS = 0.005  # such a group is huge or comes from the disk, so helpers always pay


class _Job:
    """A group that is made by whichever thread comes to it first."""

    def __init__(self, make: MakeGroup):
        self._make = make
        self._claimed, self._running = threading.Lock(), threading.Lock()
        self._running.acquire()
        self._outcome: Group | Exception | None = None
        self.is_offered = False

    @property
    def is_done(self) -> bool:
        return self._outcome is not None

    def run(self) -> None:
        """Make the group, unless another thread has begun to."""
        if not self._claimed.acquire(blocking=False):
            return
        try:
            self._outcome = self._make()
        except Exception as error:
            self._outcome = error
        finally:
            self._running.release()

    def result(self) -> Group:
        self._running.acquire()
        outcome, self._outcome = self._outcome, None
        if isinstance(outcome, Group):
            return outcome
        assert outcome
        try:
            raise outcome
        finally:
            del outcome  # break the reference cycle between the error and this frame


class Pace:
    """How a trainer's time was divided between its own work and waiting, since its last plan was opened."""

    def __init__(self) -> None:
        self._working = self._waiting = 0.0
        self._groups, self._was_busy = 0, True
        self._served_at: float | None = None

    def record(self, needed_at: float, served_at: float) -> None:
        """Note when the trainer needed a group, and when it got it."""
        if self._served_at is not None:
            self._working += needed_at - self._served_at
            self._waiting += served_at - needed_at
            self._groups += 1
        self._served_at = served_at

    def is_busy(self) -> bool:
        """Whether to gather ahead in other threads. Asking starts a new period."""
        if self._groups:
            self._was_busy = (
                self._waiting < self._working or self._waiting > self._groups * _SLOW_GROUP_SECONDS
            )
        self._working, self._waiting, self._groups = 0.0, 0.0, 0
        return self._was_busy


class GroupQueue:
    """Groups in their order. Helper threads gather ahead, and the trainer makes any they have not begun."""

    def __init__(self) -> None:
        self._jobs: deque[_Job] = deque()
        self._lead, self._is_busy = 0, False

    def __len__(self) -> int:
        return len(self._jobs)

    @property
    def is_short(self) -> bool:
        """Whether helpers are about to run out of groups."""
        return len(self._jobs) <= self._lead

    def extend(self, opened: Opened, *, is_busy: bool) -> None:
        self._jobs.extend(map(_Job, opened.groups))
        self._lead, self._is_busy = opened.lead, is_busy

    def take(self, offer: Callable[[Callable[[], object], int], None] | None) -> Group:
        """The next group. `offer` passes work to a helper. Without it, nothing is gathered ahead."""
        first, ahead = self._jobs.popleft(), []
        if offer:
            ahead = list(islice(self._jobs, self._lead))
            for job in ahead:
                if not job.is_offered:
                    job.is_offered = True
                    offer(job.run, _BUSY_HELPERS if self._is_busy else 1)
        first.run()
        # A helper that keeps a busy trainer waiting most likely needs only the GIL to finish.
        for job in () if self._is_busy else ahead:
            if not first.is_done:
                job.run()
        return first.result()
