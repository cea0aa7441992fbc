"""The threads that keep blocking work off the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import loky

Result = TypeVar("Result")

# Unlike `os.cpu_count`, this respects a container's CPU quota and the process's affinity.
CORES: int = loky.cpu_count()


class Pool(ThreadPoolExecutor):
    def run(self, work: Callable[..., Result], *arguments: Any) -> "asyncio.Future[Result]":
        return asyncio.wrap_future(self.submit(work, *arguments))


class Threads:
    """A pool for each kind of work, so that slow work holds up only its own kind."""

    def __init__(self) -> None:
        self.gathering = Pool(min(32, CORES + 1), "gather")  # for work that grows with a request's size
        self.lookups = Pool(8, "look-up")  # for work that may wait for the disk, but reads no whole column
        self.views = Pool(8, "derive")
        self.statistics = Pool(4, "summarise")

    def close(self) -> None:
        """Shut the pools down. This waits only for the gathering pool, which may be writing to a buffer."""
        for pool in (self.gathering, self.lookups, self.views, self.statistics):
            pool.shutdown(wait=pool is self.gathering, cancel_futures=True)
