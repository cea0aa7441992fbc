"""An actor's steps, collected and sent in the background."""

import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple, Protocol

import numpy as np

from ._arrays.single_steps import Layout, Values, frozen, is_plain, step_bytes, thawed
from ._arrays.steps import MOST_TEXT_BYTES, buffer_rows, text_bytes
from ._forks import ProcessBound
from ._http.pool import Interrupter
from .errors import Closed, InvalidRequest
from .frame import Array
from .info import WarningQueue

_MOST_WAITING_BYTES = 16 << 20
_MOST_WAITING_BATCHES = 16

Rows = tuple[dict[str, Array], list[str]]  # arrays by name, and the branches that are tuples
Send = Callable[..., object]  # takes the two parts of `Rows`, and an `interrupter`


class _Destination(Protocol):
    """What a writer needs of a `Buffer`, whose module imports this one."""

    warning_queue: WarningQueue

    def sender(self, timeout: float | None, reset_rows: bool) -> Send: ...
    def has_action_parts(self) -> bool: ...
    def close_with(self, writer: "Writer") -> None: ...


class Writer:
    """Collects an actor's steps, and sends them in the background. `Buffer.writer` returns one.

    Steps are safe once `flush` or `close` has returned. When sending fails, the next call raises that error,
    and so does every call after it, because later steps would leave a gap in the episode.
    """

    def __init__(
        self,
        buffer: _Destination,
        n_streams: int,
        stream: int | None,
        batch_size: int,
        flush_seconds: float,
        timeout: float | None,
        reset_rows: bool = True,
    ):
        if stream is not None and not 0 <= stream < n_streams:
            raise InvalidRequest(f"stream is {stream}, and the buffer has streams 0 to {n_streams - 1}")
        if batch_size < 1 or flush_seconds < 0:
            raise InvalidRequest(
                "batch_size must be 1 or more and flush_seconds 0 or more; "
                f"they are {batch_size} and {flush_seconds}"
            )
        self._n_streams, self._stream = n_streams, 0 if n_streams == 1 else stream
        self._has_action_parts: Callable[[], bool] = buffer.has_action_parts
        self._warnings = buffer.warning_queue
        self._queue = _Queue(buffer.sender(timeout, reset_rows), batch_size, flush_seconds)
        self._finish = weakref.finalize(self, self._queue.finish)  # also at exit
        buffer.close_with(self)

    def add(
        self,
        observations: Any,
        actions: Any,
        rewards: Any,
        *,
        terminals: Any,
        next_observations: Any,
        timeouts: Any = None,
        extras: Mapping[str, Any] | None = None,
        streams: Any = None,
        priorities: Any = None,
        starts: Any = None,
    ) -> None:
        """Queue steps, in the shapes that `Buffer.add` takes. It waits only if too much is still unsent.

        The arrays are copied, so the caller may reuse them.

        Raises:
            InvalidRequest: The arrays differ in length, or it is unclear which streams they belong to.
            Closed: The writer is closed, or this is a forked child of the process that made it.
        """
        if extras is streams is priorities is starts is None and self._stream is not None:
            step = frozen(observations, actions, rewards, terminals, next_observations, timeouts)
            if step and self._queue.put_single(*step, self._stream):
                self._warnings.show()
                return
        given = {"observations": observations, "actions": actions, "rewards": rewards, "terminals": terminals}
        given |= {"next_observations": next_observations, "timeouts": timeouts, "extras": extras}
        given |= {"streams": self._stream if streams is None else streams, "priorities": priorities}
        given["starts"] = starts
        arrays, tuples = buffer_rows(given, self._has_action_parts)
        if isinstance(actions, tuple) or "actions" not in arrays:  # the buffer will not know until it is sent
            self._has_action_parts = partial(bool, "actions" not in arrays)
        count = len(arrays["rewards"])
        if "streams" not in arrays:
            if count != self._n_streams:
                raise InvalidRequest(
                    f"without streams, an add needs one row for each of {self._n_streams} streams; "
                    f"it has {count}"
                )
            arrays["streams"] = np.arange(count)
        # Joined with other adds, arrays of unequal length could pass for right.
        for name, rows in arrays.items():
            if rows.shape[:1] != (count,):
                raise InvalidRequest(
                    f"{name} has shape {list(rows.shape)}, and there are {count} rewards; "
                    "it needs a row per step"
                )
        self._queue.put(({name: rows.copy() for name, rows in arrays.items()}, tuples))
        self._warnings.show()

    def flush(self) -> None:
        """Wait until the server has acknowledged every step so far, or raise why it has not."""
        self._queue.flush()
        self._warnings.show()

    def close(self) -> None:
        """Flush, and end the thread. In a forked child it does nothing: the steps are the parent's."""
        self._finish()
        self._warnings.show()

    def __enter__(self) -> "Writer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Run(NamedTuple):
    """Consecutive single steps of one layout."""

    layout: Layout
    stream: int
    step_bytes: int
    values: list[Any]  # flat, since thousands of tuples would keep the garbage collector busy

    def rows(self) -> Rows:
        arrays = thawed(self.layout, self.values)
        return arrays | {"streams": np.full(len(arrays["rewards"]), self.stream)}, []


