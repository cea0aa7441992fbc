"""Where each episode's rows are: an int64[episodes, SPAN_FIELDS] table, one cache line per episode.

This is all that a plan knows of storage. In a dataset an episode's rows are consecutive, and the final
row follows them. In a replay buffer they may wrap around a ring, and the final row is elsewhere.
"""

import numpy as np

from replayserve._gather.jit import helper

from ..model import Array, is_observation

FIRST_ROW = 0
LENGTH = 1  # steps that are present
FINAL_ROW = 2
FLAGS = 3
FIRST_TIMESTEP = 4  # above 0 where a ring has evicted the episode's beginning
EPISODE_ID = 5
RING_END = 6  # the row at which rows wrap around
RING_SIZE = 7  # how far back they wrap
SPAN_FIELDS = 8

TERMINATED, TRUNCATED, HAS_FINAL, HAS_LAST_ACTION, HAS_FINAL_EXTRAS = 1, 2, 4, 8, 16
HAS_ALL = HAS_FINAL | HAS_LAST_ACTION | HAS_FINAL_EXTRAS  # the final row is valid in every column
RECORD_FLAGS = {
    "terminated": TERMINATED,
    "truncated": TRUNCATED,
    "has_final": HAS_FINAL,
    "has_last_action": HAS_LAST_ACTION,
}

# A reward map is six float64 for each view that changes rewards, parents first. They say: clip to
# [low, high], then ((r + shift) * scale) * then_scale + then_shift.
REWARD_MAP_FIELDS = 6
PLAIN_REWARDS = np.array([-np.inf, np.inf, 0.0, 1.0, 1.0, 0.0])


def spans_of(records: Array) -> Array:
    """Build the span table for EPISODE records whose rows are stored one after another."""
    spans = np.zeros((len(records), SPAN_FIELDS), np.int64)
    spans[:, LENGTH] = records["length"]
    spans[:, FINAL_ROW] = np.cumsum(records["length"] + 1) - 1
    spans[:, FIRST_ROW] = spans[:, FINAL_ROW] - records["length"]
    spans[:, FLAGS] = HAS_FINAL_EXTRAS + sum(records[name] * flag for name, flag in RECORD_FLAGS.items())
    spans[:, EPISODE_ID] = np.arange(len(records))
    return spans


def final_flag_of(column: str) -> int:
    """Return the flag that an episode's span has if its final row is valid in this column."""
    if is_observation(column):
        return HAS_FINAL
    return {"actions": HAS_LAST_ACTION, "rewards": 0, "terminals": 0}.get(column, HAS_FINAL_EXTRAS)


@helper
def row_of(spans: Array, episode: int, step: int) -> int:
    row = spans[episode, FIRST_ROW] + step
    return row if row < spans[episode, RING_END] else row - spans[episode, RING_SIZE]


@helper
def transitions_in(spans: Array, episode: int) -> int:
    return spans[episode, LENGTH] - (0 if spans[episode, FLAGS] & (TERMINATED | HAS_FINAL) else 1)


@helper
def _map_once(value: float, reward_map: Array, at: int) -> float:
    value = reward_map[at] if value < reward_map[at] else value
    value = reward_map[at + 1] if value > reward_map[at + 1] else value
    return (value + reward_map[at + 2]) * reward_map[at + 3] * reward_map[at + 4] + reward_map[at + 5]


@helper
def mapped_reward(reward: float, reward_map: Array) -> float:
    value = _map_once(np.float64(reward), reward_map, 0)
    if len(reward_map) > REWARD_MAP_FIELDS:  # rare, and the plain case is quicker with no loop around it
        for at in range(REWARD_MAP_FIELDS, len(reward_map), REWARD_MAP_FIELDS):
            value = _map_once(value, reward_map, at)
    return value
