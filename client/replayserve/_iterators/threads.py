"""The threads behind an iterator. They never refer to it, so dropping the iterator ends them."""

import threading
from collections.abc import Mapping
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

from .._forks import ProcessBound
from .._http.pool import Interrupter
from .._sources.base import BatchSource, Fetched


class FetchThreads(ProcessBound):
    """Fetches in daemon threads, because an executor's threads would delay an exit while they retry."""

    def __init__(self, source: BatchSource, count: int):
        super().__init__()
        self._source = source
        self._interrupter = Interrupter()
        self._jobs: SimpleQueue[tuple[Future[Fetched], Mapping[str, Any]] | None] = SimpleQueue()
        self._threads = [
            threading.Thread(target=self._work, name="replayserve-prefetch", daemon=True)
            for _ in range(count)
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, position: Mapping[str, Any]) -> Future[Fetched]:
        future: Future[Fetched] = Future()
        self._jobs.put((future, position))
        return future

    def stop(self) -> None:
        if self.is_inherited:
            return
        self._interrupter.interrupt()
        for _ in self._threads:
            self._jobs.put(None)
        if threading.current_thread() not in self._threads:  # a garbage collection can run anywhere
            for thread in self._threads:
                thread.join(6)  # only a connection attempt cannot be interrupted, and it ends before this

    def _work(self) -> None:
        while job := self._jobs.get():
            future, position = job
            try:
                future.set_result(self._source.fetch(position, self._interrupter))
            except BaseException as error:
                future.set_exception(error)
            del job, future  # free the reply's memory now, and not when the next job comes
