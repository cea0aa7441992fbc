"""What the server does between requests, for as long as it runs."""

import asyncio
import logging
import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from ..buffers.durable import DurableBuffer
from ..buffers.shared import SharedBuffer
from .service import Service

logger = logging.getLogger("replayserve")


class Maintenance:
    def __init__(self, service: Service, watch_requests: Callable[[], Awaitable[None]]):
        """`watch_requests` is the HTTP layer's own periodic task."""
        self._service = service
        self._periods = {watch_requests: 0.5, self._follow_parent: 0.5, self._sweep: 1, self._save_buffers: 1}
        # Each buffer has its own task, so that a busy one does not hold up the saving of the others.
        self._saving: dict[SharedBuffer, asyncio.Task[None]] = {}

    @asynccontextmanager
    async def running(self, _app: object) -> AsyncIterator[None]:
        tasks = [asyncio.create_task(_repeat(task, seconds)) for task, seconds in self._periods.items()]
        yield
        for task in [*tasks, *self._saving.values()]:
            task.cancel()
        self._service.close()

    async def _follow_parent(self) -> None:
        if self._service.parent and os.getppid() != self._service.parent:
            os.kill(os.getpid(), signal.SIGTERM)

    async def _sweep(self) -> None:
        if self._service.ready:
            await self._service.look_up(self._service.datasets.sweep)

    async def _save_buffers(self) -> None:
        self._saving = {shared: task for shared, task in self._saving.items() if not task.done()}
        for shared in list(self._service.buffers.by_name.values()) if self._service.ready else ():
            has_unsaved = isinstance(shared.buffer, DurableBuffer) and shared.buffer.has_unsaved
            if has_unsaved and shared not in self._saving:
                self._saving[shared] = asyncio.create_task(self._service.upkeep(shared))


async def _repeat(task: Callable[[], Awaitable[None]], seconds: float) -> None:
    while True:
        await asyncio.sleep(seconds)
        try:
            await task()
        except Exception as error:
            logger.error("%s failed: %r", task.__name__.strip("_"), error)
