"""The one place that knows about forks.

A forked child inherits its parent's objects, but none of their threads, and it shares their sockets with the
parent. So it must neither use nor close them.
"""

import os
from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")

_noted_pid = os.getpid()


def _note_pid() -> None:
    global _noted_pid
    _noted_pid = os.getpid()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_pid)


class ProcessBound:
    """The base of an object whose threads or sockets belong to the process that made it."""

    def __init__(self) -> None:
        self._pid = os.getpid()

    @property
    def is_inherited(self) -> bool:
        return self._pid != os.getpid()

    def was_inherited(self) -> bool:
        """The same without a system call. Finalizers cannot use it, since they may run during the fork."""
        return self._pid != _noted_pid


class per_process(Generic[Value]):
    """Like `functools.cached_property`, but a forked child makes a value of its own."""

    def __init__(self, make: Callable[[Any], Value]):
        self._make, self._key = make, f"{make.__name__}_by_pid"

    def __get__(self, instance: Any, owner: type) -> Value:
        if instance is None:  # as `help` looks at it
            return self  # type: ignore[return-value]
        values, pid = instance.__dict__.setdefault(self._key, {}), os.getpid()
        if pid not in values:
            # No lock, since a fork could leave it held. Of threads that race here, all get the first value.
            values.setdefault(pid, self._make(instance))
            for inherited in values.copy().keys() - {pid}:
                values.pop(inherited, None)
        return values[pid]
