"""Waiting for one's turn, for no longer than the client stays."""

import asyncio
from collections.abc import AsyncIterator, Hashable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TypeVar
from weakref import WeakValueDictionary

from starlette.requests import Request

from ..refusals import Abandoned
from .admission import Admission

Result = TypeVar("Result")


class Queues:
    def __init__(self, admission: Admission):
        self._admission = admission
        self._locks: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    def turn(self, request: Request, subject: Hashable) -> AbstractAsyncContextManager[None]:
        """Requests about one subject go one at a time, so that those that wait hold no thread or slot."""
        return self.holding(request, self._locks.setdefault(subject, asyncio.Lock()))

    async def unless_abandoned(self, request: Request, done: asyncio.Future[Result]) -> Result:
        """Wait for work in a thread. If the client leaves first, work that has not begun is dropped."""
        try:
            left = self._admission.start_waiting(request)
            await asyncio.wait([done, left], return_when=asyncio.FIRST_COMPLETED)
        finally:
            was_unfinished = done.cancel()
        if was_unfinished:
            raise Abandoned
        return done.result()

    @asynccontextmanager
    async def holding(self, request: Request, lock: asyncio.Lock | asyncio.Semaphore) -> AsyncIterator[None]:
        acquiring = asyncio.ensure_future(lock.acquire())
        try:
            await asyncio.sleep(0)  # `locked()` would not tell of others who are already waiting for it
            if not acquiring.done():
                left = self._admission.start_waiting(request)
                await asyncio.wait([acquiring, left], return_when=asyncio.FIRST_COMPLETED)
                if left.done():
                    raise Abandoned
            yield
        finally:
            if not acquiring.cancel():
                lock.release()
