"""Telling the server how fast batches are handed out, which requests that are made ahead do not show."""

import os
import sys
import threading
import time
import uuid
from collections.abc import Mapping
from contextlib import closing, suppress
from functools import lru_cache
from typing import Any

from .._http.pool import Interrupter
from .._http.transport import Transport
from .._meter import Meter, Run
from .._sources.base import BatchSource
from ..errors import Closed, Error, Overloaded, Unreachable

_REPORTED = {"X-Pace-Reported": "1"}

_PERIOD_SECONDS = 1.0
_LONGEST_PERIOD_SECONDS = 300.0  # between refused reports, since the server may get upgraded
# A newer report is soon worth more than a retry. A busy server gets extra time, so that it is spared both.
_TIMEOUT_SECONDS, _EXTRA_SECONDS = 1.0, 4.0
_FAREWELL_SECONDS = 0.25


class Reporter:
    """Reports for all of one process's iterators over one dataset or buffer.

    They share it, so that a trainer with a new iterator for each epoch stays one trainer.
    """

    def __init__(self, route: str):
        self.meter = Meter()
        # For the requests that the server should not count. It counts them if it has refused a report.
        self.headers: Mapping[str, str] = _REPORTED
        self._path, self._trainer = f"{route}/pace", uuid.uuid4().hex
        self._period = _PERIOD_SECONDS
        self._due = time.monotonic() + self._period
        self._has_farewell = False

    def keep_reporting(self, transport: Transport, interrupter: Interrupter) -> None:
        """Each iterator runs this in a thread until it ends. Whichever thread is first sends a report."""
        own: Transport | None = None
        try:
            while not interrupter.interrupted.wait(self._due - time.monotonic()):
                if (now := time.monotonic()) < self._due:
                    continue
                self._due = now + _PERIOD_SECONDS
                if (run := self.meter.run()) and now < run.until:
                    own = own or transport.apart(_TIMEOUT_SECONDS)
                    self._send(own, run, interrupter)
                    self._due = now + self._period
        except Error:  # mostly `Closed`, since the iterator has ended
            self._due = 0.0  # another iterator makes up for it
        finally:
            if own:
                own.close()

    def plan_farewell(self, transport: Transport) -> None:
        """Have a child process report its end.

        A DataLoader replaces its workers for each epoch, and the old ones would count beside the new.
        """
        processes = sys.modules.get("multiprocessing")
        if processes and processes.parent_process() and not self._has_farewell:
            from multiprocessing.util import Finalize  # its children run no `atexit` handlers

            self._has_farewell = True
            Finalize(None, self._say_farewell, [transport], exitpriority=0)

    def _say_farewell(self, transport: Transport) -> None:
        def send(run: Run) -> None:
            with suppress(Error), closing(transport.apart(_TIMEOUT_SECONDS)) as own:
                self._send(own, run._replace(until=run.end), None)

        if self.headers and (run := self.meter.run()) and time.monotonic() < run.until:
            with suppress(RuntimeError):  # no thread may start once the interpreter is shutting down
                thread = threading.Thread(target=send, args=[run], name="replayserve-pace", daemon=True)
                thread.start()
                thread.join(_FAREWELL_SECONDS)

    def _send(self, transport: Transport, run: Run, interrupter: Interrupter | None) -> None:
        start, end, until, batches, nbytes = run.shifted(-time.monotonic())
        report = {"trainer": self._trainer, "start": start, "end": end, "until": until}
        report |= {"batches": batches, "bytes": nbytes}
        options: dict[str, Any] = {
            "frequent": True,
            "extra_seconds": _EXTRA_SECONDS,
            "interrupter": interrupter,
        }
        try:
            transport.request_json("POST", self._path, report, **options)
            self.headers, self._period = _REPORTED, _PERIOD_SECONDS
        except Closed:
            raise
        except (Unreachable, Overloaded):
            pass
        except Error:  # from an older server, or from a proxy that lets only known routes through
            self.headers, self._period = {}, min(4 * self._period, _LONGEST_PERIOD_SECONDS)


def reporter_of(source: BatchSource) -> Reporter:
    reporter = _reporter(os.getpid(), source.transport.url, source.route)
    reporter.plan_farewell(source.transport)
    return reporter


@lru_cache(256)
def _reporter(_pid: int, _url: str, route: str) -> Reporter:
    return Reporter(route)
