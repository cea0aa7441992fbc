"""An iterator over one series of batches, which fetches ahead."""

import math
import secrets
import time
import weakref
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

from .._arrays.nesting import map_leaves
from .._sources.base import BatchSource, FetchAgain, Fetched, Place
from ..batch import MiniBatch
from ..errors import Closed, Error, InvalidRequest, TooLarge
from .groups import GroupQueue, Pace
from .state import check_state, state_of
from .threads import FetchThreads

Batch = TypeVar("Batch", bound=MiniBatch)

_THREADS = 3  # on loopback, neither fewer nor more threads give more batches a second
_GROWTH = 4  # requests start at one batch, so that the first arrives soon, and grow by this factor
_LEAST_OVERLAPPING = 16  # with a lower `prefetch`, one request is under way at a time


def check_not_negative(**options: float | None) -> None:
    """Raise `InvalidRequest` unless each option is None, or finite and at least 0."""
    for name, value in options.items():
        if value is not None and not 0 <= value < math.inf:
            raise InvalidRequest(f"{name} is {value}; it must be 0 or more")


def _direct_size(source: BatchSource, prefetch: int | None) -> int:
    """How many batches a trainer that is mostly waiting fetches at once in its own thread, or 0 for none.

    Such a trainer has no work that could hide a request. With a small `prefetch`, it is better off with
    the fewest requests: one for the batch that it needs and all that it may have ahead. Timing then decides
    the size of requests, so this is not for the draws of a buffer that depend on it, which reject candidates.
    Nor is it for a rate limit, which would hold back the batch that is needed for the sake of the later ones.
    """
    if source.kind == "windows" or source.options.get("full_stacks_only") or source.is_rate_limited:
        return 0
    return prefetch + 1 if prefetch and prefetch < _LEAST_OVERLAPPING else 0


