"""A dataset for d3rlpy 2's `fit`, and scalers that need no pass over the data."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
from d3rlpy import dataset as native
from d3rlpy import preprocessing
from d3rlpy.constants import ActionSpace

from .._arrays.columns import channels_last, image_shapes, is_observation
from ..dataset import Dataset
from ..errors import InvalidRequest
from ..frame import Array
from ._iterators import IteratorCache, frozen, nth_seed

__all__ = ["ReplayBuffer"]

_AS_IS = ("actions", "next_actions", "rewards", "terminals", "intervals")
_TRANSITION_FIELDS = ("observations", "next_observations", *_AS_IS, "episode_ids", "timesteps")
_SINGLES = 2**32  # numbers the seed for single transitions, far from those for batches, which start at 0


class ReplayBuffer:
    """A read-only stand-in for d3rlpy's own, with the members that `fit`, scalers and evaluators use."""

    def __init__(
        self,
        dataset: Dataset,
        *,
        seed: int | None = None,
        n_steps: int = 1,
        gamma: float = 0.99,
        n_frames: int = 1,
    ):
        """`n_steps` and `gamma` stand for `MultiStepTransitionPicker`, and `n_frames` for frame stacking.

        Raises `InvalidRequest` for a buffer, and for `n_frames` if an observation is not an image.
        """
        if not isinstance(dataset, Dataset):
            raise InvalidRequest(
                f"this takes a Dataset, not {type(dataset).__name__}; for a buffer, use to_dataset() first"
            )
        self._dataset = dataset = frozen(dataset)
        names = list(filter(is_observation, dataset.info.columns))
        self._names = sorted(names, key=lambda name: _sort_key(name, dataset.info.tuples))
        if n_frames != 1 and (others := [name for name in names if name not in self._image_shapes]):
            raise InvalidRequest(f"n_frames stacks only images, and {others[0]} is not one")
        self._options: dict[str, Any] = {"n_steps": n_steps, "gamma": gamma, "n_frames": n_frames}
        self._batches = IteratorCache(dataset, seed, fields=_TRANSITION_FIELDS, **self._options)
        singles_seed = None if seed is None else nth_seed(seed, _SINGLES)
        self._singles = IteratorCache(dataset, singles_seed, fields=_TRANSITION_FIELDS, **self._options)
        self._windows = IteratorCache(dataset, seed, n_frames=n_frames)
        self._episode_rewards: dict[int, tuple[int, Array]] = {}  # each with its first timestep
        self.transition_picker = _picker(n_steps, gamma, n_frames)
        self.trajectory_slicer = (
            native.BasicTrajectorySlicer() if n_frames == 1 else native.FrameStackTrajectorySlicer(n_frames)
        )

    @cached_property
    def dataset_info(self) -> native.DatasetInfo:
        """The shapes and dtypes of one observation, action and reward, and the action space."""
        info = self._dataset.info
        first = self._dataset.take_windows([0], 1, fields=["observations", "actions"], float32=False)
        observations = self._observations(first.observations, 2, dtype=None)
        members = observations if isinstance(observations, list) else [observations]
        return native.DatasetInfo(
            observation_signature=native.Signature(
                [member.dtype for member in members], [member.shape[2:] for member in members]
            ),
            action_signature=native.Signature([first.actions.dtype], [first.actions.shape[2:]]),
            reward_signature=native.Signature([np.dtype(np.float32)], [(1,)]),
            action_space=ActionSpace.DISCRETE if info.discrete_action else ActionSpace.CONTINUOUS,
            action_size=info.action_size,
        )

    @property
    def episodes(self) -> Sequence[native.Episode]:
        """All episodes. Each is fetched when it is looked at, and not kept."""
        return _Lazy(self.size(), self._episode)

    @property
    def transition_count(self) -> int:
        """The number of transitions."""
        return self._dataset.info.total_transitions

    def size(self) -> int:
        """The number of episodes."""
        return len(self._dataset)

    def sample_transition(self) -> native.Transition:
        """One random transition, whose arrays have no batch axis."""
        return self._transitions(self._singles.next(1)).transitions[0]

    def sample_transition_batch(self, batch_size: int) -> native.TransitionMiniBatch:
        """Random transitions as float32 `(batch_size, ...)`, with images channels first."""
        return self._transitions(self._batches.next(batch_size))

    def sample_trajectory_batch(self, batch_size: int, length: int) -> native.TrajectoryMiniBatch:
        """Random trajectories as float32 `(batch_size, length, ...)`, padded with zeros at the start."""
        return self._trajectories(self._windows.next(batch_size, length, pad_before=length - 1), length)

    def take(self, indices: Any) -> native.TransitionMiniBatch:
        """These transitions, with a row for each. Raises `InvalidRequest` for an index that is not there."""
        return self._transitions(self._dataset.take(indices, fields=_TRANSITION_FIELDS, **self._options))

    def take_trajectories(self, steps: Any, length: int) -> native.TrajectoryMiniBatch:
        """The trajectories that end at these steps, which are numbered through all episodes."""
        batch = self._dataset.take_windows(
            steps, length, pad_before=length - 1, n_frames=self._options["n_frames"]
        )
        return self._trajectories(batch, length)

    def observation_scaler(
        self, kind: Literal["standard", "min_max"] = "standard"
    ) -> preprocessing.ObservationScaler:
        """A scaler from the server's statistics. Images get a `PixelObservationScaler`, whatever the kind.

        Raises `InvalidRequest` for an unknown kind.
        """
        _check_kind(kind, "standard", "min_max")
        scalers: list[preprocessing.ObservationScaler] = []
        for name in self._names:
            if name in self._image_shapes:
                scalers.append(preprocessing.PixelObservationScaler())
                continue
            stats = _member(self._stats["observation"], name)
            mean, std, low, high = (np.atleast_1d(stats[key]) for key in ("mean", "std", "min", "max"))
            if kind == "standard":
                scalers.append(preprocessing.StandardObservationScaler(mean, std))
            else:
                scalers.append(preprocessing.MinMaxObservationScaler(*_widened(low, high)))
        if self._names == ["observations"]:
            return scalers[0]
        return preprocessing.TupleObservationScaler(scalers)

    def action_scaler(self) -> preprocessing.MinMaxActionScaler:
        """A scaler to -1..1, from the server's statistics. Raises `InvalidRequest` for discrete actions."""
        if self._dataset.info.discrete_action:
            raise InvalidRequest(f"{self._dataset.name!r} has discrete actions, which take no scaler")
        stats = self._stats["action"]
        return preprocessing.MinMaxActionScaler(*_widened(np.array(stats["min"]), np.array(stats["max"])))

    def reward_scaler(
        self, kind: Literal["standard", "min_max", "return"] = "standard", multiplier: float = 1.0
    ) -> preprocessing.RewardScaler:
        """A scaler from the server's statistics. "return" divides by the range of returns, as IQL does.

        Raises `InvalidRequest` for an unknown kind, and if the range that it would divide by is zero.
        """
        _check_kind(kind, "standard", "min_max", "return")
        subject = "return" if kind == "return" else "reward"
        stats = self._stats[subject]
        if kind == "standard":
            return preprocessing.StandardRewardScaler(stats["mean"], stats["std"], multiplier=multiplier)
        if stats["min"] == stats["max"]:
            raise InvalidRequest(
                f"the {kind!r} scaler divides by the range of {subject}s, which is zero: "
                f"all are {stats['min']}"
            )
        if kind == "return":
            return preprocessing.ReturnBasedRewardScaler(stats["max"], stats["min"], multiplier)
        return preprocessing.MinMaxRewardScaler(stats["min"], stats["max"], multiplier)

    def close(self) -> None:
        """End the threads that fetch ahead."""
        for iterators in (self._batches, self._singles, self._windows):
            iterators.close()

    @cached_property
    def _image_shapes(self) -> dict[str, tuple[int, ...]]:
        return image_shapes(self._dataset.info.columns)

    @cached_property
    def _stats(self) -> dict[str, Any]:
        return self._dataset.compute_stats()

    def _observations(self, nested: Any, leading_axes: int, dtype: Any = np.float32) -> Any:
        """Convert observations to d3rlpy's layout: one array or a list, with images channels first.

        Each step's value gets at least one axis.
        """
        members = []
        for name in self._names:
            rows, image = _member(nested, name), self._image_shapes.get(name, ())
            if channels_last(image):
                rows = np.moveaxis(rows, -1, -3)
            elif rows.ndim == leading_axes + len(image) and len(image) in (0, 2):
                rows = np.expand_dims(rows, leading_axes)
            members.append(np.ascontiguousarray(rows, dtype))
        return members[0] if self._names == ["observations"] else members

    def _transitions(self, batch: Any) -> native.TransitionMiniBatch:
        fields = {name: getattr(batch, name).astype(np.float32, copy=False) for name in _AS_IS}
        observations = self._observations(batch.observations, 1)
        following = self._observations(batch.next_observations, 1)
        # d3rlpy has zeros after a terminal step, even where the file knows better.
        ended = np.flatnonzero(batch.terminals)
        for rows in (fields["next_actions"], *(following if isinstance(following, list) else [following])):
            rows[ended] = 0

        def transition(row: int) -> native.Transition:
            return native.Transition(
                observation=native.retrieve_observation(observations, row),
                action=batch.actions[row],
                reward=batch.rewards[row],
                next_observation=native.retrieve_observation(following, row),
                next_action=fields["next_actions"][row].astype(batch.actions.dtype),
                terminal=float(batch.terminals[row, 0]),
                interval=int(batch.intervals[row, 0]),
                rewards_to_go=self._rewards_from(int(batch.episode_ids[row]), int(batch.timesteps[row])),
            )

        # Only Cal-QL looks at `transitions`, so nothing else pays for them.
        return native.TransitionMiniBatch(
            observations=observations,
            next_observations=following,
            transitions=_Lazy(len(batch), transition),
            **fields,
        )

    def _trajectories(self, batch: Any, length: int) -> native.TrajectoryMiniBatch:
        return native.TrajectoryMiniBatch(
            observations=self._observations(batch.observations, 2),
            actions=batch.actions.astype(np.float32, copy=False),
            rewards=batch.rewards,
            returns_to_go=batch.returns_to_go,
            terminals=batch.terminals,
            timesteps=batch.timesteps.astype(np.float32) + batch.masks,  # d3rlpy's start at 1; 0 is padding
            masks=batch.masks,
            length=length,
        )

    def _rewards_from(self, episode: int, timestep: int) -> Array:
        if episode not in self._episode_rewards:
            facts, columns = self._dataset.read_steps(["rewards"], episode=episode)
            rewards = columns["rewards"].astype(np.float32).reshape(-1, 1)
            self._episode_rewards[episode] = facts.get("first_timestep", 0), rewards
        first, rewards = self._episode_rewards[episode]
        return rewards[timestep - first :]

    def _episode(self, index: int) -> native.Episode:
        facts, columns = self._dataset.read_steps(["observations", "actions", "rewards"], episode=index)
        return native.Episode(
            observations=self._observations(columns["observations"], 1, dtype=None),
            actions=columns["actions"],
            rewards=columns["rewards"].astype(np.float32).reshape(-1, 1),
            terminated=facts["terminated"],
        )


