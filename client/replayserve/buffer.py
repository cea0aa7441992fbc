"""A handle on a replay buffer."""

import uuid
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from typing_extensions import Unpack

from . import _recipes, frame
from ._arrays.columns import image_shapes
from ._arrays.steps import as_array, buffer_rows
from ._extending import episodes_as_adds
from ._forks import per_process
from ._http.adds import Adds
from ._http.pool import Interrupter
from ._http.replies import Reply
from ._http.requests import once, route
from ._http.retries import Wait
from ._http.transport import WHOLE_DATASET_SECONDS, Transport
from ._http.updates import Updated, Updates
from ._http.waiting import wait_in_slices
from ._sampler import Sampler
from ._sources.base import BatchSource, Kind
from ._sources.places import buffer_source
from ._sources.replies import Endpoint
from .dataset import Dataset
from .errors import InvalidRequest
from .info import Info, WarningQueue
from .options import BufferViewOptions
from .transition import Transition
from .writer import Send, Writer

BUFFER_KEYS = ("name", "capacity", "columns")  # a reply without these is not a buffer's info


class Added(NamedTuple):
    """What an add stored. Each array has the shape `(N,)`, for its `N` rows.

    A row that the setting `autoreset` dropped has -1 for both ids, and 0 for the return and the length.

    Attributes:
        ids: The steps' ids, which `take` and `update_priorities` know them by.
        episode_returns: The episode's return where a step ends one, and otherwise 0.
        episode_lengths: The episode's length where a step ends one, and otherwise 0.
        episode_start_ids: The id of the first step of each step's episode.
    """

    ids: frame.Array
    episode_returns: frame.Array
    episode_lengths: frame.Array
    episode_start_ids: frame.Array


