"""An iterator over the batches of one stream, which fetches ahead."""

import json
import math
import os
import secrets
import weakref
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

from .._http.requests import to_json
from .._sources.replies import Fetched, Fetcher
from ..batch import MiniBatch
from ..errors import Closed, Error, FingerprintMismatch, InvalidRequest, TooLarge
from .threads import Workers

Batch = TypeVar("Batch", bound=MiniBatch)

_REQUEST_BYTES = 4 << 20
_SHARDED_REQUEST_BYTES = 8 << 20  # a call to each shard costs milliseconds, whatever its size
_THREADS = 3
_REQUESTS_AHEAD = 4
_GROWTH = 4
# Giving one of these is the same as leaving it out, so a saved state does not tell them apart.
_DEFAULTS = {
    "order": "uniform", "rank": 0, "world_size": 1, "float32": True, "n_frames": 1, "frame_padding": "zero",
    "return_gamma": 1, "n_steps": 1, "gamma": 0.99, "reward_timing": "action", "pad_before": 0,
    "pad_after": 0, "padding": "zero",
}  # fmt: skip


class BatchIterator(Generic[Batch]):
    """Its whole state is the seed and the number of batches handed out.

    After an error it can go on from there.
    """

    def __init__(
        self, fetcher: Fetcher, seed: int | None, step: int, epochs: float | None, prefetch: int | None
    ):
        options = fetcher.options
        for name in options.keys() & {"indices", "n_batches"}:
            raise InvalidRequest(f"an iterator does not take {name}; use take() or sample()")
        if seed is None and options.get("world_size", 1) != 1:
            raise InvalidRequest("world_size above 1 needs a seed, the same for every rank")
        if epochs is not None and options.get("order", "uniform") == "uniform":
            raise InvalidRequest(
                "epochs needs order='shuffled' or order='sequential'; uniform draws have no epochs"
            )
        for name, value in (("step", step), ("epochs", epochs), ("prefetch", prefetch)):
            if value is not None and not 0 <= value < math.inf:
                raise InvalidRequest(f"{name} is {value}; it must be 0 or more")
        self._fetcher, self._epochs, self._prefetch = fetcher, epochs, prefetch
        self._seed = secrets.randbelow(2**53) if seed is None else seed
        self._step = self._requested = step
        self._closed = False
        self._end = math.inf  # with `epochs`, the first reply tells
        # Batches per request: the next one's, what it grows to, and what `prefetch` and the server's
        # limits allow.
        self._size = self._fitting = 1
        # Half of `prefetch` lets requests overlap, but a few batches cost less than a request does.
        self._largest = max(prefetch // 2, min(prefetch - 1, 8), 1) if prefetch else math.inf
        self._ready: deque[Batch] = deque()
        self._pending: deque[tuple[Future[Fetched], int]] = deque()
        self._workers: Workers | None = None

    def __iter__(self) -> "BatchIterator[Batch]":
        return self

    def __next__(self) -> Batch:
        if not self._ready:
            self._wait_for_batches()
        self._step += 1
        batch = self._ready.popleft()
        if self._prefetch:
            self._ask_ahead()
        return batch

    def state_dict(self) -> dict[str, Any]:
        """JSON. `step` counts the batches handed out, not those fetched."""
        fetcher = self._fetcher
        options = {
            "kind": fetcher.action,
            **fetcher.options,
            "epochs": self._epochs,
            **fetcher.source._selector(),
        }
        pin = options.pop("fingerprint", None)
        state = {
            "seed": self._seed,
            "step": self._step,
            "fingerprint": pin and pin.partition(".")[0],
            "options": options,
        }
        if pin != state["fingerprint"]:  # the data has named splits
            state["pin"] = pin
        state = json.loads(to_json(state))
        state["options"] = {
            name: value
            for name, value in state["options"].items()
            if value != _DEFAULTS.get(name) and value is not None
        }
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        own = self.state_dict()
        pin = own.pop("pin", None)  # states from release 0.1.0 have none
        if not isinstance(state, Mapping) or not own.keys() <= state.keys():
            raise InvalidRequest(f"a state needs {', '.join(own)}, as state_dict() gives them")
        if state["fingerprint"] != own["fingerprint"]:
            raise FingerprintMismatch(
                f"the state is from data with fingerprint {state['fingerprint']}, "
                f"and this data has {own['fingerprint']}; "
                "if episodes were only appended since, open it with client.dataset(name, fingerprint=...)"
            )
        if state.get("pin", pin) != pin:
            raise FingerprintMismatch(
                "the state is from data with the same steps, but with other named splits"
            )
        saved, options = json.loads(to_json(state["options"])), own["options"]
        if differing := sorted(
            name for name in saved.keys() | options.keys() if saved.get(name) != options.get(name)
        ):
            causes = [
                f"{name} was {saved.get(name, 'the default')!r:.200} and is "
                f"{options.get(name, 'the default')!r:.200}"
                for name in differing
            ]
            raise InvalidRequest(f"the state is from other options: {'; '.join(causes)}")
        if not all(type(state[name]) is int and state[name] >= 0 for name in ("seed", "step")):
            raise InvalidRequest(
                "the state's seed and step must be integers from 0; "
                f"they are {state['seed']!r} and {state['step']!r}"
            )
        self._stop_workers()
        self._ready.clear()
        self._seed, self._step = state["seed"], state["step"]

    def close(self) -> None:
        """End the iteration and its threads."""
        self._closed = True
        self._stop_workers()
        self._ready.clear()
        self._fetcher.source._settle()

    def __enter__(self) -> "BatchIterator[Batch]":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        unstarted: dict[str, Any] = {
            "_ready": deque(),
            "_pending": deque(),
            "_workers": None,
            "_finalizer": None,
        }
        return self.__dict__ | unstarted

    def _wait_for_batches(self) -> None:
        while not self._ready:
            if self._closed and self._fetcher.source._transport.closed:
                raise Closed("the client is closed")
            if self._closed or self._step >= self._end:
                self._stop_workers()
                raise StopIteration
            count = 1
            try:
                if self._prefetch == 0:
                    fetched = self._fetcher.fetch({"seed": self._seed, "step": self._step})
                else:
                    self._ask_ahead(needed=True)
                    future, count = self._pending[0]
                    fetched = future.result()
                    self._pending.popleft()
                self._take_in(fetched)
            except BaseException as error:
                self._stop_workers()
                if isinstance(error, TooLarge) and count > 1:
                    self._fitting = self._largest = count // 2
                elif isinstance(error, Error):
                    # A copy: the original is in a cycle with its future, which would keep this iterator
                    # alive.
                    raise type(error)(error.detail, error.status, error.code) from error.__cause__
                else:
                    raise

    def _take_in(self, fetched: Fetched) -> None:
        batches, meta = fetched.hand_over(), fetched.meta
        if self._epochs is not None:
            rows, world_size = (
                math.ceil(self._epochs * meta["total_items"]),
                self._fetcher.options.get("world_size", 1),
            )
            self._end = end = -(-rows // (meta["batch_size"] * world_size))
            del batches[max(0, end - self._step) :]
            if batches and self._step + len(batches) == end and world_size == 1:
                batches[-1] = batches[-1]._map(lambda field: field[: rows - (end - 1) * meta["batch_size"]])
        self._ready.extend(batches)
        request_bytes = _SHARDED_REQUEST_BYTES if self._fetcher.source._is_sharded else _REQUEST_BYTES
        fitting = max(1, request_bytes * meta["n_batches"] // fetched.nbytes)
        self._fitting = int(min(fitting, self._largest))
        if self._prefetch is None:
            self._ask_ahead()

    def _ask_ahead(self, *, needed: bool = False) -> None:
        """With `needed`, the next batch is asked for if it has not been, and no more."""
        if self._workers is not None and self._workers.pid != os.getpid():
            self._stop_workers()
        if self._workers is None:
            self._workers = Workers(self._fetcher, _THREADS)
            self._finalizer = weakref.finalize(self, self._workers.stop)
            self._fetcher.source._transport.close_with(self)
            self._requested, self._size = self._step + len(self._ready), 1
        while len(self._pending) < (1 if needed else _REQUESTS_AHEAD) and self._requested < self._end:
            count = int(min(self._size, self._end - self._requested))
            if not needed and self._prefetch and self._requested + count > self._step + self._prefetch:
                return
            self._pending.append(
                (
                    self._workers.submit({"seed": self._seed, "step": self._requested, "n_batches": count}),
                    count,
                )
            )
            self._requested += count
            self._size = min(self._size * _GROWTH, self._fitting)

    def _stop_workers(self) -> None:
        if self._workers is not None:
            self._workers = None
            self._finalizer()
        self._pending.clear()
