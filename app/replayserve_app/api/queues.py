"""Making requests wait for their turn. A wait ends early if the client disconnects."""

import asyncio
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TypeVar
from weakref import WeakValueDictionary

from starlette.requests import Request

from ..refusals import Abandoned
from ..runtime.threads import Pool
from .admission import Admission

Result = TypeVar("Result")


class Queues:
    def __init__(self, admission: Admission):
        self._admission = admission
        self._locks: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    def turn(self, request: Request, subject: Hashable) -> AbstractAsyncContextManager[None]:
        """Requests about one subject go one at a time, so that those that wait hold no thread or slot."""
        return self.holding(request, self._locks.setdefault(subject, asyncio.Lock()))

    async def run_in_turn(
        self, request: Request, subject: Hashable, pool: Pool, work: Callable[[], Result]
    ) -> Result:
        """Do `work` in `pool` once it is this request's turn at `subject`.

        Raises `Abandoned` if the client leaves first. Work that has not begun by then is dropped.
        """
        async with self.turn(request, subject):
            left = self._admission.start_waiting(request)  # this may refuse, so it precedes the work
            done = pool.run(work)
            try:
                await asyncio.wait([done, left], return_when=asyncio.FIRST_COMPLETED)
            finally:
                was_unfinished = done.cancel()  # this also takes it out of the pool's queue
            if was_unfinished:
                raise Abandoned
            return done.result()

    @asynccontextmanager
    async def holding(self, request: Request, lock: asyncio.Lock | asyncio.Semaphore) -> AsyncIterator[None]:
        acquiring = asyncio.ensure_future(lock.acquire())
        try:
            await asyncio.sleep(0)  # try it first, since `locked()` ignores requests that are already queued
            if not acquiring.done():
                left = self._admission.start_waiting(request)
                await asyncio.wait([acquiring, left], return_when=asyncio.FIRST_COMPLETED)
                if left.done():
                    raise Abandoned
            yield
        finally:
            if not acquiring.cancel():
                lock.release()
