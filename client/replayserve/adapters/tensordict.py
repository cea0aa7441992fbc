"""Transitions as TensorDicts in TorchRL's layout."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from tensordict import NonTensorData, NonTensorStack, TensorDict
from typing_extensions import Unpack

from .._arrays.texts import is_text
from ..batch import TransitionMiniBatch
from ..buffer import Buffer
from ..dataset import Dataset
from ..errors import InvalidRequest
from ..options import Order, TakeOptions
from ._iterators import IteratorCache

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


class ReplayBuffer:
    """The sampling side of a TorchRL replay buffer."""

    def __init__(
        self,
        source: Dataset | Buffer,
        batch_size: int | None = None,
        *,
        device: Any = "cpu",
        seed: int | None = None,
        priority_key: str = "td_error",
        **options: Unpack[_Options],
    ):
        """`options` are those of `batches`; `fields` adds to the usual ones."""
        self._source, self.batch_size, self.priority_key = source, batch_size, priority_key
        intervals = ["intervals"] * (options.get("n_steps", 1) > 1)
        options["fields"] = [*FIELDS, *(options.get("fields") or ()), *intervals]
        # Pickles of release 0.1.0 have this attribute, so it keeps its name.
        self._streams = IteratorCache(source, seed, device=device, **options)

    def sample(self, batch_size: int | None = None) -> TensorDict:
        """One batch, as `to_tensordict` lays it out. Raises `InvalidRequest` if no size was ever given."""
        batch_size = self.batch_size if batch_size is None else batch_size
        if batch_size is None:
            raise InvalidRequest("give batch_size, to sample() or to the ReplayBuffer")
        return to_tensordict(self._streams.next(batch_size))

    def update_tensordict_priority(self, batch: TensorDict) -> None:
        """Send the priorities that a loss wrote into `batch`. They travel with the next request for batches.

        Raises `InvalidRequest` unless the source is a buffer that has `alpha`.
        """
        if not isinstance(self._source, Buffer):
            raise InvalidRequest("a dataset has no priorities; extend a buffer that has alpha with it")
        priorities = batch[self.priority_key].reshape(len(batch), -1).amax(dim=1)
        self._source.update_priorities(batch["index"], priorities, wait=False)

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


def _as_tensors(value: Any) -> Any:
    """A TensorDict has only string keys, so a tuple's members become "0", "1" and so on."""
    if isinstance(value, tuple):
        value = {str(number): member for number, member in enumerate(value)}
    if isinstance(value, dict):
        return {name: _as_tensors(member) for name, member in value.items()}
    if isinstance(value, np.ndarray) and is_text(value):
        return NonTensorStack(*map(NonTensorData, value.tolist()))
    return torch.as_tensor(value)
