"""What d3rlpy needs of a buffer that it also writes to."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from d3rlpy import dataset as native

from ..._arrays.nesting import map_leaves
from ...buffer import Buffer
from ...frame import Array
from .._writing import StepWriter
from ._layout import ObservationLayout

_MOST_POOLED = 1024
_FIRST_LENGTH, _GROWTH = 256, 4


class Appender:
    """Makes steps of d3rlpy's appends, each of which brings the next observation of the one before.

    A step is sent only when the next call comes, whichever that is, since `clip` may yet flag a time limit.
    """

    def __init__(self, writer: StepWriter):
        self._writer = writer
        self._layout = ObservationLayout(writer.buffer.info)
        self._newest: dict[str, Any] | None = None  # its successor is not known yet
        self._unsent: dict[str, Any] | None = None

    def append(self, observation: Any, action: Any, reward: Any) -> None:
        self.flush()
        # These are copies, since an environment may write its next observation into the same array.
        members = observation if isinstance(observation, list | tuple) else None
        observations = (
            np.array([observation]) if members is None else tuple(np.array([each]) for each in members)
        )
        if self._newest is not None:
            self._unsent = self._newest | {"next_observations": observations, "terminals": [False]}
        actions, rewards = np.array(action).reshape(1, -1), np.array(reward, np.float32).reshape(1, -1)
        self._newest = {"observations": observations, "actions": actions, "rewards": rewards}

    def clip(self, terminated: bool) -> None:
        """As in d3rlpy, the last step of an episode that did not terminate is only a next observation."""
        if self._unsent is not None:
            self._unsent["timeouts"] = [not terminated]
        self.flush()
        if terminated and self._newest is not None:
            zeros = map_leaves(np.zeros_like, self._newest["observations"])
            self._unsent = self._newest | {"next_observations": zeros, "terminals": [True]}
        self._newest = None
        self.flush()

    def append_episode(self, episode: native.EpisodeBase) -> None:
        self.flush()
        count, observations = episode.transition_count, episode.observations
        observations = tuple(observations) if isinstance(observations, list | tuple) else observations
        is_last = np.arange(count) == count - 1
        following = map_leaves(lambda rows: np.concatenate([rows[1:], np.zeros_like(rows[:1])]), observations)
        steps = {"observations": observations, "next_observations": following}
        steps |= {"actions": episode.actions, "rewards": episode.rewards}
        flags = {"terminals": is_last & episode.terminated, "timeouts": is_last & (not episode.terminated)}
        self._send(map_leaves(lambda rows: rows[:count], steps) | flags)

    def flush(self) -> None:
        """A step that is refused is dropped, or it would make every later call fail."""
        steps, self._unsent = self._unsent, None
        if steps is not None:
            self._send(steps)

    def _send(self, steps: dict[str, Any]) -> None:
        if not self._layout.names:  # until the buffer has columns, someone else may give it theirs
            self._layout = ObservationLayout(self._writer.buffer.info)
        stored = {key: self._layout.from_d3rlpy(steps[key]) for key in ("observations", "next_observations")}
        self._writer.add(**steps | stored, streams=np.zeros(len(steps["rewards"]), np.int64))


class RowPool:
    """Single transitions that are drawn many at a time, since `MixedReplayBuffer` asks once for each row.

    It draws as many as were used between the last two writes, and after a write it hands out no older one.
    """

    def __init__(self) -> None:
        self._rows: Iterator[native.Transition] = iter(())
        self._used = self._wanted = 0

    def next(self, draw: Callable[[int], Sequence[native.Transition]]) -> native.Transition:
        if (row := next(self._rows, None)) is None:
            self._rows = iter(draw(min(max(self._wanted, self._used, 1), _MOST_POOLED)))
            row = next(self._rows)
        self._used += 1
        return row

    def discard(self) -> None:
        self._rows, self._wanted, self._used = iter(()), self._used or self._wanted, 0

    def __reduce__(self) -> tuple[Any, ...]:
        return RowPool, ()


class HeldRewards:
    """The rewards from each of some steps to the newest of its episode. Only Cal-QL reads them."""

    def __init__(self, buffer: Buffer, ids: Array):
        self._buffer, self._ids = buffer, ids

    def of_row(self, row: int) -> Array:
        return self._windows.rewards[row, : int(self._windows.masks[row].sum())]

    @cached_property
    def _windows(self) -> Any:
        length = _FIRST_LENGTH
        while True:
            options: Any = {"pad_after": length - 1, "fields": ["rewards", "masks"]}
            windows = self._buffer.take_windows(self._ids, length, **options)
            if not windows.masks[:, -1].any():
                return windows
            length *= _GROWTH


class HeldTransition(native.Transition):
    """Its `rewards_to_go` may be given as a function, which is called only if they are read."""

    @property
    def rewards_to_go(self) -> Array:
        rewards = self.__dict__["rewards"]
        return rewards() if callable(rewards) else rewards

    @rewards_to_go.setter
    def rewards_to_go(self, rewards: Array | Callable[[], Array]) -> None:
        self.__dict__["rewards"] = rewards  # the class is frozen
