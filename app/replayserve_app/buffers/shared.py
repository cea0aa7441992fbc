"""A buffer shared by many requests: whose turn it is, and who must wait. Waiting holds no thread."""

import asyncio
import itertools
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, NamedTuple

from replayserve.errors import InvalidRequest, NotFound, Timeout

from ..refusals import Abandoned
from .buffer import Buffer
from .options import AddOptions

DEFAULT_TIMEOUT = 60.0
_KEPT_PLACES = 4096

# Called only if a request really has to wait. It lets go of what the request holds, and gives a future that
# is done once the request's client has left.
StartWaiting = Callable[[], "asyncio.Future[Any]"]


class _Obstacle(NamedTuple):
    """Why a request has to wait."""

    reason: str
    setting: str | None = None  # the setting of the buffer that holds it back, if one does


class SharedBuffer:
    def __init__(self, name: str, buffer: Buffer, key: str | None):
        self.name = name
        self.buffer = buffer
        self.key = key  # of the request that made it
        self.deleted = False
        self._turn = asyncio.Lock()
        self._long_turn: asyncio.Future[None] | None = None  # done when it is over
        self._change: asyncio.Future[None] | None = None  # what those who wait are woken by
        self._places = itertools.count(1)
        self._waiting_adds: list[int] = []  # their places
        self._kept_places: dict[
            str, tuple[int | None, int]
        ] = {}  # each writer's last sequence, and its place
        self._wanted: Counter[float] = Counter()  # rows that waiting samplers ask for

    @asynccontextmanager
    async def turn(self, start_waiting: StartWaiting | None = None) -> AsyncIterator[Buffer]:
        """Sole use of the buffer, so that no write comes between a plan and its gather."""
        while self._long_turn and start_waiting:
            departure = start_waiting()
            await asyncio.wait([self._long_turn, departure], return_when=asyncio.FIRST_COMPLETED)
            if departure.done():
                raise Abandoned
        async with self._turn:
            self._check_exists()
            self.buffer.catch_up()
            try:
                yield self.buffer
            finally:
                self._wake_all()

    @asynccontextmanager
    async def long_turn(self) -> AsyncIterator[Buffer]:
        """A turn that may last minutes, which other requests really have to wait for. One at a time."""
        over = self._long_turn = asyncio.get_running_loop().create_future()
        try:
            async with self.turn() as buffer:
                yield buffer
        finally:
            self._long_turn = None
            over.set_result(None)

    @staticmethod
    def deadline(timeout: float | None) -> float:
        return time.monotonic() + (DEFAULT_TIMEOUT if timeout is None else timeout)

    async def wait_to_sample(self, rows: int, deadline: float, start_waiting: StartWaiting) -> None:
        """Like all waits, this is called in a turn, which others get meanwhile."""
        if self._sample_obstacle(rows):
            with self._wanting(rows):
                await self._wait(lambda: self._sample_obstacle(rows), deadline, start_waiting)

    async def wait_to_add(self, options: AddOptions, start_waiting: StartWaiting) -> None:
        """Adds go in the order in which they first came. The SDK waits in short requests, so an add that is
        sent again keeps its place.
        """
        place, deadline = self._place_of(options), self.deadline(options.timeout)

        def obstacle() -> _Obstacle | None:
            is_behind = time.monotonic() < deadline and min(self._waiting_adds) < place
            return self._add_obstacle() or (_Obstacle("earlier adds go first") if is_behind else None)

        self._waiting_adds.append(place)
        try:
            await self._wait(obstacle, deadline, start_waiting)
        finally:
            self._waiting_adds.remove(place)

    async def wait_for_more(self, deadline: float, start_waiting: StartWaiting, *, may_wait: bool) -> None:
        """After a draw has found nothing. Only a call that gave a time-out waits for that to change."""
        buffer = self.buffer
        reason = "it is empty"
        if buffer.size:
            reason = f"none of its {buffer.size} steps has a priority above 0 and a whole window or stack"
        if not may_wait:
            raise InvalidRequest(
                f"cannot sample from buffer {self.name!r}: {reason}. Add steps, or give a timeout to wait"
            )
        changes = buffer.changes
        with self._wanting(math.inf):
            await self._wait(
                lambda: _Obstacle(reason) if buffer.changes == changes else None, deadline, start_waiting
            )

    def _place_of(self, options: AddOptions) -> int:
        if options.writer is None:
            return next(self._places)
        sequence, place = self._kept_places.pop(options.writer, (None, 0))
        if sequence != options.sequence:
            place = next(self._places)
        self._kept_places[options.writer] = options.sequence, place
        if len(self._kept_places) > _KEPT_PLACES:
            del self._kept_places[next(iter(self._kept_places))]
        return place

    @contextmanager
    def _wanting(self, rows: float) -> Iterator[None]:
        self._wanted[rows] += 1
        self._wake_all()  # an add that was held back may now be needed
        try:
            yield
        finally:
            self._wanted -= Counter([rows])

    def _wake_all(self) -> None:
        if self._change:
            self._change.set_result(None)
            self._change = None

    async def _wait(
        self, obstacle: Callable[[], _Obstacle | None], deadline: float, start_waiting: StartWaiting
    ) -> None:
        while not self.deleted and (found := obstacle()):
            if (seconds := deadline - time.monotonic()) <= 0:
                timeout = Timeout(
                    f"the timeout passed while waiting for buffer {self.name!r}: {found.reason}"
                )
                timeout.setting = found.setting
                raise timeout
            departure = start_waiting()
            change = self._change = self._change or asyncio.get_running_loop().create_future()
            self._turn.release()
            try:
                await asyncio.wait([change, departure], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            finally:
                await self._turn.acquire()
            if departure.done():  # or rows drawn for nobody would count towards samples_per_insert
                raise Abandoned
            self.buffer.catch_up()
        self._check_exists()

    def _check_exists(self) -> None:
        if self.deleted:
            raise NotFound(f"buffer {self.name!r} was deleted")

    def _credit(self, ratio: float) -> float:
        """Rows that sampling is behind."""
        return (self.buffer.next_id - self.buffer.first_id) * ratio - self.buffer.sampled

    def _sample_obstacle(self, rows: float) -> _Obstacle | None:
        settings, size = self.buffer.settings, self.buffer.size
        if size < settings.min_size:
            return _Obstacle(f"it has {size} steps, and min_size is {settings.min_size}", "min_size")
        if settings.samples_per_insert and rows > self._credit(settings.samples_per_insert) + settings.slack:
            return self._rate_limit("too few steps were added")
        return None

    def _add_obstacle(self) -> _Obstacle | None:
        settings = self.buffer.settings
        if not settings.samples_per_insert or self.buffer.size < max(settings.min_size, 1):
            return None
        # A batch larger than twice the slack could otherwise leave both sides waiting.
        if self._credit(settings.samples_per_insert) <= settings.slack or (
            self._wanted and self._sample_obstacle(max(self._wanted))
        ):
            return None
        return self._rate_limit("sampling has fallen behind")

    def _rate_limit(self, cause: str) -> _Obstacle:
        ratio = self.buffer.settings.samples_per_insert
        return _Obstacle(f"samples_per_insert is {ratio:g}, and {cause}", "samples_per_insert")
