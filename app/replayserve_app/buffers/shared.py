"""A buffer shared by many requests: whose turn it is, and who must wait. Waiting holds no thread."""

import asyncio
import itertools
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, NamedTuple

from replayserve.errors import InvalidRequest, NotFound, Timeout

from ..refusals import Abandoned
from .buffer import Buffer
from .options import AddOptions

DEFAULT_TIMEOUT = 60.0
_KEPT_PLACES = 4096

# This is called only if a request has to wait. It releases the resources that the request holds, and returns
# a future that completes when the request's client disconnects.
StartWaiting = Callable[[], "asyncio.Future[Any]"]


class _Obstacle(NamedTuple):
    """Why a request has to wait."""

    reason: str
    setting: str | None = None  # the setting of the buffer that holds it back, if one does


class SharedBuffer:
    def __init__(self, name: str, buffer: Buffer, key: str | None):
        self.name = name
        self.buffer = buffer
        self.key = key  # the idempotency key of the request that created the buffer
        self.deleted = False
        self._turn = asyncio.Lock()
        self._long_turn: asyncio.Future[None] | None = None  # completes when the long turn ends
        self._saving: asyncio.Future[None] | None = None  # completes when `save` is done with the journal
        self._change: asyncio.Future[None] | None = None  # completes to wake all waiting requests
        self._places = itertools.count(1)
        self._waiting_adds: list[int] = []  # their places in the queue
        # For each writer: the sequence number of its last add, and that add's place in the queue.
        self._kept_places: dict[str, tuple[int | None, int]] = {}
        self._wanted: Counter[float] = Counter()  # rows that waiting samplers ask for

    @asynccontextmanager
    async def turn(
        self, start_waiting: StartWaiting | None = None, *, writes: bool = False
    ) -> AsyncIterator[Buffer]:
        """Hold the buffer exclusively, so that no write comes between a plan and its gather.

        Whatever `writes` to the journal also waits for `save`, and lets draws go first meanwhile.
        """
        if writes:
            await self._wait_for_journal()
        while self._long_turn and start_waiting:
            departure = start_waiting()
            await asyncio.wait([self._long_turn, departure], return_when=asyncio.FIRST_COMPLETED)
            if departure.done():
                raise Abandoned
        async with self._turn:
            if writes:
                await self._wait_for_journal()
            self._check_exists()
            self.buffer.catch_up()
            try:
                yield self.buffer
            finally:
                self._wake_all()

    @asynccontextmanager
    async def long_turn(self) -> AsyncIterator[Buffer]:
        """Take a turn that may last minutes, during which other requests count as waiting.

        Callers must not start a long turn while another is in progress.
        """
        over = self._long_turn = asyncio.get_running_loop().create_future()
        try:
            async with self.turn() as buffer:
                yield buffer
        finally:
            self._long_turn = None
            over.set_result(None)

    async def save(self, start: Callable[[], Awaitable[None] | None]) -> None:
        """Call `start` in a turn, and await what it returns while only draws and priority updates go on.

        Syncing a journal can take a tenth of a second, which would otherwise stop every trainer.
        """
        async with self.turn(writes=True):
            if (work := start()) is None:
                return
            over = self._saving = asyncio.get_running_loop().create_future()
        try:
            await work
        finally:
            self._saving = None
            over.set_result(None)

    @staticmethod
    def deadline(timeout: float | None) -> float:
        return time.monotonic() + (DEFAULT_TIMEOUT if timeout is None else timeout)

    async def wait_to_sample(self, rows: int, deadline: float, start_waiting: StartWaiting) -> None:
        """Wait until `rows` may be drawn. Like all waits, it needs the turn and yields it meanwhile."""
        if self._sample_obstacle(rows):
            with self._wanting(rows):
                await self._wait(lambda: self._sample_obstacle(rows), deadline, start_waiting)

    async def wait_to_add(self, options: AddOptions, start_waiting: StartWaiting) -> None:
        """Wait until the rate limit allows an add, and all adds that arrived earlier have gone.

        The SDK splits a long wait into short requests, so an add that is sent again keeps its place.
        """
        place, deadline = self._place_of(options), self.deadline(options.timeout)

        def obstacle() -> _Obstacle | None:
            is_behind = time.monotonic() < deadline and min(self._waiting_adds) < place
            return self._add_obstacle() or (_Obstacle("earlier adds go first") if is_behind else None)

        self._waiting_adds.append(place)
        try:
            await self._wait(obstacle, deadline, start_waiting)
            await self._wait_for_journal()
        finally:
            self._waiting_adds.remove(place)

    async def wait_for_more(self, deadline: float, start_waiting: StartWaiting, *, may_wait: bool) -> None:
        """Wait for an add or an update after a draw found nothing, or raise unless it `may_wait`."""
        buffer = self.buffer
        reason = "it is empty"
        if buffer.size:
            reason = f"none of its {buffer.size} steps has a priority above 0 and a whole window or stack"
        if not may_wait:
            raise InvalidRequest(
                f"cannot sample from buffer {self.name!r}: {reason}. Add steps, or give a timeout to wait"
            )
        changes, obstacle = buffer.changes, _Obstacle(reason)
        with self._wanting(math.inf):
            await self._wait(lambda: obstacle if buffer.changes == changes else None, deadline, start_waiting)

    async def _wait_for_journal(self) -> None:
        while self._saving:
            await asyncio.shield(self._saving)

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
                error = Timeout(f"the timeout passed while waiting for buffer {self.name!r}: {found.reason}")
                error.setting = found.setting
                raise error
            departure = start_waiting()
            change = self._change = self._change or asyncio.get_running_loop().create_future()
            self._turn.release()
            try:
                await asyncio.wait([change, departure], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            finally:
                await self._turn.acquire()
            if departure.done():  # rows drawn for a departed client would count towards samples_per_insert
                raise Abandoned
            self.buffer.catch_up()
        self._check_exists()

    def _check_exists(self) -> None:
        if self.deleted:
            raise NotFound(f"buffer {self.name!r} was deleted")

    def _credit(self, ratio: float) -> float:
        """Return how many rows sampling is behind the target of `ratio` rows per added step."""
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