class BatchIterator(Generic[Batch]):
    """The batches of one series, from `batches()` or `window_batches()`.

    Its whole state is the seed and the number of batches handed out. `next` raises the errors of `sample`,
    and `Closed` once the client is closed. After an error it keeps its position, so `next` may be called
    again.
    """

    def __init__(
        self, source: BatchSource, seed: int | None, step: int, epochs: float | None, prefetch: int | None
    ):
        options = source.options
        for name in options.keys() & {"indices", "n_batches"}:
            raise InvalidRequest(f"an iterator does not take {name}; use take() or sample()")
        if seed is None and options.get("world_size", 1) != 1:
            raise InvalidRequest("world_size above 1 needs a seed, the same for every rank")
        if epochs is not None and options.get("order", "uniform") == "uniform":
            raise InvalidRequest(
                "epochs needs order='shuffled' or order='sequential'; uniform draws have no epochs"
            )
        check_not_negative(step=step, epochs=epochs, prefetch=prefetch)
        self._source, self._epochs, self._prefetch = source, epochs, prefetch
        self._seed = secrets.randbelow(2**53) if seed is None else seed
        self._step = self._requested = step
        self._closed = False
        self._end = math.inf  # with `epochs`, the first reply tells
        # These count batches per request. `_size` is for the next request and grows to `_fitting`, which
        # is at most `_largest`, the limit that `prefetch` and the server set.
        self._size = self._fitting = 1
        # Asking for half of `prefetch` lets requests overlap. A small `prefetch` is asked for nearly whole,
        # since a request costs more than a few batches do.
        self._largest = max(prefetch // 2, min(prefetch - 1, 8), 1) if prefetch else math.inf
        self._direct_size, self._is_direct = _direct_size(source, prefetch), False
        self._ready: deque[Batch] = deque()
        self._pending: deque[tuple[Future[Fetched], int]] = deque()
        self._groups = GroupQueue()  # the batches between `_ready` and `_pending`
        self._pace, self._requests_ahead = Pace(), 1
        self._last_rows: int | None = None  # with `epochs`, the last batch may be short
        self._batch_bytes = 0.0  # what each batch of the latest reply took to send
        self._threads: FetchThreads | None = None

    @property
    def gather(self) -> Place:
        """Where the batches are gathered: "server", "trainer" or "device".

        With "auto", finding that out before the first batch takes a request, and may raise what `next` does.
        """
        return self._source.gather

    def __iter__(self) -> "BatchIterator[Batch]":
        return self

    def __next__(self) -> Batch:
        if not self._ready:
            self._wait_for_batches()
        self._step += 1
        batch = self._ready.popleft()
        if self._threads:  # without them, each batch is a request, which the server counts itself
            self._threads.meter.note(time.monotonic(), 1.0, self._batch_bytes)
        if self._prefetch and not self._is_direct:
            self._ask_ahead()
        return batch

    def state_dict(self) -> dict[str, Any]:
        """The seed, the number of batches handed out, the fingerprint and the options, as JSON values."""
        return state_of(self._source, self._seed, self._step, self._epochs)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a `state_dict()`, so that the next batch is the one that would have come then.

        Raises:
            FingerprintMismatch: The state was saved with other data.
            InvalidRequest: It was saved with other options, or is not a state.
        """
        check_state(state, self.state_dict())
        self._stop_threads()
        self._ready.clear()
        self._seed, self._step = state["seed"], state["step"]

    def close(self) -> None:
        """End the iteration and its threads, and send a buffer's waiting priority updates."""
        self._closed = True
        self._stop_threads()
        self._ready.clear()
        self._source.flush()

    def __enter__(self) -> "BatchIterator[Batch]":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        ahead = {"_ready": deque(), "_groups": GroupQueue(), "_pending": deque(), "_pace": Pace()}
        return self.__dict__ | ahead | {"_finalizer": None, "_threads": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Release 0.1.0 called the source `_fetcher`, and lacked some attributes.
        absent: dict[str, Any] = {"_threads": None, "_requests_ahead": 1, "_last_rows": None}
        absent |= {"_groups": GroupQueue(), "_pace": Pace(), "_source": state.pop("_fetcher", None)}
        self.__dict__ = absent | {"_direct_size": 0, "_batch_bytes": 0.0} | state | {"_is_direct": False}

    def _wait_for_batches(self) -> None:
        needed_at = time.perf_counter()
        while not self._ready:
            if self._closed and self._source.transport.closed:
                raise Closed("the client is closed")
            if self._closed or self._step >= self._end:
                self._stop_threads()
                raise StopIteration
            count = 1
            try:
                if self._threads is not None and self._threads.is_inherited:
                    self._stop_threads()
                if self._prefetch == 0:
                    self._take_in(self._source.fetch({"seed": self._seed, "step": self._step}))
                elif self._is_direct and self._threads and not (self._groups or self._pending):
                    count = int(min(self._direct_size, self._end - self._step))
                    position = {"seed": self._seed, "step": self._step, "n_batches": count}
                    fetched, self._requested = self._threads.fetch_here(position), self._step + count
                    count = 1
                    self._take_in(fetched)
                while not self._groups or self._may_open_early():
                    self._ask_ahead(needed=True)
                    future, count = self._pending[0]
                    fetched, count = future.result(), 1  # a later refusal is not about the request's size
                    self._take_in(fetched)
                    self._pending.popleft()
                self._take_group()
                self._pace.record(needed_at, time.perf_counter())
            except BaseException as error:
                self._stop_threads()
                if isinstance(error, TooLarge) and count > 1:
                    self._fitting = self._largest = count // 2
                    self._direct_size = 0
                elif isinstance(error, Error):
                    # A copy, since the original and its future form a cycle that would keep `self` alive.
                    raise type(error)(error.detail, error.status, error.code) from error.__cause__
                elif not isinstance(error, FetchAgain):
                    raise

    def _may_open_early(self) -> bool:
        """Whether the next plan is here, and the threads that gather ahead are about to need it."""
        if not (self._groups.is_short and self._pending):
            return False
        future = self._pending[0][0]
        return future.done() and future.exception() is None

    def _take_in(self, fetched: Fetched) -> None:
        is_busy = self._pace.is_busy()
        opened = fetched.open(is_busy)
        self._groups.extend(opened, is_busy=is_busy)
        self._batch_bytes = fetched.wire_bytes / fetched.meta["n_batches"]
        self._fitting, self._requests_ahead = int(min(opened.fitting, self._largest)), opened.requests_ahead
        self._size = min(max(self._size, _GROWTH), self._fitting)
        self._is_direct = not is_busy and 0 < self._direct_size <= opened.fitting
        if self._epochs is not None:
            rows, batch_size = (
                math.ceil(self._epochs * fetched.meta["total_items"]),
                fetched.meta["batch_size"],
            )
            world_size = self._source.options.get("world_size", 1)
            self._end = end = -(-rows // (batch_size * world_size))
            self._last_rows = rows - (end - 1) * batch_size if world_size == 1 else None

    def _take_group(self) -> None:
        if self._prefetch is None:
            self._ask_ahead()
        batches = self._groups.take(self._threads.offer_gather if self._threads else None).hand_over()
        if self._step + len(batches) >= self._end:
            del batches[max(0, int(self._end) - self._step) :]
            if batches and self._last_rows is not None:
                last = vars(batches[-1])
                last.update(map_leaves(lambda field: field[: self._last_rows], last))
        self._ready.extend(batches)

    def _ask_ahead(self, *, needed: bool = False) -> None:
        """Submit requests ahead of need. With `needed`, only make sure that the next batch is requested."""
        if self._threads is not None and self._threads.is_inherited:
            self._stop_threads()
        if self._threads is None:
            self._threads = FetchThreads(self._source, _THREADS)
            self._finalizer = weakref.finalize(self, self._threads.stop)
            self._source.transport.close_with(self)
            self._requested, self._size = self._step + len(self._ready), 1
        while len(self._pending) < (1 if needed else self._requests_ahead) and self._requested < self._end:
            count = int(min(self._size, self._end - self._requested))
            if not needed and self._prefetch and self._requested + count > self._step + self._prefetch:
                return
            position = {"seed": self._seed, "step": self._requested, "n_batches": count}
            self._pending.append((self._threads.submit(position), count))
            self._requested += count
            self._size = min(self._size * _GROWTH, self._fitting)

    def _stop_threads(self) -> None:
        if self._threads is not None:
            self._threads = None
            self._finalizer()
        self._groups = GroupQueue()
        self._pending.clear()
