"""The members of Stable-Baselines3's `ReplayBuffer`, over a served buffer."""

import inspect
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common import buffers
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize
from typing_extensions import Unpack

from ..._arrays.nesting import map_leaves
from ...buffer import Buffer
from ...client import Client
from ...dataset import Dataset
from ...errors import InvalidRequest
from ...frame import Array
from ...options import BufferOptions
from .. import _buffers
from .._iterators import IteratorCache
from .._writing import StepWriter
from . import _infos, _spaces

FIELDS = ("observations", "actions", "next_observations", "terminals", "rewards", "intervals", "indices")

Infos = Sequence[Mapping[str, Any]] | Mapping[str, Any]


class ReplayBuffer(buffers.ReplayBuffer):
    """Keeps an algorithm's steps on a server. Give keyword arguments through `replay_buffer_kwargs`.

    Attributes:
        weights: With `beta`, the importance weights of the last batch, as a tensor `(batch_size, 1)`.
    """

    # These also serve pickles that lack the attributes.
    weights: Any = None
    _is_temporary = _expects_priorities = False
    _sampled_ids: Array | None = None

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        device: Any = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        *,
        name: str | None = None,
        url: str | None = None,
        client: Client | None = None,
        streams: Sequence[int] | None = None,
        n_steps: int | None = None,
        gamma: float | None = None,
        beta: float | None = None,
        prefetch: int = 0,
        seed: int | None = None,
        **settings: Unpack[BufferOptions],
    ):
        """The buffer `name` is used as it is if it exists, and else made with `create_buffer`'s `settings`.

        Without a name the buffer is temporary: unless this object is saved, it is deleted once it is unused.
        `n_steps` and `gamma` default to those of the algorithm that makes this object, or else to 1 and 0.99.
        Environment i writes to `streams[i]`, or to stream i. `optimize_memory_usage` changes nothing: the
        server stores each observation once anyway.
        """
        # Skip the parent's constructor, which would allocate all the steps here.
        buffers.BaseBuffer.__init__(self, buffer_size, observation_space, action_space, device, n_envs)
        self.buffer_size = max(buffer_size // n_envs, 1)
        self.optimize_memory_usage, self.handle_timeout_termination = False, handle_timeout_termination
        self.name, self._is_temporary = name or _buffers.new_name("sb3"), not name
        self._client, self._url = client, url
        self._env_streams = list(range(n_envs) if streams is None else streams)
        if len(self._env_streams) != n_envs or len(set(self._env_streams)) != n_envs:
            raise InvalidRequest(f"streams is {streams}; each of {n_envs} environments needs its own")
        n_streams = max(self._env_streams) + 1
        self._settings: dict[str, Any] = {"capacity": buffer_size, "n_streams": n_streams, **settings}
        self._expects_priorities = bool(settings.get("alpha"))
        algorithm = _constructing_algorithm()
        n_steps = getattr(algorithm, "n_steps", 1) if n_steps is None else n_steps
        self._gamma, self._seed = getattr(algorithm, "gamma", 0.99) if gamma is None else gamma, seed
        self._options: dict[str, Any] = {"n_steps": n_steps, "gamma": self._gamma, "prefetch": prefetch}
        if beta is not None:
            self._options["beta"] = beta

    @cached_property
    def buffer(self) -> Buffer:
        """The buffer, opened on first use, so that loading a model only to act needs no server.

        Raises `InvalidRequest` if it exists with too few streams for the environments.
        """
        client = self._client or Client(self._url)
        buffer = _buffers.open_buffer(client, self.name, self._settings, is_temporary=self._is_temporary)
        if (n_streams := buffer.info.n_streams) <= max(self._env_streams):
            raise InvalidRequest(
                f"buffer {self.name!r} has {n_streams} streams, and the environments write to "
                f"{self._env_streams}; delete it, or use another name"
            )
        return buffer

    def warm_start(self, dataset: Dataset) -> None:
        """Add a dataset whose actions are the environment's. They are scaled to -1..1 by their space.

        Raises `InvalidRequest` if its observations or actions do not fit the spaces.
        """
        _spaces.check_fit(dataset, self.observation_space, self.action_space)
        if isinstance(self.action_space, spaces.Box):
            dataset = dataset.view(action_normalize=_spaces.unit_scaling(self.action_space, dataset))
        has_columns = bool(self._writer.columns)
        self.buffer.extend(dataset, extras=None if has_columns else ())

    def add(self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: Infos) -> None:
        """Store one step of each environment, as `(n_envs, ...)`. It raises what `Buffer.add` does.

        `infos` has a dict for each environment or, as in CleanRL, is a vector environment's one dict.
        """
        done = np.asarray(done, bool).reshape(self.n_envs)
        timeouts = done & self.handle_timeout_termination & _infos.time_limits(infos)
        self._writer.add(
            observations=_spaces.rows(obs, self.observation_space),
            actions=self._actions(action),
            rewards=np.asarray(reward, np.float32).reshape(self.n_envs),
            terminals=done & ~timeouts,
            timeouts=timeouts,
            next_observations=_spaces.rows(next_obs, self.observation_space),
            extras=self._extras(infos),
            streams=self._env_streams,
            reset_rows=isinstance(infos, Mapping),  # Stable-Baselines3's own environments emit none
        )

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Any:
        """Tensors of shape `(batch_size, ...)`, normalised by `env`. An empty buffer is `InvalidRequest`."""
        if self._expects_priorities and self._sampled_ids is not None:
            self._expects_priorities = False
            warnings.warn(
                f"buffer {self.name!r} has alpha, but Stable-Baselines3 sends no priorities, so its draws "
                "stay uniform; call replay_buffer.update_priorities(td_errors) after each batch, or leave "
                "alpha out",
                stacklevel=2,
            )
        batch = self._batches.next(batch_size)
        self._sampled_ids = batch.indices
        if "beta" in self._options:
            self.weights = self.to_torch(batch.weights, copy=False)
        arrays = self._arrays(batch)
        for name in ("observations", "next_observations"):
            arrays[name] = self._normalize_obs(arrays[name], env)
        arrays["rewards"] = self._normalize_reward(arrays["rewards"], env)
        tensors = map_leaves(lambda array: self.to_torch(array, copy=False), arrays)
        is_dict = isinstance(self.observation_space, spaces.Dict)
        return (DictReplayBufferSamples if is_dict else ReplayBufferSamples)(**tensors)

    def update_priorities(self, priorities: Any) -> None:
        """Set the priorities of the last batch's rows, as `(batch_size,)`. They travel with the next draw.

        Raises `InvalidRequest` if nothing has been sampled, or as `Buffer.update_priorities` does.
        """
        if self._sampled_ids is None:
            raise InvalidRequest("these are the priorities of the last batch, and none has been sampled")
        self._expects_priorities = False
        self.buffer.update_priorities(self._sampled_ids, priorities, wait=False)

    def size(self) -> int:
        """Steps per environment, as Stable-Baselines3 counts."""
        return len(self.buffer) // self.n_envs

    def reset(self) -> None:
        """Drop every step from the server's buffer."""
        self.buffer.reset()
        if batches := self.__dict__.pop("_batches", None):  # it may hold steps from before
            batches.close()

    def __getstate__(self) -> dict[str, Any]:
        # What is saved refers to the buffer, so that has to stay.
        self._is_temporary = False
        if "buffer" in self.__dict__:
            _buffers.keep(self.buffer)
        # Leave out the handle, which would put a token from the environment into the saved file.
        unsaved = ("buffer", "_batches", "_writer", "weights", "_sampled_ids", "env")
        return {name: value for name, value in self.__dict__.items() if name not in unsaved}

    @cached_property
    def _writer(self) -> StepWriter:
        return StepWriter(self.buffer)

    @cached_property
    def _batches(self) -> IteratorCache:
        return IteratorCache(self.buffer, self._seed, float32=False, **{"fields": FIELDS, **self._options})

    def _actions(self, actions: Any) -> Array:
        dtype = np.float32 if isinstance(self.action_space, spaces.Box) else np.int64
        return np.asarray(actions, dtype).reshape(-1, self.action_dim)

    def _extras(self, infos: Infos) -> dict[str, Any]:
        """The further columns of the steps that have these infos."""
        return {}

    def _arrays(self, batch: Any) -> dict[str, Any]:
        """The members of the samples, not normalised yet. Offline data may have left them other dtypes."""
        arrays = {
            "observations": _spaces.rows(batch.observations, self.observation_space),
            "actions": self._actions(batch.actions),
            "next_observations": _spaces.rows(batch.next_observations, self.observation_space),
            "dones": batch.terminals,
            "rewards": batch.rewards,
        }
        if self._options["n_steps"] > 1:
            arrays["discounts"] = self._gamma**batch.intervals
        return arrays


def _constructing_algorithm() -> OffPolicyAlgorithm | None:
    """The algorithm that is making a buffer in this thread.

    It hands a custom class neither its `gamma` nor its `n_steps`, so only the stack can tell them.
    """
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name == "_setup_model":
            algorithm = frame.f_locals.get("self")
            if isinstance(algorithm, OffPolicyAlgorithm):
                return algorithm
        frame = frame.f_back
    return None
