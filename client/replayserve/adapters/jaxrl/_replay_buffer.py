"""The writing methods of RLPD, FQL and QC."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from ... import dataset as served
from ..._arrays.nesting import first_leaf, map_leaves
from ...client import Client
from ...errors import InvalidRequest
from ...options import BufferOptions
from .. import _buffers
from .._iterators import shown
from .._writing import StepWriter, narrowed
from ._dataset import KEYS, Dataset

_REQUIRED = ("observations", "actions", "rewards", "masks", "next_observations")
_NOT_STORED = (*KEYS, "next_actions")


class ReplayBuffer(Dataset):
    """A `Dataset` over a served buffer that also takes steps. An added step can be in the next batch."""

    def __init__(self, source: Any, action_space: Any = None, capacity: int | None = None, **options: Any):
        """`source` is a served buffer. Or the arguments are RLPD's, an observation space among them.

        Those make a buffer of `capacity` steps, whose first step fixes its columns. `options` may then have
        the `client` or its `url`, `create_buffer`'s settings, and a `name`, which is used as it is if it
        exists. A buffer that has no name is deleted once it is unused, unless this object is pickled. The
        other `options` are those of `Dataset`.
        """
        if capacity is not None:
            client, url = options.pop("client", None), options.pop("url", None)
            name, settings, is_temporary = _new_buffer(capacity, options)
            source = _buffers.open_buffer(client or Client(url), name, settings, is_temporary=is_temporary)
        super().__init__(source, **options)
        self._writer = StepWriter(source)

    @classmethod
    def create(cls, transition: Mapping[str, Any], size: int, **options: Any) -> "ReplayBuffer":
        """An empty buffer for `size` steps like `transition`. `options` are the constructor's."""
        buffer = cls(None, None, size, **options)
        buffer._serve_too(transition)
        return buffer

    @classmethod
    def create_from_initial_dataset(
        cls, init_dataset: Dataset | served.Dataset | Mapping[str, Any], size: int, **options: Any
    ) -> "ReplayBuffer":
        """A buffer for `size` steps that starts with a copy of a dataset, on that dataset's server.

        A dict of arrays goes to the server that `options` name. A named buffer that has steps gets no more.
        Raises `InvalidRequest` if the dataset has more than `size` transitions.
        """
        if isinstance(init_dataset, Mapping):
            _check_keys(init_dataset)
            _buffers.check_room(len(first_leaf(dict(init_dataset))), size)
            buffer = cls.create(init_dataset, size, **options)
            if not buffer.size:
                buffer._add_initial(init_dataset)  # noqa: SLF001
            return buffer
        dataset = init_dataset if isinstance(init_dataset, Dataset) else Dataset(init_dataset)
        source = shown(dataset.source, dataset.draws.options)
        extras = [key for key in dataset if key not in _NOT_STORED]
        name, settings, is_temporary = _new_buffer(size, options)
        filled = _buffers.filled_buffer(source, name, settings, extras=extras, is_temporary=is_temporary)
        return cls(filled, **{"keys": dataset.keys(), **options})

    @property
    def max_size(self) -> int:
        """The number of steps that it can hold."""
        return self.source.info.capacity

    def add_transition(self, transition: Mapping[str, Any]) -> None:
        """Store one step, which has the keys of a batch. Further keys become columns, and keys of batches.

        `masks` is 0 at a termination, and `dones` or `terminals` is set at any end. Without those two, an
        episode also ends where the observation jumps. Raises `InvalidRequest` if another key is missing, or
        as `Buffer.add` does.
        """
        self._writer.add_one(**_as_add(transition))
        self._serve_too(transition)

    def insert(self, data_dict: Mapping[str, Any]) -> None:
        """RLPD's name for `add_transition`."""
        self.add_transition(data_dict)

    def clear(self) -> None:
        """Drop every step from the server's buffer."""
        self.source.reset()
        self.draws.close()  # it may hold steps from before

    def close(self) -> None:
        """End the threads that fetch ahead, and delete the buffer if it is temporary."""
        super().close()
        _buffers.release(self.source)

    def _serve_too(self, transition: Mapping[str, Any]) -> None:
        self._keys += tuple(key for key in transition if key not in _NOT_STORED and key not in self._keys)

    def _add_initial(self, arrays: Mapping[str, Any]) -> None:
        steps = _as_add(arrays)
        steps["timeouts"][-1:] = ~steps["terminals"][-1:]  # the first online step does not continue the last
        self._writer.add(**steps, streams=np.zeros(len(steps["rewards"]), np.int64))


def _new_buffer(capacity: int, options: dict[str, Any]) -> tuple[str, dict[str, Any], bool]:
    """Take a new buffer's name and settings out of `options`, and say whether it is temporary."""
    name = options.pop("name", None)
    settings = {key: options.pop(key) for key in BufferOptions.__annotations__ if key in options}
    return name or _buffers.new_name("jaxrl"), {"capacity": capacity, **settings}, not name


def _check_keys(steps: Mapping[str, Any]) -> None:
    if missing := [key for key in _REQUIRED if key not in steps]:
        raise InvalidRequest(f"a transition needs {', '.join(missing)}; it has {', '.join(steps)}")


def _as_add(steps: Mapping[str, Any]) -> dict[str, Any]:
    """One step or several, as the arguments of an add."""
    _check_keys(steps)
    masks = np.asarray(steps["masks"])
    if (others := masks[(masks != 0) & (masks != 1)]).size:
        raise InvalidRequest(f"masks must be 0 at a termination and 1 elsewhere; it has {others.flat[0]}")
    ends = np.asarray(steps.get("terminals", steps.get("dones", np.zeros_like(masks))), bool)
    arrays = {key: _narrowed(key, value) for key, value in steps.items()}
    return {
        **{key: arrays[key] for key in ("observations", "actions", "rewards", "next_observations")},
        "terminals": masks == 0,
        "timeouts": ends & (masks == 1),
        "extras": {key: rows for key, rows in arrays.items() if key not in _NOT_STORED},
    }


def _narrowed(name: str, value: Any) -> Any:
    if isinstance(value, Mapping):  # such as Flax's FrozenDict, which is no dict
        return {key: _narrowed(f"{name}/{key}", member) for key, member in value.items()}
    return map_leaves(partial(narrowed, name), value)