class _Lazy(Sequence[Any]):
    def __init__(self, length: int, make: Callable[[int], Any]):
        self._numbers, self._make = range(length), make

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self._make(number) for number in self._numbers[index]]
        return self._make(self._numbers[index])


class _StackedMultiStepPicker:
    """d3rlpy has a picker for n steps and one for frame stacks, but none for both."""

    def __init__(self, n_steps: int, gamma: float, n_frames: int):
        self._n_steps = native.MultiStepTransitionPicker(n_steps, gamma)
        self._stacked = native.FrameStackTransitionPicker(n_frames)

    def __call__(self, episode: native.EpisodeBase, index: int) -> native.Transition:
        transition = self._n_steps(episode, index)
        return dataclasses.replace(
            transition,
            observation=self._stacked(episode, index).observation,
            next_observation=self._stacked(episode, index + transition.interval - 1).next_observation,
        )


def _picker(n_steps: int, gamma: float, n_frames: int) -> native.TransitionPickerProtocol:
    if n_frames == n_steps == 1:
        return native.BasicTransitionPicker()
    if n_frames == 1:
        return native.MultiStepTransitionPicker(n_steps, gamma)
    if n_steps == 1:
        return native.FrameStackTransitionPicker(n_frames)
    return _StackedMultiStepPicker(n_steps, gamma, n_frames)


def _member(nested: Any, name: str) -> Any:
    for key in name.split("/")[1:]:
        nested = nested[key] if isinstance(nested, dict) else nested[int(key)]
    return nested


def _sort_key(name: str, tuples: Sequence[str]) -> list[Any]:
    """Order a tuple's members by number, and a dict's by name."""
    keys = name.split("/")
    return [int(key) if "/".join(keys[:depth]) in tuples else key for depth, key in enumerate(keys)]


def _widened(low: Array, high: Array) -> tuple[Array, Array]:
    """Widen the range of each constant dimension, since d3rlpy divides by it. The dimension scales to 0."""
    constant = low == high
    return low - constant, high + constant


def _check_kind(kind: str, *kinds: str) -> None:
    if kind not in kinds:
        raise InvalidRequest(f"kind is {kind!r}; choose from {', '.join(kinds)}")