class Buffer(Sampler):
    """A handle on a replay buffer. `Client.create_buffer` and `Client.buffer` return one.

    A *stream* holds the steps of one environment or actor, in order. Every step has an id that is never
    reused. The methods raise `NotFound` once the buffer has been deleted. A handle shows each of
    `info.warnings` once, as a `BufferWarning`.

    Attributes:
        recipe: The keys of its view, which are empty for the steps as they were added.
    """

    _default_prefetch = 0

    def __init__(
        self,
        transport: Transport,
        info: Mapping[str, Any],
        recipe: Mapping[str, Any] | None = None,
        parents_updates: Callable[[], Updates] | None = None,
    ):
        self._transport, self.name = transport, info["name"]
        self.recipe, self._parents_updates = dict(recipe or {}), parents_updates
        self._pin = {"view": self.recipe} if recipe else {}
        self._route = route("buffers", self.name)
        self.warning_queue = WarningQueue(self.name)
        self._note(info)

    @property
    def info(self) -> Info:
        """The buffer's settings, size, columns and warnings, fetched anew each time."""
        info = self._note(self._transport.request_json("GET", self._route, query=self._pin, keys=BUFFER_KEYS))
        self.warning_queue.note(info.get("warnings", ()))
        self.warning_queue.show()
        return info

    def view(self, **recipe: Unpack[BufferViewOptions]) -> "Buffer":
        """A handle on the same buffer whose batches are transformed. What it adds is stored as it is given.

        Args:
            **recipe: The keys of `Dataset.view` that need no statistics: `rewards_from`, `reward_clip`,
                `reward_scale`, `reward_shift` and `action_clip`, and the four that normalise, with numbers
                such as those in a dataset's `info.normalization`.

        Raises:
            InvalidRequest: A key is wrong, or needs statistics. Whether the keys fit the columns of a buffer
                that has had no add shows only when a batch is drawn.
        """
        view = self._with(recipe)
        len(view)  # the server checks the recipe
        return view

    def size(self) -> int:
        """The number of steps that it holds now, as `len` gives it."""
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
        starts: Any = None,
        timeout: float | None = None,
        reset_rows: bool = True,
    ) -> Added:
        """Store `N` steps, all of them exactly once or none. If `rewards` is one number, it is one step.

        The first add fixes the buffer's columns. Arrays may also be torch tensors or lists.

        Args:
            observations: `(N, ...)`, or a dict or a tuple of such arrays. `next_observations` is the same.
                A member that is text becomes a column of its own.
            actions: `(N, A)` or `(N,)`. Integers and booleans are discrete. A dict or a tuple of such arrays
                is joined into one vector, which `info.action_parts` describes.
            rewards: `(N,)`, or `(N, K)`, which is kept as the column `reward_parts` and summed.
            terminals: `(N,)`, true at a termination. `timeouts` is true at a time limit.
            extras: Further columns by name, each `(N, ...)`. Text is `N` strings, or one for all.
            streams: Each row's stream, or one for all. Without it, a buffer of several streams needs one row
                for each.
            priorities: `(N,)`, or one for all. By default, new steps get the highest priority.
            starts: `(N,)`, true where a step is the first after a reset. This truncates its stream's episode
                even if the reset left the observation as it was.
            timeout: How many seconds to wait if `samples_per_insert` holds the add back; 60 by default.
            reset_rows: False says that every row is a step, so the setting `autoreset` drops none.

        Raises:
            InvalidRequest: The arrays differ in length, or do not fit the buffer's columns.
            TooLarge: The add, or the memory that the buffer would need, is over a limit of the server's.
            Timeout: Sampling did not catch up within `timeout`.
        """
        given = {"observations": observations, "actions": actions, "rewards": rewards, "terminals": terminals}
        given |= {"next_observations": next_observations, "timeouts": timeouts, "extras": extras}
        given |= {"streams": streams, "priorities": priorities, "starts": starts}
        added = self._add(*buffer_rows(given, self.has_action_parts), timeout, reset_rows=reset_rows)
        self.warning_queue.show()
        return added

    def writer(
        self,
        stream: int | None = None,
        *,
        batch_size: int = 256,
        flush_seconds: float = 0.05,
        timeout: float | None = None,
        reset_rows: bool = True,
    ) -> Writer:
        """A `Writer`, which collects steps and sends them in the background.

        It sends once `batch_size` steps are waiting, or the oldest has waited `flush_seconds`. Steps go to
        `stream` unless an add names others. `timeout` and `reset_rows` are those of `add`.

        Raises `InvalidRequest` if the buffer has no such stream.
        """
        return Writer(self, self._known["n_streams"], stream, batch_size, flush_seconds, timeout, reset_rows)

    def sender(self, timeout: float | None, reset_rows: bool = True) -> Send:
        """The function through which a `Writer` adds its checked rows. Actors use `add` or `writer`."""
        return partial(self._add, timeout=timeout, reset_rows=reset_rows)

    def has_action_parts(self) -> bool:
        """Whether its actions are joined from a dict or a tuple. It asks until the buffer has columns."""
        return bool((self._known if self._known["columns"] else self.info).get("action_parts"))

    def close_with(self, writer: Writer) -> None:
        """Have `writer` flushed and closed when the client is closed. Every `Writer` asks for this itself."""
        self._transport.close_with(writer)

    def extend(
        self, source: "Dataset | Buffer", *, stream: int | None = None, extras: Collection[str] | None = None
    ) -> None:
        """Add the transitions of a dataset, a view or a buffer. It raises what `add` does.

        The source's episodes go to the streams in turn, or all to `stream`. `extras` names the further
        columns or branches to take. By default, those are the buffer's own or, if it has no columns yet, all
        but `infos`. The setting `autoreset` drops none of these steps.
        """
        if isinstance(source, Dataset):
            for given, cases in episodes_as_adds(source, self.info, stream, extras):
                self._add(*buffer_rows(given, self.has_action_parts), None, reset_rows=False, cases=cases)
            self.warning_queue.show()
        elif not isinstance(source, Buffer):
            raise InvalidRequest(f"extend takes a Dataset or a Buffer, not {type(source).__name__}")
        elif len(source):
            with source.snapshot() as snapshot:  # since the source may be evicting steps meanwhile
                self.extend(snapshot, stream=stream, extras=extras)

    def update_priorities(self, ids: Any, priorities: Any, *, wait: bool = True) -> Updated | None:
        """Set the priorities of the steps `ids`, as `(N,)` or one for all. Updates are applied in order.

        With `wait=False` it returns None at once. The update then travels with this handle's next request for
        batches, which saves a round trip, or is sent in the background if none comes within 50 ms. If that
        fails, the handle's next update or draw raises the error.

        Raises:
            InvalidRequest: The buffer has no `alpha`, or a priority is negative or not finite.
        """
        ids, priorities = as_array("ids", ids).reshape(-1), as_array("priorities", priorities)
        arrays = {
            "ids": ids,
            "priorities": np.full(len(ids), priorities) if priorities.ndim == 0 else priorities.reshape(-1),
        }
        # What the server would refuse is sent at once, so that the error comes from this call.
        if wait or self._known["alpha"] is None or not _is_plain_update(**arrays):
            return self._updates.send(arrays)
        self._updates.put(
            {"ids": ids.astype(np.int64), "priorities": arrays["priorities"].astype(np.float64)}
        )
        return None

    def prev(self, ids: Any) -> frame.Array:
        """The id of the step before each of `ids` in its episode, in the shape of `ids`.

        The first step that is held maps to itself. Raises `InvalidRequest` for a step that is not held.
        """
        return self._links("prev", ids)

    def next(self, ids: Any) -> frame.Array:
        """The id of the step after each of `ids` in its episode, in the shape of `ids`.

        The last step maps to itself. Raises `InvalidRequest` for a step that is not held.
        """
        return self._links("next", ids)

    def unfinished(self) -> frame.Array:
        """int64 `(N,)`: the id of the newest step of each stream whose episode goes on."""
        return self._transport.request_frame("POST", f"{self._route}/unfinished").arrays["ids"]

    def ids(self) -> frame.Array:
        """int64 `(size,)`: the ids of all steps held, ascending."""
        return self._transport.request_frame("POST", f"{self._route}/ids").arrays["ids"]

    def reset(self) -> None:
        """Drop every step and warning. The columns stay, and ids go on counting."""
        self._transport.request("POST", f"{self._route}/reset", headers=once())

    def to_dataset(self, name: str, *, overwrite: bool = False) -> Dataset:
        """Store the steps that it shows as a dataset, oldest episode first, and return a handle on it.

        Raises:
            AlreadyExists: The name is taken, and `overwrite` was not given.
            InvalidRequest: The buffer is empty.
        """
        content, path = {"name": name, "overwrite": overwrite, **self._pin}, f"{self._route}/to_dataset"
        return Dataset(self._transport, self._transport.store_dataset("POST", path, content))

    @contextmanager
    def snapshot(self) -> Iterator[Dataset]:
        """The steps as a temporary dataset, which is deleted when the `with` block ends. See `to_dataset`."""
        dataset = self.to_dataset(f"snapshot-{uuid.uuid4().hex}")
        try:
            yield dataset
        finally:
            self._transport.delete(route("datasets", dataset.name), extra_seconds=WHOLE_DATASET_SECONDS)

    def delete(self) -> None:
        """Delete the buffer and its steps from the server."""
        self._updates.discard()
        self._transport.delete(self._route)

    def batch_source(self, kind: Kind, options: Mapping[str, Any], device: Any = None) -> BatchSource:
        options = dict(options)
        if recipe := options.pop("view", None):
            return self._with(recipe).batch_source(kind, options, device)
        endpoint = Endpoint(
            self,
            self._transport,
            self._post,
            lambda: self._images,
            self._pin,
            flush=lambda: self._updates.flush(),  # looked up anew, since a forked child has its own
            is_rate_limited=bool(self._known["samples_per_insert"]),
        )
        return buffer_source(endpoint, kind, options, device)

    def neighbour(self, index: int, direction: int) -> Transition | None:
        found = self._links("prev" if direction < 0 else "next", [index])
        return None if found[0] == index else self.take(found)[0]

    def __repr__(self) -> str:
        view = f", view={self.recipe!r:.200}" if self.recipe else ""
        return f"Buffer({self.name!r}, capacity={self._known['capacity']:,}{view})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Buffer, (self._transport, self._known, self.recipe)

    @per_process
    def _adds(self) -> Adds:
        return Adds(self._transport, self._route)

    @per_process
    def _updates(self) -> Updates:
        """A view shares its parent's, so that a draw from either sees the updates made through the other."""
        if self._parents_updates:
            return self._parents_updates()
        updates = Updates(self._transport, self._route)
        self._transport.close_with(updates)
        return updates

    def _with(self, recipe: Mapping[str, Any]) -> "Buffer":
        recipe = _recipes.combined(self.recipe, _recipes.given_keys(recipe))
        view = Buffer(self._transport, self._known, recipe, lambda: self._updates)
        view.warning_queue = self.warning_queue
        return view

    def _note(self, info: Mapping[str, Any]) -> Info:
        self._known = Info(info)
        self._images = image_shapes(self._known.columns)
        return self._known

    def _described(self) -> Info:
        info = self.info
        if not info.columns:
            raise InvalidRequest(f"buffer {self.name!r} has no columns yet; its first add fixes them")
        return info

    def _add(
        self,
        arrays: dict[str, frame.Array],
        tuples: list[str],
        timeout: float | None,
        interrupter: Interrupter | None = None,
        *,
        reset_rows: bool = True,
        cases: Mapping[str, Any] | None = None,
    ) -> Added:
        options: dict[str, Any] = {"tuples": tuples}
        if not reset_rows and "warnings" in self._known:  # an older server would refuse these keys
            options |= {"reset_rows": False, "warnings": cases or None}
        reply = self._adds.send(
            arrays, options, timeout, bool(self._known["samples_per_insert"]), interrupter
        )
        self.warning_queue.note(reply.meta.get("warnings", ()))
        return Added(**reply.arrays)

    def _post(self, kind: Kind, options: dict[str, Any], extra: dict[str, Any]) -> Reply:
        # These annotations are quoted because they would otherwise be evaluated for every draw.
        def draw(seconds: "float | None", wait: "Wait | None") -> Reply:
            sent = options if seconds is None else {**options, "timeout": seconds}
            return self._updates.draw(kind, sent, wait=wait, **extra)

        is_limited = bool(self._known["min_size"] or self._known["samples_per_insert"])
        reply = wait_in_slices(draw, options.get("timeout"), is_limited, self._transport.timeout)
        if not self._known["columns"]:
            self._described()  # it has them now, and they say how images should travel
        return reply

    def _links(self, action: str, ids: Any) -> frame.Array:
        ids = as_array("ids", ids)
        reply = self._transport.request_frame(
            "POST", f"{self._route}/{action}", frame.Encoder({}, {"ids": ids})
        )
        return reply.arrays["ids"].reshape(ids.shape)


def _is_plain_update(ids: frame.Array, priorities: frame.Array) -> bool:
    shaped = ids.dtype.kind in "iu" and priorities.dtype.kind in "iuf" and 0 < len(ids) == len(priorities)
    # These find a NaN as `min` and `max` do, in a fraction of their time.
    return (
        shaped and priorities.item(priorities.argmin()) >= 0 and priorities.item(priorities.argmax()) < 1e30
    )