class _Queue(ProcessBound):
    """All that the sending thread needs. It does not refer to the Writer, so that dropping one closes it."""

    def __init__(self, send: Send, batch_size: int, flush_seconds: float):
        super().__init__()
        self._send, self._batch_size, self._flush_seconds = send, batch_size, flush_seconds
        self._lock = threading.RLock()  # entering it directly is quicker than entering the condition
        self._changed = threading.Condition(self._lock)
        self._waiting: list[Rows | _Run] = []
        self._open_run: _Run | None = None  # the last of those, if it is a run
        self._steps = self._nbytes = 0  # of those waiting
        self._unacknowledged = 0  # steps, with those being sent
        self._hurry = self._closed = False
        self._failure: BaseException | None = None
        self._interrupter = Interrupter()
        self._thread = threading.Thread(target=self._send_all, name="replayserve-writer", daemon=True)
        self._thread.start()

    def put(self, rows: Rows) -> None:
        self._check_process()
        nbytes = 0
        for array in rows[0].values():
            nbytes += array.nbytes + (text_bytes([array]) if array.dtype.hasobject else 0)
        with self._changed:
            self._wait_for_room()
            self._waiting.append(rows)
            self._open_run = None
            self._count(len(rows[0]["rewards"]), nbytes)

    def put_single(self, layout: Layout, values: Values, stream: int) -> bool:
        """Queue a frozen step, unless its layout is not plain. All such steps must have the same `stream`."""
        self._check_process()
        with self._lock:
            if self._failure or self._closed or self._is_full():
                self._wait_for_room()
            run = self._open_run
            if run is None or run.layout != layout:
                if not is_plain(layout):
                    return False
                run = self._open_run = _Run(layout, stream, step_bytes(values), [])
                self._waiting.append(run)
            run.values.extend(values)
            self._count(1, run.step_bytes)
        return True

    def flush(self) -> None:
        self._check_process()
        with self._changed:
            self._hurry = bool(self._waiting)
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._failure or not self._unacknowledged)
            self._raise_failure()

    def finish(self) -> None:
        if self.is_inherited:
            return
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        if threading.current_thread() is self._thread:  # a garbage collection can run anywhere
            return
        try:
            self.flush()
        finally:
            self._interrupter.interrupt()
            self._thread.join(6)

    def _check_process(self) -> None:
        """A fork copies neither the sending thread nor the release of any lock that it held."""
        if self.was_inherited():
            raise Closed("a writer belongs to the process that made it; call buffer.writer() in this one")

    def _wait_for_room(self) -> None:
        self._changed.wait_for(lambda: self._failure or not self._is_full())
        self._raise_failure()
        if self._closed:
            raise Closed("the writer is closed")

    def _count(self, steps: int, nbytes: int) -> None:
        """Note what was queued, and wake the thread if that starts its clock or makes a send due."""
        before = self._steps
        self._steps += steps
        self._unacknowledged += steps
        self._nbytes += nbytes
        if not before or before < self._batch_size <= self._steps or self._nbytes >= _MOST_WAITING_BYTES:
            self._changed.notify_all()

    def _raise_failure(self) -> None:
        if self._failure:
            raise self._failure

    def _is_full(self) -> bool:
        return self._steps >= _MOST_WAITING_BATCHES * self._batch_size or self._nbytes >= _MOST_WAITING_BYTES

    def _is_due(self) -> bool:
        return self._hurry or self._closed or self._steps >= self._batch_size or self._is_full()

    def _send_all(self) -> None:
        try:
            while adds := self._take():
                for arrays, tuples in _joined(adds):
                    self._send(arrays, tuples, interrupter=self._interrupter)
                    with self._changed:
                        self._unacknowledged -= len(arrays["rewards"])
                        self._changed.notify_all()
        except BaseException as error:
            with self._changed:
                self._failure = error
                self._changed.notify_all()

    def _take(self) -> list[Rows]:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closed)
            self._changed.wait_for(self._is_due, self._flush_seconds)
            adds, self._waiting, self._steps, self._nbytes, self._hurry = self._waiting, [], 0, 0, False
            self._open_run = None
            self._changed.notify_all()
        return [add.rows() if isinstance(add, _Run) else add for add in adds]


def _joined(adds: list[Rows]) -> list[Rows]:
    """Runs of adds that have the same columns, each as one."""
    runs = []
    for _, group in groupby(
        adds, lambda add: [(name, rows.dtype, rows.shape[1:]) for name, rows in add[0].items()]
    ):
        for run in _fitting_one_frame(list(group)):
            arrays, tuples = run[0]
            if len(run) > 1:
                arrays = {name: np.concatenate([add[name] for add, _ in run]) for name in arrays}
            runs.append((arrays, tuples))
    return runs


def _fitting_one_frame(run: list[Rows]) -> Iterator[list[Rows]]:
    """Halve a run until one add can carry the strings of each part."""
    texts = [name for name, rows in run[0][0].items() if rows.dtype.hasobject]
    columns = (np.concatenate([arrays[name] for arrays, _ in run]) for name in texts)
    if len(run) == 1 or text_bytes(columns) <= MOST_TEXT_BYTES:
        yield run
    else:
        yield from _fitting_one_frame(run[: len(run) // 2])
        yield from _fitting_one_frame(run[len(run) // 2 :])
