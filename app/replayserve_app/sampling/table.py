"""Episodes that can be planned over and read: a view of a dataset, or a replay buffer."""

import math
import threading
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from replayserve._gather.base import Backend, Gather
from replayserve._gather.encoded import EncodedRows

from ..model import EPISODE, TEXT, Array, Header
from ..refusals import Damaged
from . import plan_kernels
from .options import ReturnRule
from .spans import (
    FIRST_TIMESTEP,
    FLAGS,
    LENGTH,
    PLAIN_REWARDS,
    RECORD_FLAGS,
    REWARD_MAP_FIELDS,
    final_flag_of,
)


class ReturnsToGo:
    """A cache of each row's return-to-go, which is filled for an episode when that is first sampled.

    The cost therefore depends on the batch and not on the dataset, and appending episodes invalidates
    nothing. It serves one rule, and tables with one `reward_key`.
    """

    def __init__(self, rows: int, rule: ReturnRule):
        self.values = np.zeros(rows, np.float32)
        self.nbytes = self.values.nbytes
        self._rule = rule
        self._filling = threading.Lock()

    def at(self, table: "EpisodeTable", episodes: Array, rows: Array) -> Array:
        gamma, stops_at_terminals, failure_reward = self._rule
        with self._filling:
            plan_kernels.fill_returns_to_go(
                table.spans, episodes, table.rewards, table.terminals, table.reward_map, gamma,
                stops_at_terminals, math.nan if failure_reward is None else failure_reward, self.values,
            )  # fmt: skip
        return _mapped_rewards(self.values, PLAIN_REWARDS, rows)


@dataclass(eq=False, kw_only=True)
class EpisodeTable:
    """A set of episodes, with all that is needed to plan over them and read their rows.

    It implements `model.StoredEpisodes`, so anything that can be sampled can also be exported and copied.
    """

    header: Header  # with the dtypes that columns have after scaling
    spans: Array
    first_rewards: Array  # float64 per span, after the reward map
    longest: int  # no episode has more steps
    backend: Backend
    host: Mapping[str, Array]  # what plans read themselves: `rewards`, `terminals` and the numbers of text
    texts: Mapping[str, Sequence[str]] = field(default_factory=dict)  # each text column's strings, by number
    encoded: dict[str, EncodedRows] = field(default_factory=dict)  # `backend` decodes these columns
    reward_map: Array = field(default_factory=PLAIN_REWARDS.view)
    reward_source: Hashable = None  # says where `rewards` come from, if not from their own column
    scalings: Mapping[str, Array] = field(default_factory=dict)  # by column; see Gather.scaling
    has_whole_episodes: bool = True  # False in a buffer whose episodes may still grow
    specs: dict[Any, Any] = field(default_factory=dict, init=False)  # the cache of `specs.spec_of`
    last_gather_seconds: float = field(default=math.inf, init=False)
    last_plan_seconds: float = field(default=math.inf, init=False)

    @property
    def rewards(self) -> Array:
        return self.host["rewards"]

    @property
    def reward_key(self) -> Hashable:
        """What two tables of the same rows have in common if they show the same rewards."""
        return self.reward_source, self.reward_map.tobytes()

    @property
    def terminals(self) -> Array:
        return self.host["terminals"]

    @property
    def episodes(self) -> Array:
        return self.records(slice(None))

    def records(self, which: slice) -> Array:
        spans = self.spans[which]
        records = np.zeros(len(spans), EPISODE)
        records["length"], records["first_reward"] = spans[:, LENGTH], self.first_rewards[which]
        for name, flag in RECORD_FLAGS.items():
            records[name] = spans[:, FLAGS] & flag
        return records

    def with_first_timesteps(self) -> "EpisodeTable":
        """Return this table with a header that states its spans' first timesteps, as a copy needs."""
        late = np.flatnonzero(self.spans[:, FIRST_TIMESTEP])
        firsts = dict(zip(late.tolist(), self.spans[late, FIRST_TIMESTEP].tolist(), strict=True))
        return replace(self, header=replace(self.header, first_timesteps=firsts))

    def returns(self, which: slice = slice(None)) -> Array:
        spans = self.spans[which]
        returns = np.empty(len(spans))
        plan_kernels.episode_returns(spans, self.rewards, self.reward_map, returns)
        return returns

    def rewards_at(self, rows: Array) -> Array:
        """Return these rows' rewards as float32, after the reward map. Row -1 gives 0."""
        return _mapped_rewards(self.rewards, self.reward_map, rows)

    def rows(
        self, episodes: Array, steps: Array, final_flag: int = 0, n_frames: int = 1, edge: bool = False
    ) -> Array:
        rows = np.empty(len(steps) * n_frames, np.int64)
        plan_kernels.find_rows(self.spans, episodes, steps, final_flag, n_frames, edge, rows)
        return rows

    def text_at(self, column: str, rows: Array) -> tuple[Array, list[str]]:
        """Return these rows' distinct strings, after each row's number among them. Row -1 is empty."""
        stored = np.where(rows < 0, 0, self.host[column][rows])
        distinct, numbers = np.unique(stored, return_inverse=True)
        strings = self.texts[column]
        if len(distinct) and not 0 <= distinct[0] <= distinct[-1] < len(strings):
            raise Damaged.of("the dataset", f"a row of {column} has a number that no string has")
        return numbers.astype(TEXT.dtype), [strings[number] for number in distinct.tolist()]

    def rows_of(self, column: str, episodes: Array, steps: Array) -> Array:
        """Return the rows that `read` takes from this column, where -1 stands for zeros."""
        episodes, steps = np.ascontiguousarray(episodes, np.int64), np.ascontiguousarray(steps, np.int64)
        return self.rows(episodes, steps, final_flag_of(column))

    def read_stored(self, column: str, episodes: Array, steps: Array) -> Array:
        if self.header.columns[column].codec:
            return self.encoded[column].bytes_at(self.rows_of(column, episodes, steps))
        return self.read(column, episodes, steps)

    def read(self, column: str, episodes: Array, steps: Array) -> Array:
        described = self.header.columns[column]
        if described.is_text:
            numbers, strings = self.text_at(column, self.rows_of(column, episodes, steps))
            return np.array(strings, object)[numbers]
        out = np.empty((len(steps), *described.shape), described.dtype)
        self.read_into(column, episodes, steps, out)
        return out

    def read_into(self, column: str, episodes: Array, steps: Array, out: Array) -> None:
        """Like `read`, for any column but text."""
        rows = self.rows_of(column, episodes, steps)
        if column == "terminals":
            out[:] = self.terminals[rows] & (rows >= 0)
        elif column == "rewards":
            out[:] = np.where(rows >= 0, map_rewards(self.rewards[rows], self.reward_map), 0)
        else:
            gather = Gather(column, rows, out.dtype, self.scalings.get(column))
            self.backend.gather([gather], out.reshape(-1).view(np.uint8))


def map_rewards(rewards: Array, reward_map: Array) -> Array:
    """Apply a reward map to a whole array, as `spans.mapped_reward` does to one reward."""
    if np.array_equal(reward_map, PLAIN_REWARDS):
        return rewards
    for low, high, shift, scale, then_scale, then_shift in reward_map.reshape(-1, REWARD_MAP_FIELDS):
        rewards = (np.clip(rewards.astype(np.float64), low, high) + shift) * scale * then_scale + then_shift
    return rewards


def _mapped_rewards(rewards: Array, reward_map: Array, rows: Array) -> Array:
    out = np.empty(len(rows), np.float32)
    plan_kernels.mapped_rewards(rewards, reward_map, rows, out)
    return out
