"""A `replay_buffer_class` for Stable-Baselines3 that keeps its steps on a server."""

import uuid
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common import buffers
from stable_baselines3.common.preprocessing import get_obs_shape
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize
from typing_extensions import Unpack

from .._arrays.nesting import flatten, map_leaves
from ..buffer import Buffer
from ..client import Client
from ..errors import AlreadyExists, InvalidRequest
from ..options import BufferOptions
from ._iterators import IteratorCache

__all__ = ["ReplayBuffer"]

_FIELDS = ("observations", "actions", "next_observations", "terminals", "rewards", "intervals")


class ReplayBuffer(buffers.ReplayBuffer):
    """Keeps an algorithm's steps on a server. Give keyword arguments through `replay_buffer_kwargs`."""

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
        n_steps: int = 1,
        gamma: float = 0.99,
        prefetch: int = 0,
        seed: int | None = None,
        **settings: Unpack[BufferOptions],
    ):
        """The buffer `name` is used as it is if it exists, and else made with `create_buffer`'s `settings`.

        Environment i writes to `streams[i]`, or to stream i. `optimize_memory_usage` changes nothing: the
        server stores each observation once anyway.
        """
        # Skip the parent's constructor, which would allocate all the steps here.
        buffers.BaseBuffer.__init__(self, buffer_size, observation_space, action_space, device, n_envs)
        self.buffer_size = max(buffer_size // n_envs, 1)
        self.optimize_memory_usage, self.handle_timeout_termination = False, handle_timeout_termination
        self.name = name or f"sb3-{uuid.uuid4().hex[:8]}"
        self._client, self._url = client, url
        self._env_streams = list(range(n_envs) if streams is None else streams)
        if len(self._env_streams) != n_envs or len(set(self._env_streams)) != n_envs:
            raise InvalidRequest(f"streams is {streams}; each of {n_envs} environments needs its own")
        n_streams = max(self._env_streams) + 1
        self._settings: dict[str, Any] = {"capacity": buffer_size, "n_streams": n_streams, **settings}
        self._gamma, self._seed = gamma, seed
        self._options = {"n_steps": n_steps, "gamma": gamma, "prefetch": prefetch}

    @cached_property
    def buffer(self) -> Buffer:
        """The buffer, opened on first use, so that loading a model only to act needs no server.

        Raises `InvalidRequest` if it exists with too few streams for the environments.
        """
        client = self._client or Client(self._url)
        try:
            buffer = client.create_buffer(self.name, **self._settings)
        except AlreadyExists:
            buffer = client.buffer(self.name)
        if (n_streams := buffer.info.n_streams) <= max(self._env_streams):
            raise InvalidRequest(
                f"buffer {self.name!r} has {n_streams} streams, and the environments write to "
                f"{self._env_streams}; delete it, or use another name"
            )
        return buffer

    def add(
        self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: list[dict[str, Any]]
    ) -> None:
        """Store one step of each environment, as `(n_envs, ...)`. It raises what `Buffer.add` does."""
        done = np.asarray(done, bool).reshape(self.n_envs)
        timeouts = done & [
            self.handle_timeout_termination and bool(info.get("TimeLimit.truncated")) for info in infos
        ]
        action_dtype = np.float32 if isinstance(self.action_space, spaces.Box) else np.int64
        self.buffer.add(
            self._rows(obs, self.observation_space),
            np.asarray(action, action_dtype).reshape(self.n_envs, self.action_dim),
            np.asarray(reward, np.float32).reshape(self.n_envs),
            terminals=done & ~timeouts,
            timeouts=timeouts,
            next_observations=self._rows(next_obs, self.observation_space),
            streams=self._env_streams,
        )

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Any:
        """Tensors of shape `(batch_size, ...)`, normalised by `env`. An empty buffer is `InvalidRequest`."""
        batch = self._batches.next(batch_size)
        is_dict = isinstance(self.observation_space, spaces.Dict)
        observations, next_observations = (
            self._normalize_obs(_by_key(rows) if is_dict else rows, env)
            for rows in (batch.observations, batch.next_observations)
        )
        arrays = {
            "observations": observations,
            "actions": batch.actions,
            "next_observations": next_observations,
            "dones": batch.terminals,
            "rewards": self._normalize_reward(batch.rewards, env),
        }
        if self._options["n_steps"] > 1:
            arrays["discounts"] = self._gamma**batch.intervals
        tensors = map_leaves(lambda array: self.to_torch(array, copy=False), arrays)
        return (DictReplayBufferSamples if is_dict else ReplayBufferSamples)(**tensors)

    def size(self) -> int:
        """Steps per environment, as Stable-Baselines3 counts."""
        return len(self.buffer) // self.n_envs

    def reset(self) -> None:
        """Drop every step from the server's buffer."""
        self.buffer.reset()
        if batches := self.__dict__.pop("_batches", None):  # it may hold steps from before
            batches.close()

    def __getstate__(self) -> dict[str, Any]:
        # Leave out the handle, which would put a token from the environment into the saved file.
        return {name: value for name, value in self.__dict__.items() if name not in ("buffer", "_batches")}

    @cached_property
    def _batches(self) -> IteratorCache:
        return IteratorCache(self.buffer, self._seed, fields=_FIELDS, float32=False, **self._options)

    def _rows(self, observations: Any, space: spaces.Space[Any]) -> Any:
        if isinstance(space, spaces.Dict):
            return {key: self._rows(observations[key], member) for key, member in space.items()}
        return np.asarray(observations, space.dtype).reshape(self.n_envs, *get_obs_shape(space))


def _by_key(observations: Mapping[str, Any]) -> dict[str, Any]:
    """A Dict space is flat, so a key with a slash, which the server nests, is joined again."""
    leaves: dict[str, Any] = {}
    for key, value in observations.items():
        flatten(key, value, leaves, [])
    return leaves
