"""One cache, bounded in bytes, for everything that is derived from stored data."""

import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeVar

from ..refusals import Abandoned

logger = logging.getLogger("replayserve")

Value = TypeVar("Value")
Key = tuple[Any, ...]

_ENTRY_BYTES = 16 << 10  # generous for the Python objects around an entry's arrays
# An entry is large above this share of the cache, and in use for this long after it was asked for.
_LARGE_SHARE, _IN_USE_SECONDS = 1 / 16, 60
_OVERFLOW_ENTRIES = 8  # a request needs up to three: its view, its windows and its returns


@dataclass(slots=True)
class _Entry:
    value: Any
    nbytes: int
    used_at: float


class DerivedCache:
    """A cache that evicts the least recently used entry first. Values must be bytes or have `nbytes`.

    Rebuilding a large table costs a hundred times what a batch does. So a few that are in use but do not
    fit are kept beyond `max_bytes`, in the *overflow*, and the log says so.
    """

    def __init__(self, max_bytes: int):
        self.max_bytes = max_bytes
        self.hits = self.misses = 0
        self._entries: OrderedDict[Key, _Entry] = OrderedDict()
        self._entries_bytes = 0
        self._overflow: OrderedDict[Key, _Entry] = OrderedDict()
        self._warned_at = -float("inf")
        self._building: dict[Key, Future[Any]] = {}
        self._lock = threading.Lock()

    @property
    def nbytes(self) -> int:
        with self._lock:
            return self._entries_bytes + sum(entry.nbytes for entry in self._overflow.values())

    def peek(self, key: Key) -> Any:
        """The value, or None. Never waits for a build."""
        with self._lock:
            for entries in (self._entries, self._overflow):
                if entry := entries.get(key):
                    entries.move_to_end(key)
                    entry.used_at = time.monotonic()
                    self.hits += 1
                    return entry.value
        return None

    def get(self, key: Key, build: Callable[[], Value]) -> Value:
        """The value, built once however many threads ask at the same time."""
        while (value := self.peek(key)) is None:
            mine: Future[Any] = Future()
            with self._lock:
                building = self._building.setdefault(key, mine)
                self.misses += building is mine
            if building is mine:
                return self._build(key, build, mine)
            # If the builder's client left, the loop goes round again and this thread takes over the build.
            if not isinstance(building.exception(), Abandoned):
                return building.result()
        return value

    def drop(self, unwanted: Callable[[Key], bool]) -> None:
        with self._lock:
            for key in filter(unwanted, [*self._entries, *self._overflow]):
                self._remove(key)

    def drop_idle_overflow(self) -> None:
        with self._lock:
            for key in [key for key, entry in self._overflow.items() if not _is_in_use(entry)]:
                self._remove(key)

    def _build(self, key: Key, build: Callable[[], Value], result: Future[Any]) -> Value:
        try:
            try:
                value = build()
                self._add(key, value)
            finally:
                with self._lock:
                    del self._building[key]
        except BaseException as error:
            result.set_exception(error)
            raise
        result.set_result(value)
        return value

    def _add(self, key: Key, value: Any) -> None:
        size = _ENTRY_BYTES + (len(value) if isinstance(value, bytes) else value.nbytes)
        entry = _Entry(value, size, time.monotonic())
        with self._lock:
            self._remove(key)
            if size > self.max_bytes:
                self._keep_in_overflow(key, entry)
                return
            self._entries[key] = entry
            self._entries_bytes += size
            while self._entries_bytes > self.max_bytes:
                key, entry = self._entries.popitem(last=False)
                self._entries_bytes -= entry.nbytes
                if entry.nbytes > self.max_bytes * _LARGE_SHARE and _is_in_use(entry):
                    self._keep_in_overflow(key, entry)

    def _remove(self, key: Key) -> None:
        self._overflow.pop(key, None)
        if entry := self._entries.pop(key, None):
            self._entries_bytes -= entry.nbytes

    def _keep_in_overflow(self, key: Key, entry: _Entry) -> None:
        self._overflow[key] = entry
        if len(self._overflow) > _OVERFLOW_ENTRIES:
            self._overflow.popitem(last=False)
        if time.monotonic() - self._warned_at > 10 * _IN_USE_SECONDS:
            self._warned_at = time.monotonic()
            logger.warning(
                "the tables in use do not fit in cache_bytes, %s, so one of %s bytes is kept beyond it; "
                "raise that setting",
                f"{self.max_bytes:,}",
                f"{entry.nbytes:,}",
            )


def _is_in_use(entry: _Entry) -> bool:
    return time.monotonic() - entry.used_at < _IN_USE_SECONDS
