"""Hindsight experience replay, built on the server's goals."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3 import her
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from stable_baselines3.her.goal_selection_strategy import GoalSelectionStrategy

from ...errors import InvalidRequest
from ...options import Goal
from . import _infos
from ._replay_buffer import FIELDS, Infos, ReplayBuffer

_GOALS: dict[str, Goal] = {
    "future": {"future": 1, "min_offset": 0},
    "final": {"final": 1},
    "episode": {"episode": 1},
}
_INFOS = "her_infos"  # the text column for `copy_info_dict`


class HerReplayBuffer(ReplayBuffer, her.HerReplayBuffer):
    """Hindsight experience replay. The server draws the goals, and `env` computes their rewards."""

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Dict,
        action_space: spaces.Space[Any],
        env: VecEnv,
        device: Any = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        n_sampled_goal: int = 4,
        goal_selection_strategy: GoalSelectionStrategy | str = "future",
        copy_info_dict: bool = False,
        **options: Any,
    ):
        """The arguments are those of Stable-Baselines3's class, and `options` those of `ReplayBuffer`.

        Raises `InvalidRequest` for observations that have no goals, an unknown strategy, and `n_steps`.
        """
        if not {"achieved_goal", "desired_goal"} <= set(getattr(observation_space, "spaces", ())):
            raise InvalidRequest(
                f"HER needs Dict observations with achieved_goal and desired_goal, not {observation_space}"
            )
        strategy = str(getattr(goal_selection_strategy, "name", goal_selection_strategy)).lower()
        if strategy not in _GOALS:
            raise InvalidRequest(f"goal_selection_strategy is {strategy!r}; choose from {', '.join(_GOALS)}")
        if n_sampled_goal < 0:
            raise InvalidRequest(f"n_sampled_goal is {n_sampled_goal}; it must be 0 or more")
        if options.setdefault("n_steps", 1) != 1:
            raise InvalidRequest("HER computes the reward of one step for a new goal, so it takes no n_steps")
        options.setdefault("complete_episodes_only", True)
        arguments = device, n_envs, optimize_memory_usage, handle_timeout_termination
        super().__init__(buffer_size, observation_space, action_space, *arguments, **options)
        self.env, self.copy_info_dict = env, copy_info_dict
        self.n_sampled_goal, self.her_ratio = n_sampled_goal, 1 - 1 / (n_sampled_goal + 1)
        self.goal_selection_strategy = GoalSelectionStrategy[strategy.upper()]
        self._options["goals"] = {"goals": {**_GOALS[strategy], "source": "next_observations/achieved_goal"}}
        self._options["fields"] = [*FIELDS, _INFOS] if copy_info_dict else FIELDS

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Any:
        """Steps of episodes that have ended. The last `her_ratio` of the rows have new goals and rewards."""
        try:
            return super().sample(batch_size, env)
        except InvalidRequest as error:
            if len(self.buffer):
                raise
            raise InvalidRequest(
                "HER cannot sample before an episode has ended; let learning_starts cover a whole episode"
            ) from error

    def size(self) -> int:
        """Steps per environment, including those of episodes that go on."""
        info = self.buffer.info
        return min(info.size + info.waiting, info.capacity) // self.n_envs

    def truncate_last_trajectory(self) -> None:
        """Nothing needs doing: the server truncates an open episode when its stream starts another."""

    def _extras(self, infos: Infos) -> dict[str, Any]:
        if not self.copy_info_dict:
            return {}
        if isinstance(infos, Mapping):
            raise InvalidRequest("copy_info_dict needs a list of infos, with a dict for each environment")
        return {_INFOS: [_infos.to_text(info) for info in infos]}

    def _arrays(self, batch: Any) -> dict[str, Any]:
        arrays, size = super()._arrays(batch), len(batch)
        if not (count := int(self.her_ratio * size)):
            return arrays
        if self.env is None:
            raise InvalidRequest("HER needs an environment to compute rewards; call set_env first")
        relabelled = slice(size - count, size)  # the real rows come first, as in Stable-Baselines3
        goals, following = arrays["observations"]["desired_goal"], arrays["next_observations"]
        goals[relabelled] = batch.goals[relabelled].reshape(goals[relabelled].shape)
        following["desired_goal"][relabelled] = goals[relabelled]
        texts = getattr(batch, _INFOS)[relabelled] if self.copy_info_dict else [""] * count
        infos = [_infos.from_text(text) for text in texts]
        (rewards,) = self.env.env_method(
            "compute_reward", following["achieved_goal"][relabelled], goals[relabelled], infos, indices=[0]
        )
        arrays["rewards"][relabelled] = np.reshape(rewards, (count, 1))
        return arrays
