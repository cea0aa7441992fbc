"""Jobs read or write a whole dataset. This limits their number and scratch space, and stops them."""

import asyncio
import os
import shutil
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Hashable
from concurrent.futures import FIRST_COMPLETED, Future
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TypeVar

from starlette.requests import Request

from replayserve.errors import Error, Overloaded

from ..stopping import run_until
from ..store.scratch import Scratch
from .admission import Admission, departure
from .queues import Queues

Result = TypeVar("Result")

_MEASURE_SECONDS = 0.25
_LOOK_SECONDS, _GRACE_SECONDS = 0.1, 2
_SCRATCH_SHARE = 0.8  # of the free space, unless max_scratch_bytes is set


class Jobs:
    def __init__(self, max_jobs: int, admission: Admission, queues: Queues):
        self.running = 0
        self._max_jobs, self._admission, self._queues = max_jobs, admission, queues
        self._slots = asyncio.Semaphore(max_jobs)
        # Exports need only a read token, so they leave about a quarter of the slots to writes.
        self._export_slots = asyncio.Semaphore(max_jobs - (max_jobs + 2) // 4)
        self._untaken: deque[Path] = deque(maxlen=max_jobs)

    def check_slot(self, *, is_export: bool = False) -> None:
        """Refuse a job if all slots are taken, so that its client does not send a large body in vain."""
        if self._slots.locked() or (is_export and self._export_slots.locked()):
            raise Overloaded(
                f"the server is running {self.running} imports and exports, which is all that its max_jobs, "
                f"{self._max_jobs}, allows; retry"
            )

    @asynccontextmanager
    async def slot(self, request: Request, written: Hashable | None) -> AsyncIterator[None]:
        """Wait for a job slot and hold it.

        `written` identifies what the job writes, so that jobs with the same target run one at a time. It is
        None for an export.
        """
        queues = self._queues
        first = (
            queues.holding(request, self._export_slots) if written is None else queues.turn(request, written)
        )
        async with first, queues.holding(request, self._slots):
            self.running += 1
            request.scope["is_waiting"] = False
            try:
                yield
            finally:
                self.running -= 1

    @asynccontextmanager
    async def scratch_folder(self, scratch: Scratch) -> AsyncIterator[Path]:
        holder = scratch.folder()
        folder = await asyncio.to_thread(holder.__enter__)
        try:
            budget = self._admission.scratch
            if budget.is_soft:
                free = (await asyncio.to_thread(shutil.disk_usage, folder)).free
                budget.max_bytes = int((free + budget.nbytes) * _SCRATCH_SHARE)
            yield folder
        finally:
            await asyncio.to_thread(holder.__exit__, None, None, None)  # deleting gigabytes takes a while

    async def count_scratch(self, request: Request, folder: Path) -> None:
        """Charge the size of `folder` to the request. Formats differ too much to estimate it beforehand."""
        self._admission.scratch.resize(request.scope, await asyncio.to_thread(_bytes_in, folder))

    async def wait_until_taken(self, result: Path, seconds: float) -> None:
        """Wait for a request, which may be another process's, to move a job's `result` away.

        The wait ends after `seconds`, or sooner if scratch space runs short or `max_jobs` newer results wait.
        """
        started = time.monotonic()
        self._untaken.append(result)
        while result in self._untaken:
            await asyncio.sleep(_LOOK_SECONDS)
            most = min(seconds, _GRACE_SECONDS) if self._admission.scratch.is_short else seconds
            if time.monotonic() - started > most or not await asyncio.to_thread(result.exists):
                with suppress(ValueError):
                    self._untaken.remove(result)

    async def run(self, request: Request, work: Callable[[], Result], scratch: Path | None = None) -> Result:
        """Do `work` in a thread. The caller must hold a `slot`.

        The work is stopped if the client leaves, or if the folder `scratch` outgrows the scratch budget.
        """
        stop, left = threading.Event(), departure(request)
        done = asyncio.wrap_future(_in_own_thread(stop, work))
        pause = _MEASURE_SECONDS
        try:
            while not (await asyncio.wait([done, left], timeout=pause, return_when=FIRST_COMPLETED))[0]:
                if scratch:
                    started = time.monotonic()
                    await self.count_scratch(request, scratch)
                    pause = max(_MEASURE_SECONDS, 10 * (time.monotonic() - started))
        except Error:
            stop.set()
            await asyncio.wait([done])
            if done.exception():  # otherwise the work finished before it was stopped, and its result stands
                raise
        finally:
            stop.set()
        return await done  # even a stopped job needs its scratch folder and its slot until its thread ends


def _in_own_thread(stop: threading.Event, work: Callable[[], Result]) -> Future[Result]:
    """Start `work` in a daemon thread. A job is safe to cut short, and a pool would delay a shutdown."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(run_until(stop, work))
        except BaseException as error:
            future.set_exception(error)

    future.set_running_or_notify_cancel()
    threading.Thread(target=run, name="job", daemon=True).start()
    return future


def _bytes_in(folder: Path) -> int:
    total = 0
    for place, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += os.lstat(os.path.join(place, name)).st_size
    return total
