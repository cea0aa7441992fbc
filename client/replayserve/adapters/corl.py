"""A stand-in for the `ReplayBuffer` of CORL's single-file PyTorch trainers."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from typing_extensions import Unpack

from ..buffer import Buffer
from ..dataset import Dataset
from ..errors import InvalidRequest
from ..frame import Array
from ..info import Info
from ..options import CommonOptions, NStepOptions, Order, ReturnUntil
from . import _buffers
from ._iterators import IteratorCache, shown
from ._writing import StepWriter, narrowed

__all__ = ["ReplayBuffer"]

_ONLINE_STEPS = 1_000_000  # as many as CORL's fine-tuning scripts take
# These do not apply to the buffer into which a dataset is copied. Without `prefetch`, draws see every add.
_DATASET_OPTIONS = ("view", "fingerprint", "gather", "order", "prefetch")


class _Options(CommonOptions, NStepOptions, total=False):
    order: Order
    prefetch: int | None


class ReplayBuffer:
    """Gives CORL's trainers their list of tensors, from a dataset or a buffer, and stores new steps."""

    # For pickles that lack these attributes.
    _has_zero_returns = False
    _buffer_size: int | None = None
    _seed: int | None = None

    def __init__(
        self,
        source: Dataset | Buffer,
        device: Any = "cpu",
        *,
        seed: int | None = None,
        return_gamma: float | None = None,
        return_until: ReturnUntil = "terminal",
        failure_reward: float | Literal["auto"] | None = "auto",
        buffer_size: int | None = None,
        **options: Unpack[_Options],
    ):
        """With `return_gamma` a batch has a sixth tensor, Cal-QL's `mc_returns`.

        They are 0 for a buffer, as for Cal-QL's online steps, unless it has `complete_episodes_only`.
        `failure_reward="auto"` is the lower reward of a dataset that has only two and pays the higher one at
        every terminal, as AntMaze does. `buffer_size` is for `add_transition` on a dataset.

        The other `options` are those of `batches`. Raises `InvalidRequest` if the observations are nested.
        """
        recipe: Any = options.pop("view", None) if isinstance(source, Buffer) else None
        if recipe:
            source = source.view(**recipe)
        info = (shown(source, options) if isinstance(source, Dataset) else source).info
        if info.columns and "observations" not in info.columns:
            raise InvalidRequest(
                f"CORL needs observations that are one array, and {source.name!r} nests them"
            )
        if info.columns or not source.recipe:
            self._normalization = _state_numbers(info)
        self._fields = ["observations", "actions", "rewards", "next_observations", "terminals"]
        self._seed, self._buffer_size = seed, buffer_size
        returns: dict[str, Any] = {}
        if return_gamma is not None and isinstance(source, Buffer) and not info.complete_episodes_only:
            self._has_zero_returns = True
        elif return_gamma is not None:
            if failure_reward == "auto":
                can_tell = isinstance(source, Dataset) and return_gamma < 1
                failure_reward = _sparse_failure_reward(shown(source, options)) if can_tell else None
            self._fields.append("returns_to_go")
            returns = {"return_gamma": return_gamma, "return_until": return_until}
            returns["failure_reward"] = failure_reward
            # An older server refuses these two, so they are left out where they change nothing.
            if failure_reward is None:
                del returns["failure_reward"]
            if return_until == "end" or (return_until == "terminal" and not _needs_until(source, options)):
                del returns["return_until"]
        # Pickles of release 0.1.0 have this attribute, so it keeps its name.
        self._streams = IteratorCache(source, seed, device=device, fields=self._fields, **returns, **options)

    @property
    def state_mean(self) -> Array:
        """For `wrap_env`: the states served are `(state - state_mean) / state_std`.

        Both raise `InvalidRequest` for a view of a buffer that has had no add.
        """
        return -np.asarray(self._normalization["shift"], np.float64)

    @property
    def state_std(self) -> Array:
        """What the states were divided by, in the shape of one state; 1 if they are not normalised."""
        return 1 / np.asarray(self._normalization["scale"], np.float64)

    def sample(self, batch_size: int) -> list[torch.Tensor]:
        """States `(B, S)`, actions `(B, A)`, rewards `(B, 1)`, next states and dones `(B, 1)`, all float32.

        A time limit does not count as done. It raises what `Dataset.sample` does.
        """
        batch = self._streams.next(batch_size)
        tensors = [getattr(batch, name).float() for name in self._fields]
        return [*tensors, torch.zeros_like(tensors[2])] if self._has_zero_returns else tensors

    def add_transition(self, state: Any, action: Any, reward: float, next_state: Any, done: bool) -> None:
        """Store one step as it is given. `done` is a true terminal, and not a time limit.

        A dataset stays as it is: the first call copies what it shows into a temporary buffer of `buffer_size`
        steps, which is sampled from then on. It raises what `Buffer.add` does, and `InvalidRequest` for a
        dataset with `return_gamma`, or one that is larger than `buffer_size`.
        """
        step = {"observations": state, "actions": action, "rewards": reward, "next_observations": next_state}
        self._writer.add_one(**{name: narrowed(name, value) for name, value in step.items()}, terminals=done)

    def close(self) -> None:
        """End the threads that fetch ahead, and delete the temporary buffer, if there is one."""
        self._streams.close()
        if "_writer" in vars(self):
            _buffers.release(self._writer.buffer)

    @cached_property
    def _normalization(self) -> Mapping[str, Any]:
        """The constructor sets this, except for a view of a buffer that has no columns yet."""
        source: Any = self._streams.source
        source.get_observation_shape()  # which refuses such a buffer
        return _state_numbers(source.info)

    @cached_property
    def _writer(self) -> StepWriter:
        source, options = self._streams.source, self._streams.options
        if not isinstance(source, Dataset):
            return StepWriter(source)
        if "return_gamma" in options:
            raise InvalidRequest(
                "the offline steps would lose their mc_returns; as Cal-QL does, add the online steps to a "
                "second ReplayBuffer, over client.create_buffer(...) and with the same return_gamma"
            )
        dataset = shown(source, options)
        size = self._buffer_size
        size = dataset.info.total_transitions + _ONLINE_STEPS if size is None else size
        buffer = _buffers.filled_buffer(
            dataset, _buffers.new_name("corl"), {"capacity": size}, extras=(), is_temporary=True
        )
        self._streams.close()
        kept = {key: value for key, value in options.items() if key not in _DATASET_OPTIONS}
        self._streams = IteratorCache(buffer, self._seed, **kept)
        return StepWriter(buffer)


def _state_numbers(info: Info) -> Mapping[str, Any]:
    return info.get("normalization", {}).get("observation") or {"shift": 0, "scale": 1}


def _needs_until(source: Dataset | Buffer, options: Mapping[str, Any]) -> bool:
    """False if every terminal ends its episode. That takes a pass, which only an older server is worth."""
    if isinstance(source, Buffer):
        return False
    dataset = shown(source, options).without_subsample()
    try:
        dataset.take_windows([0], 1, fields=["indices"], gather="server", return_until="terminal")
    except InvalidRequest:
        return bool(dataset.terminals.sum() > sum(episode.terminated for episode in dataset))
    return True


def _sparse_failure_reward(dataset: Dataset) -> float | None:
    """The reward away from the goal, if the dataset is of a task that pays more only for reaching one."""
    for limit in (1024, None):  # the first few steps give dense rewards away
        columns = dataset.read_steps(["rewards", "terminals"], limit=limit)[1]
        if len(values := np.unique(columns["rewards"])) > 2:
            return None
    at_terminals = columns["rewards"][columns["terminals"] > 0]
    is_sparse = len(values) == 2 and len(at_terminals) and (at_terminals == values[1]).all()
    return float(values[0]) if is_sparse else None
