"""The members of d3rlpy's `ReplayBuffer`, over a served dataset or buffer."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from typing import Any, BinaryIO, Literal

import numpy as np
from d3rlpy import dataset as native
from d3rlpy import preprocessing
from d3rlpy.constants import ActionSpace

from ...buffer import Buffer
from ...dataset import Dataset
from ...errors import InvalidRequest
from ...frame import Array
from .._iterators import IteratorCache, frozen, nth_seed
from .._writing import StepWriter
from . import _pickers, _scalers
from ._layout import ObservationLayout
from ._online import Appender, HeldRewards, HeldTransition, RowPool

_AS_IS = ("actions", "next_actions", "rewards", "terminals", "intervals")
_TRANSITION_FIELDS = ("observations", "next_observations", *_AS_IS, "episode_ids", "timesteps", "indices")
_SINGLES = 2**32  # numbers the seed for single transitions, far from those for batches, which start at 0


class ReplayBuffer:
    """A stand-in for d3rlpy's own, over a dataset or a buffer. Only a buffer takes new steps."""

    _pool: RowPool | None = None  # a dataset prefetches its single transitions instead

    def __init__(
        self,
        dataset: Dataset | Buffer,
        *,
        seed: int | None = None,
        n_steps: int = 1,
        gamma: float = 0.99,
        n_frames: int = 1,
    ):
        """`n_steps` and `gamma` stand for `MultiStepTransitionPicker`, and `n_frames` for frame stacking.

        Raises `InvalidRequest` for `n_frames` if an observation is not an image.
        """
        if not isinstance(dataset, Dataset | Buffer):
            raise InvalidRequest(f"this takes a Dataset or a Buffer, not {type(dataset).__name__}")
        self._dataset = dataset = frozen(dataset)
        ObservationLayout(dataset.info).check_stacks(n_frames)
        self._options: dict[str, Any] = {"n_steps": n_steps, "gamma": gamma, "n_frames": n_frames}
        self._batches = IteratorCache(dataset, seed, fields=_TRANSITION_FIELDS, **self._options)
        singles_seed = None if seed is None else nth_seed(seed, _SINGLES)
        self._singles = IteratorCache(dataset, singles_seed, fields=_TRANSITION_FIELDS, **self._options)
        self._windows = IteratorCache(dataset, seed, n_frames=n_frames)
        self._episode_rewards: dict[int, tuple[int, Array]] = {}  # each with its first timestep
        if isinstance(dataset, Buffer):
            self._pool = RowPool()
        self.transition_picker = _pickers.transition_picker(n_steps, gamma, n_frames)
        self.trajectory_slicer = (
            native.BasicTrajectorySlicer() if n_frames == 1 else native.FrameStackTrajectorySlicer(n_frames)
        )

    @cached_property
    def dataset_info(self) -> native.DatasetInfo:
        """The shapes and dtypes of one observation, action and reward, and the action space.

        It is read once. For a buffer, the number of discrete actions goes by the highest stored until then.
        """
        source, layout = self._flushed(), self._layout
        options: Any = {"fields": ["observations", "actions"], "float32": False}
        if isinstance(source, Buffer):
            first = source.take_windows(source.ids()[-1:], 1, **options)
        else:
            first = source.without_subsample().take_windows([0], 1, **options)
        observations = layout.to_d3rlpy(first.observations, 2, dtype=None)
        members = observations if isinstance(observations, list) else [observations]
        return native.DatasetInfo(
            observation_signature=native.Signature(
                [member.dtype for member in members], [member.shape[2:] for member in members]
            ),
            action_signature=native.Signature([first.actions.dtype], [first.actions.shape[2:]]),
            reward_signature=native.Signature([np.dtype(np.float32)], [(1,)]),
            action_space=ActionSpace.DISCRETE if source.is_action_discrete() else ActionSpace.CONTINUOUS,
            action_size=source.get_action_size(),
        )

    @property
    def episodes(self) -> Sequence[native.Episode]:
        """All episodes. A dataset's are fetched when they are looked at, and a buffer's all at once."""
        if isinstance(source := self._flushed(), Dataset):
            return _Lazy(len(source), partial(self._episode, source))
        if not len(source):
            return []
        with source.snapshot() as snapshot:
            return [self._episode(snapshot, index) for index in range(len(snapshot))]

    @property
    def buffer(self) -> "ReplayBuffer":
        """This object. It has the `episodes` and the `transition_count` of d3rlpy's inner buffer."""
        return self

    @property
    def transition_count(self) -> int:
        """The number of transitions."""
        source = self._flushed()
        return source.info.total_transitions if isinstance(source, Dataset) else len(source)

    def size(self) -> int:
        """The number of episodes."""
        if isinstance(source := self._flushed(), Dataset) or not len(source):
            return len(source)
        with source.snapshot() as snapshot:
            return len(snapshot)

    def append(self, observation: Any, action: Any, reward: Any) -> None:
        """Take one step for stream 0. It can be drawn once the next `append` or `clip_episode` completes it.

        These three methods raise what `Buffer.add` does, and `InvalidRequest` for a dataset.
        """
        self._written().append(observation, action, reward)

    def clip_episode(self, terminated: bool) -> None:
        """End the episode. Unless it terminated, its last step is kept only as a next observation."""
        self._written().clip(terminated)

    def append_episode(self, episode: native.EpisodeBase) -> None:
        """Store the transitions of a whole episode."""
        self._written().append_episode(episode)

    def sample_transition(self) -> native.Transition:
        """One random transition, whose arrays have no batch axis."""

        def draw(count: int) -> Sequence[native.Transition]:
            self._flushed()
            return self._transitions(self._singles.next(count)).transitions

        return self._pool.next(draw) if self._pool else draw(1)[0]

    def sample_transition_batch(self, batch_size: int) -> native.TransitionMiniBatch:
        """Random transitions as float32 `(batch_size, ...)`, with images channels first."""
        self._flushed()
        return self._transitions(self._batches.next(batch_size))

    def sample_trajectory_batch(self, batch_size: int, length: int) -> native.TrajectoryMiniBatch:
        """Random trajectories as float32 `(batch_size, length, ...)`, padded with zeros at the start.

        They have returns, so a buffer needs `complete_episodes_only`.
        """
        self._flushed()
        return self._trajectories(self._windows.next(batch_size, length, pad_before=length - 1), length)

    def sample_trajectory(self, length: int) -> native.PartialTrajectory:
        """One random trajectory, whose arrays have no batch axis."""
        fields = vars(self.sample_trajectory_batch(1, length)).copy()
        del fields["length"]
        rows = {name: native.retrieve_observation(value, 0) for name, value in fields.items()}
        return native.PartialTrajectory(**rows, length=length)

    def take(self, indices: Any) -> native.TransitionMiniBatch:
        """These transitions, with a row for each. Raises `InvalidRequest` for an index that is not there."""
        return self._transitions(self._flushed().take(indices, fields=_TRANSITION_FIELDS, **self._options))

    def take_trajectories(self, steps: Any, length: int) -> native.TrajectoryMiniBatch:
        """The trajectories that end at these steps of a dataset, which are numbered through all episodes."""
        if isinstance(self._dataset, Buffer):
            raise InvalidRequest(
                "a buffer does not number its steps through episodes; use to_dataset() first"
            )
        batch = self._dataset.take_windows(
            steps, length, pad_before=length - 1, n_frames=self._options["n_frames"]
        )
        return self._trajectories(batch, length)

    def dump(self, f: BinaryIO) -> None:
        """Write all episodes to an open file, in d3rlpy's format."""
        native.dump(self.episodes, f)

    def observation_scaler(
        self, kind: Literal["standard", "min_max"] = "standard"
    ) -> preprocessing.ObservationScaler:
        """A scaler from the server's statistics. Images get a `PixelObservationScaler`, whatever the kind.

        Raises `InvalidRequest` for an unknown kind.
        """
        self._flushed()
        return _scalers.for_observations(self._layout, cache(self._statistics), kind)

    def action_scaler(self) -> preprocessing.MinMaxActionScaler:
        """A scaler to -1..1, from the server's statistics. Raises `InvalidRequest` for discrete actions."""
        if self._flushed().is_action_discrete():
            raise InvalidRequest(f"{self._dataset.name!r} has discrete actions, which take no scaler")
        return _scalers.for_actions(self._statistics())

    def reward_scaler(
        self, kind: Literal["standard", "min_max", "return"] = "standard", multiplier: float = 1.0
    ) -> preprocessing.RewardScaler:
        """A scaler from the server's statistics. "return" divides by the range of returns, as IQL does.

        Raises `InvalidRequest` for an unknown kind, and if the range that it would divide by is zero.
        """
        return _scalers.for_rewards(self._statistics(), kind, multiplier)

    def close(self) -> None:
        """Send the last complete step, and end the threads that fetch ahead."""
        for iterators in (self._batches, self._singles, self._windows):
            iterators.close()
        self._flushed()

    @cached_property
    def _appender(self) -> Appender:
        return Appender(StepWriter(self._dataset))

    def _written(self) -> Appender:
        if self._pool:
            self._pool.discard()
        return self._appender

    def _flushed(self) -> Dataset | Buffer:
        """The source, with every step that is complete."""
        if "_appender" in vars(self):
            self._appender.flush()
        return self._dataset

    @cached_property
    def _layout(self) -> ObservationLayout:
        self._dataset.get_observation_shape()  # which refuses a buffer that has no columns yet
        layout = ObservationLayout(self._dataset.info)
        layout.check_stacks(self._options["n_frames"])
        return layout

    def _statistics(self) -> dict[str, Any]:
        if isinstance(source := self._flushed(), Buffer):
            with source.snapshot() as snapshot:
                return snapshot.compute_stats()
        if "_stats" not in vars(self):
            self._stats = source.compute_stats()
        return self._stats

    def _transitions(self, batch: Any) -> native.TransitionMiniBatch:
        fields = {name: getattr(batch, name).astype(np.float32, copy=False) for name in _AS_IS}
        observations = self._layout.to_d3rlpy(batch.observations, 1)
        following = self._layout.to_d3rlpy(batch.next_observations, 1)
        # d3rlpy has zeros after a terminal step, even where the file knows better.
        ended = np.flatnonzero(batch.terminals)
        for rows in (fields["next_actions"], *(following if isinstance(following, list) else [following])):
            rows[ended] = 0
        source = self._dataset
        held = HeldRewards(source, batch.indices) if isinstance(source, Buffer) else None

        def transition(row: int) -> native.Transition:
            rewards_to_go = partial(held.of_row, row) if held else self._rewards_from(source, batch, row)
            return (HeldTransition if held else native.Transition)(
                observation=native.retrieve_observation(observations, row),
                action=batch.actions[row],
                reward=batch.rewards[row],
                next_observation=native.retrieve_observation(following, row),
                next_action=fields["next_actions"][row].astype(batch.actions.dtype),
                terminal=float(batch.terminals[row, 0]),
                interval=int(batch.intervals[row, 0]),
                rewards_to_go=rewards_to_go,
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
            observations=self._layout.to_d3rlpy(batch.observations, 2),
            actions=batch.actions.astype(np.float32, copy=False),
            rewards=batch.rewards,
            returns_to_go=batch.returns_to_go,
            terminals=batch.terminals,
            timesteps=batch.timesteps.astype(np.float32) + batch.masks,  # d3rlpy's start at 1; 0 is padding
            masks=batch.masks,
            length=length,
        )

    def _rewards_from(self, dataset: Any, batch: Any, row: int) -> Any:
        episode = int(batch.episode_ids[row])
        if episode not in self._episode_rewards:
            facts, columns = dataset.read_steps(["rewards"], episode=episode)
            rewards = columns["rewards"].astype(np.float32).reshape(-1, 1)
            self._episode_rewards[episode] = facts.get("first_timestep", 0), rewards
        first, rewards = self._episode_rewards[episode]
        return rewards[batch.timesteps[row] - first :]

    def _episode(self, dataset: Dataset, index: int) -> native.Episode:
        facts, columns = dataset.read_steps(["observations", "actions", "rewards"], episode=index)
        return native.Episode(
            observations=self._layout.to_d3rlpy(columns["observations"], 1, dtype=None),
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
