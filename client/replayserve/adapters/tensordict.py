"""Transitions as TensorDicts in TorchRL's layout, and a replay buffer for its trainers and collectors."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from tensordict import NonTensorData, NonTensorStack, TensorDict, TensorDictBase
from typing_extensions import Unpack

from .._arrays.texts import is_text
from ..batch import TransitionMiniBatch
from ..buffer import Buffer
from ..dataset import Dataset
from ..errors import InvalidRequest
from ..info import Info
from ..options import Order, TakeOptions
from ._iterators import IteratorCache
from ._rollouts import Key, as_add
from ._writing import StepWriter

__all__ = ["FIELDS", "ReplayBuffer", "to_tensordict"]

FIELDS = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts", "indices")
_RENAMED = {"indices": "index", "intervals": "steps_to_next_obs", "weights": "priority_weight"}


def to_tensordict(batch: TransitionMiniBatch) -> TensorDict:
    """A TensorDict of batch size `[B]`, with `observation`, `action` and `next`, as TorchRL's losses read.

    `batch` must have been sampled with `fields=FIELDS`, or this raises `InvalidRequest`. Further fields go to
    the root under their own names, and text as a `NonTensorStack`.
    """
    fields = batch.as_dict()
    if missing := [name for name in FIELDS if name not in fields and name != "indices"]:
        raise InvalidRequest(f"the batch lacks {', '.join(missing)}; sample it with fields=FIELDS")
    fields = _as_tensors(fields)
    terminated, truncated = fields.pop("terminals").bool(), fields.pop("timeouts").bool()
    action = fields.pop("actions")
    content = {
        "observation": fields.pop("observations"),
        "action": action if action.is_floating_point() else action.squeeze(-1),
        "next": {
            "observation": fields.pop("next_observations"),
            "reward": fields.pop("rewards"),
            "done": terminated | truncated,
            "terminated": terminated,
            "truncated": truncated,
        },
    }
    if "weights" in fields:
        fields["weights"] = fields["weights"].squeeze(-1)
    content |= {_RENAMED.get(name, name): value for name, value in fields.items()}
    return TensorDict(content, batch_size=[len(batch)], device=action.device)


class _Options(TakeOptions, total=False):
    order: Order
    rank: int
    world_size: int
    epochs: float | None
    prefetch: int | None


class _Storage(NamedTuple):
    """All that TorchRL's trainers and collectors ask of a replay buffer's storage."""

    device: torch.device


class ReplayBuffer:
    """A stand-in for TorchRL's `TensorDictReplayBuffer`. Writing needs a buffer as its source."""

    _observation_keys: Sequence[Key] | None = None  # for pickles that lack the attribute

    def __init__(
        self,
        source: Dataset | Buffer,
        batch_size: int | None = None,
        *,
        device: Any = "cpu",
        seed: int | None = None,
        priority_key: str = "td_error",
        observation_keys: Sequence[Key] | None = None,
        **options: Unpack[_Options],
    ):
        """`options` are those of `batches`. `fields` adds to the usual ones, and names further keys to store.

        `observation_keys`, such as `["pixels", "state"]`, are the keys that make up an observation, if that
        is not the one key `observation`. They are the members of the source's observations.
        """
        self._source, self.batch_size, self.priority_key = source, batch_size, priority_key
        self._observation_keys = observation_keys
        intervals = ["intervals"] * (options.get("n_steps", 1) > 1)
        options["fields"] = [*FIELDS, *(options.get("fields") or ()), *intervals]
        # Pickles of release 0.1.0 have this attribute, so it keeps its name.
        self._streams = IteratorCache(source, seed, device=device, **options)

    def sample(self, batch_size: int | None = None, return_info: bool = False) -> Any:
        """One batch, as `to_tensordict` lays it out. Raises `InvalidRequest` if no size was ever given.

        With `return_info`, a dict of its `index` and any `priority_weight` comes too.
        """
        batch_size = self.batch_size if batch_size is None else batch_size
        if batch_size is None:
            raise InvalidRequest("give batch_size, to sample() or to the ReplayBuffer")
        batch = to_tensordict(self._streams.next(batch_size))
        for side in (batch, batch["next"]) if self._observation_keys else ():
            members = side.pop("observation")
            if not isinstance(members, TensorDictBase):
                raise InvalidRequest(f"{self._source.name!r} has one array, so leave observation_keys out")
            side.update(members.select(*self._observation_keys or ()))
        if return_info:
            return batch, dict(batch.select("index", "priority_weight", strict=False))
        return batch

    def extend(self, steps: TensorDictBase) -> torch.Tensor:
        """Store steps of batch size `[T]` or `[*environments, T]`, and return their ids as `(N,)`.

        Environment i writes to stream i, modulo the buffer's `n_streams`. Rows that `("collector", "mask")`
        marks as padding are left out. It raises what `Buffer.add` does, and `InvalidRequest` if a key is
        missing or the source is a dataset.
        """
        writer = self._writer
        if not steps.ndim:
            raise InvalidRequest("extend needs steps along a last dimension; give a single step to add")
        streams = np.arange(steps.batch_size[:-1].numel()).repeat(steps.batch_size[-1])
        steps = steps.reshape(-1)
        if (mask := steps.get(("collector", "mask"), None)) is not None:
            steps, streams = steps[mask], streams[mask.cpu().numpy()]
        extras = [name for name in self._streams.options["fields"] if name not in FIELDS]
        given = as_add(steps, self._observation_keys, extras)
        if self._settings.get("alpha") is not None and self.priority_key in steps and len(steps):
            given["priorities"] = self._priorities(steps)
        return torch.from_numpy(writer.add(**given, streams=streams % self._settings["n_streams"]))

    def add(self, step: TensorDictBase) -> Any:
        """Store one step of one environment or, with a batch size, of several. It returns the id or ids."""
        ids = self.extend(step.unsqueeze(-1))
        return ids if step.ndim else ids.item()

    def update_priority(self, index: Any, priority: Any) -> None:
        """Set the priorities of the steps `index`. They travel with the next request for batches.

        As in TorchRL, nothing happens unless draws are prioritized: the source is a buffer that has `alpha`.
        """
        if isinstance(self._source, Buffer) and self._settings["alpha"] is not None:
            self._source.update_priorities(index, priority, wait=False)

    def update_tensordict_priority(self, batch: TensorDictBase) -> None:
        """Like `update_priority`, with the priorities that a loss wrote into `batch`."""
        if self._settings.get("alpha") is not None:
            self.update_priority(batch["index"], self._priorities(batch))

    def empty(self) -> None:
        """Drop every step from the server's buffer. Raises `InvalidRequest` for a dataset."""
        self._writer.buffer.reset()
        self._streams.close()  # they may hold steps from before

    @property
    def write_count(self) -> int:
        """How many steps have been added, by anyone, including those that were evicted."""
        return self._source.info.total_added if isinstance(self._source, Buffer) else len(self)

    @property
    def storage(self) -> _Storage:
        """It has only `device`, which is where batches arrive."""
        return _Storage(torch.device(self._streams.options["device"] or "cpu"))

    _storage = storage

    def state_dict(self) -> dict[str, str]:
        """The source's name and the position in its series of batches. The steps stay on the server."""
        # Strings pass unchanged through each of TorchRL's checkpoint formats.
        return {"source": self._source.name, "sampling": json.dumps(self._streams.state_dict())}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on with the batch that would have come next.

        Raises `InvalidRequest` if the state is of another buffer, or as `BatchIterator.load_state_dict` does.
        """
        if not {"source", "sampling"} <= set(state_dict.keys()):
            raise InvalidRequest("a state needs source and sampling, as this class's state_dict() gives them")
        if isinstance(self._source, Buffer) and state_dict["source"] != self._source.name:
            raise InvalidRequest(
                f"the state's steps are in {state_dict['source']!r}, and this reads {self._source.name!r}; "
                f"make it with client.buffer({state_dict['source']!r})"
            )
        self._streams.load_state_dict(json.loads(state_dict["sampling"]))

    def close(self) -> None:
        """End the threads that fetch ahead."""
        self._streams.close()

    def __len__(self) -> int:
        source = self._source
        return source.info.total_transitions if isinstance(source, Dataset) else len(source)

    def __iter__(self) -> Iterator[TensorDict]:
        while True:
            try:
                yield self.sample()
            except StopIteration:  # after `epochs`
                return

    @cached_property
    def _writer(self) -> StepWriter:
        return StepWriter(self._source)

    @cached_property
    def _settings(self) -> Info:
        """The source's info, for what never changes."""
        return self._source.info

    def _priorities(self, batch: TensorDictBase) -> torch.Tensor:
        if self.priority_key not in batch:
            raise InvalidRequest(
                f"the batch has no {self.priority_key!r}; give the loss's key as priority_key"
            )
        return batch[self.priority_key].reshape(len(batch), -1).amax(dim=1)


def _as_tensors(value: Any) -> Any:
    """A TensorDict has only string keys, so a tuple's members become "0", "1" and so on."""
    if isinstance(value, tuple):
        value = {str(number): member for number, member in enumerate(value)}
    if isinstance(value, dict):
        return {name: _as_tensors(member) for name, member in value.items()}
    if isinstance(value, np.ndarray) and is_text(value):
        return NonTensorStack(*map(NonTensorData, value.tolist()))
    return torch.as_tensor(value)
