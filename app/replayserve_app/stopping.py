"""Stopping long work in a thread once nobody waits for its result.

Loops that walk a whole dataset call `check_wanted` between pieces. The request behind the work is not passed
down to them, because the same loops also run from the command line, where there is none.
"""

import threading
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from typing import TypeVar

from .refusals import Abandoned

Result = TypeVar("Result")

_stop: ContextVar[threading.Event | None] = ContextVar("stop", default=None)


def run_until(stop: threading.Event, work: Callable[[], Result]) -> Result:
    """Do `work` in this thread. Once `stop` is set, its next `check_wanted` raises."""

    def run() -> Result:
        _stop.set(stop)
        check_wanted()
        return work()

    return copy_context().run(run)


def check_wanted() -> None:
    if (stop := _stop.get()) and stop.is_set():
        raise Abandoned
