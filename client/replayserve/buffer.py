"""A handle on a replay buffer."""

import os
import uuid
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from . import frame
from ._arrays.columns import image_shapes
from ._arrays.steps import as_array, buffer_rows
from ._extending import episodes_as_adds
from ._http.pool import Interrupter
from ._http.replies import Reply
from ._http.requests import once, route, to_json
from ._http.retries import Wait
from ._http.transport import WHOLE_DATASET_SECONDS, Transport
from ._http.updates import Updated, Updates
from ._http.waiting import wait_in_slices
from ._sampler import Sampler
from .dataset import Dataset
from .errors import InvalidRequest
from .info import Info
from .transition import Transition
from .writer import Writer

BUFFER_KEYS = ("name", "capacity", "columns")  # a reply without these is not a buffer's info


class Added(NamedTuple):
    """A row per step. Returns and lengths are 0 unless the step ends an episode."""

    ids: frame.Array
    episode_returns: frame.Array
    episode_lengths: frame.Array
    episode_start_ids: frame.Array


@dataclass
class _Identity:
    """Numbers one series of adds, so that the server knows a retry. Used by one thread at a time."""

    writer: str = field(default_factory=lambda: uuid.uuid4().hex)
    sequence: int = 0


class Buffer(Sampler):
    _default_prefetch = 0

    def __init__(self, transport: Transport, info: Mapping[str, Any]):
        self._transport, self.name = transport, info["name"]
        self._route = route("buffers", self.name)
        self._note(info)
        self._start_in_this_process()

    @property
    def info(self) -> Info:
        """Fetched anew each time."""
        return self._note(self._transport.request_json("GET", self._route, keys=BUFFER_KEYS))

    def size(self) -> int:
        return len(self)

    def __len__(self) -> int:
        return self.info["size"]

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
        timeout: float | None = None,
    ) -> Added:
        """Store a row per step, or one step if `rewards` is one number.

        All of them are stored once, or none.
        """
        given = {"observations": observations, "actions": actions, "rewards": rewards, "terminals": terminals}
        given |= {"next_observations": next_observations, "timeouts": timeouts, "extras": extras}
        return self._add(*buffer_rows(given | {"streams": streams, "priorities": priorities}), timeout)

    def writer(
        self,
        stream: int | None = None,
        *,
        batch_size: int = 256,
        flush_seconds: float = 0.05,
        timeout: float | None = None,
    ) -> Writer:
        """Sends steps in the background: when `batch_size` are waiting, or the oldest has waited
        `flush_seconds`.
        """
        return Writer(self, self._known["n_streams"], stream, batch_size, flush_seconds, timeout)

    def extend(self, source: "Dataset | Buffer", *, stream: int | None = None) -> None:
        """Add the transitions of a dataset, view or buffer.

        Its episodes go to the streams in turn, or all to `stream`.
        """
        if isinstance(source, Dataset):
            for given in episodes_as_adds(source, self.info, stream):
                self._add(*buffer_rows(given), None)
        elif not isinstance(source, Buffer):
            raise InvalidRequest(f"extend takes a Dataset or a Buffer, not {type(source).__name__}")
        elif len(source):
            # Through a snapshot, since the source may be evicting steps meanwhile.
            snapshot = source.to_dataset(f"snapshot-{uuid.uuid4().hex}")
            try:
                self.extend(snapshot, stream=stream)
            finally:
                snapshot._transport.delete(snapshot._route, patience=WHOLE_DATASET_SECONDS)

    def update_priorities(self, ids: Any, priorities: Any, *, wait: bool = True) -> Updated | None:
        """Set the priorities of these steps. Updates from one handle are applied in order.

        With `wait=False` the update rides on this handle's next request for batches, which saves a round
        trip, or is sent in the background if none comes within 50 ms. If that fails, the handle's next
        update or draw raises the error.
        """
        ids, priorities = as_array("ids", ids).reshape(-1), as_array("priorities", priorities)
        arrays = {
            "ids": ids,
            "priorities": np.full(len(ids), priorities) if priorities.ndim == 0 else priorities.reshape(-1),
        }
        # What the server would refuse is sent at once, so that the error comes from this call.
        if wait or self._known["alpha"] is None or not _is_plain_update(**arrays):
            return self._own_updates().send(arrays)
        self._own_updates().put(
            {"ids": ids.astype(np.int64), "priorities": arrays["priorities"].astype(np.float64)}
        )
        return None

    def prev(self, ids: Any) -> frame.Array:
        """The step before each in its episode. The first that is held maps to itself."""
        return self._links("prev", ids)

    def next(self, ids: Any) -> frame.Array:
        """The step after each in its episode. The last maps to itself."""
        return self._links("next", ids)

    def unfinished(self) -> frame.Array:
        """The newest step of each stream whose episode goes on."""
        return self._transport.request_frame("POST", f"{self._route}/unfinished").arrays["ids"]

    def ids(self) -> frame.Array:
        """Of all steps held, ascending."""
        return self._transport.request_frame("POST", f"{self._route}/ids").arrays["ids"]

    def reset(self) -> None:
        self._transport.request("POST", f"{self._route}/reset", headers=once())

    def to_dataset(self, name: str, *, overwrite: bool = False) -> Dataset:
        content, path = {"name": name, "overwrite": overwrite}, f"{self._route}/to_dataset"
        return Dataset(
            self._transport,
            self._transport.request_json(
                "POST", path, content, headers=once(), patience=WHOLE_DATASET_SECONDS
            ),
        )

    def delete(self) -> None:
        self._own_updates().discard()
        self._transport.delete(self._route)

    def __repr__(self) -> str:
        return f"Buffer({self.name!r}, capacity={self._known['capacity']:,})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Buffer, (self._transport, self._known)

    def _start_in_this_process(self) -> None:
        self._identities: deque[_Identity] = deque()
        self._updates = Updates(self._transport, self._route)
        self._transport.close_with(self._updates)
        self._pid = os.getpid()  # last, since it tells other threads that the rest is ready

    def _own_updates(self) -> Updates:
        if self._pid != os.getpid():
            self._start_in_this_process()
        return self._updates

    def _note(self, info: Mapping[str, Any]) -> Info:
        self._known = Info(info)
        self._images = image_shapes(self._known.columns)
        return self._known

    def _described(self) -> Info:
        info = self.info
        if not info.columns:
            raise InvalidRequest(f"buffer {self.name!r} has no columns yet; its first add fixes them")
        return info

    @property
    def _image_shapes(self) -> Mapping[str, tuple[int, ...]]:
        return self._images

    def _add(
        self,
        arrays: dict[str, frame.Array],
        tuples: list[str],
        timeout: float | None,
        interrupter: Interrupter | None = None,
    ) -> Added:
        if self._pid != os.getpid():
            self._start_in_this_process()
        try:
            identity = self._identities.pop()
        except IndexError:
            identity = _Identity()
        identity.sequence += 1
        meta = {"writer": identity.writer, "sequence": identity.sequence, "tuples": tuples}

        def send(seconds: "float | None", wait: "Wait | None") -> frame.Frame:
            content = frame.Encoder({**meta, "timeout": seconds}, arrays)
            return self._transport.request_frame(
                "POST", f"{self._route}/steps", content, frequent=True, wait=wait, interrupter=interrupter
            )

        try:
            reply = wait_in_slices(
                send,
                timeout and float(timeout),
                is_limited=bool(self._known["samples_per_insert"]),
                client_timeout=self._transport.timeout,
            )
        finally:
            self._identities.append(identity)
        return Added(**reply.arrays)

    def _post(self, action: str, options: dict[str, Any], extra: dict[str, Any]) -> Reply:
        # These annotations are quoted because they would otherwise be evaluated for every draw.
        def draw(seconds: "float | None", wait: "Wait | None") -> Reply:
            text = to_json(options if seconds is None else {**options, "timeout": seconds})
            return self._own_updates().draw(action, text, wait=wait, **extra)

        reply = wait_in_slices(
            draw,
            options.get("timeout"),
            is_limited=bool(self._known["min_size"] or self._known["samples_per_insert"]),
            client_timeout=self._transport.timeout,
        )
        if not self._known["columns"]:
            self._described()  # it has them now, and they say how images should travel
        return reply

    def _settle(self) -> None:
        self._own_updates().flush()

    def _links(self, action: str, ids: Any) -> frame.Array:
        ids = as_array("ids", ids)
        return (
            self._transport.request_frame("POST", f"{self._route}/{action}", frame.Encoder({}, {"ids": ids}))
            .arrays["ids"]
            .reshape(ids.shape)
        )

    def _neighbour(self, index: int, direction: int) -> Transition | None:
        found = self._links("prev" if direction < 0 else "next", [index])
        return None if found[0] == index else self.take(found)[0]


def _is_plain_update(ids: frame.Array, priorities: frame.Array) -> bool:
    shaped = ids.dtype.kind in "iu" and priorities.dtype.kind in "iuf" and 0 < len(ids) == len(priorities)
    # These find a NaN as `min` and `max` do, in a fraction of their time.
    return (
        shaped and priorities.item(priorities.argmin()) >= 0 and priorities.item(priorities.argmax()) < 1e30
    )
