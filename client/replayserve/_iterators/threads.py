"""The threads behind an iterator. They never refer to it, so dropping the iterator ends them."""

import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any

from .._forks import ProcessBound
from .._http.pool import Interrupter
from .._sources.base import BatchSource, Fetched
from .reports import reporter_of

Work = Callable[[], object]


class FetchThreads(ProcessBound):
    """Fetches in daemon threads, because an executor's threads would delay an exit while they retry.

    Further threads gather, so that a request that stalls holds up no batch that is already planned. One
    more reports the trainer's pace.
    """

    def __init__(self, source: BatchSource, count: int):
        super().__init__()
        self._source = source
        self._interrupter = Interrupter()
        self._fetches: SimpleQueue[Work | None] = SimpleQueue()
        self._helpers: list[SimpleQueue[Work | None]] = []
        self._threads: dict[threading.Thread, SimpleQueue[Work | None]] = {}
        self._offers = 0
        self._start(self._fetches, count)
        self._reporter, reports = reporter_of(source), SimpleQueue[Work | None]()
        self.meter = self._reporter.meter
        reports.put(partial(self._reporter.keep_reporting, source.transport, self._interrupter))
        self._start(reports, 1)

    def submit(self, position: Mapping[str, Any]) -> Future[Fetched]:
        future: Future[Fetched] = Future()
        self._fetches.put(partial(self._fetch, future, position))
        return future

    def fetch_here(self, position: Mapping[str, Any]) -> Fetched:
        """Fetch in the caller's thread, such that `stop` interrupts it too."""
        return self._source.fetch(position, self._interrupter, headers=self._reporter.headers)

    def offer_gather(self, work: Work, helpers: int) -> None:
        """Pass work to the first `helpers` of the gathering threads, in turn."""
        while len(self._helpers) < helpers:
            self._helpers.append(SimpleQueue())
            self._start(self._helpers[-1], 1)
        self._offers += 1
        self._helpers[self._offers % helpers].put(work)

    def stop(self) -> None:
        if self.is_inherited:
            return
        self._interrupter.interrupt()
        for queue in self._threads.values():
            queue.put(None)
        if threading.current_thread() not in self._threads:  # a garbage collection can run anywhere
            for thread in self._threads:
                thread.join(6)  # only a connection attempt cannot be interrupted, and it ends before this

    def _start(self, queue: "SimpleQueue[Work | None]", count: int) -> None:
        for _ in range(count):
            thread = threading.Thread(
                target=self._work, args=[queue], name="replayserve-prefetch", daemon=True
            )
            thread.start()
            self._threads[thread] = queue

    def _work(self, queue: "SimpleQueue[Work | None]") -> None:
        while (work := queue.get()) and not self._interrupter.interrupted.is_set():
            work()
            del work  # free the batches' memory now, and not when the next work comes

    def _fetch(self, future: Future[Fetched], position: Mapping[str, Any]) -> None:
        try:
            future.set_result(self.fetch_here(position))
        except BaseException as error:
            future.set_exception(error)
            del future  # break the reference cycle between the error and this frame
