"""The few compiled loops that every plan is made of. They handle all episode boundaries."""

import numpy as np
from numba import boolean, float32, float64, int64, uint64

from replayserve._gather.jit import helper, kernel, prefetch, reads, writes

from ..model import Array
from .spans import FINAL_ROW, FLAGS, LENGTH, TRUNCATED, mapped_reward, row_of, transitions_in

_AHEAD = 64
_SPANS, _INDICES = reads(int64, 2), reads(int64)
_REWARDS = (reads(float32), reads(float64))

# The rows of `outcomes`' result.
OUTCOMES = ("rewards", "terminals", "intervals", "timeouts", "discounts", "next_action_masks")


@helper
def _row_or_final(spans: Array, episode: int, step: int, final_flag: int) -> int:
    if step < spans[episode, LENGTH]:
        return row_of(spans, episode, step) if step >= 0 else -1
    return spans[episode, FINAL_ROW] if spans[episode, FLAGS] & final_flag else -1


@kernel((_SPANS, _INDICES, _INDICES, int64, int64, boolean, writes(int64)))
def find_rows(
    spans: Array, episodes: Array, steps: Array, final_flag: int, n_frames: int, edge: bool, rows: Array
) -> None:
    """Find the `n_frames` rows that end at each step, oldest first. Row -1 stands for zeros.

    A negative step is padding. The step after an episode's last is its final row, if it has `final_flag`.
    """
    if n_frames == 1:  # by itself, this loop is several times quicker
        for i in range(len(steps)):
            rows[i] = _row_or_final(spans, uint64(episodes[i]), steps[i], final_flag)
        return
    for i in range(len(steps)):
        episode, step = uint64(episodes[i]), steps[i]
        newest = (i + 1) * n_frames - 1
        rows[newest] = _row_or_final(spans, episode, step, final_flag)
        for age in range(1, n_frames):
            present = step >= 0 and (edge or age <= step)
            rows[newest - age] = row_of(spans, episode, max(step - age, 0)) if present else -1


_PICKED = (_SPANS, _INDICES, _INDICES, _INDICES)
_RESULTS = (writes(int64), writes(float32, 2))


@kernel(*[(*_PICKED, r, reads(boolean), reads(float64), int64, float64, *_RESULTS) for r in _REWARDS])
def outcomes(
    spans: Array,
    episodes: Array,
    steps: Array,
    rows: Array,
    rewards: Array,
    terminals: Array,
    reward_map: Array,
    n_steps: int,
    gamma: float,
    next_steps: Array,
    out: Array,
) -> None:
    """Follow each transition for up to `n_steps`, and write the step that it arrives at and its OUTCOMES."""
    for i in range(len(steps)):
        if i + _AHEAD < len(steps):
            prefetch(rewards, rows[i + _AHEAD])
            prefetch(terminals, rows[i + _AHEAD])
        episode, step, row = uint64(episodes[i]), steps[i] + 1, uint64(rows[i])
        end = transitions_in(spans, episode)
        total, discount, terminal = mapped_reward(rewards[row], reward_map), gamma, terminals[row]
        stop = min(steps[i] + n_steps, end)
        while step < stop and not terminal:
            row = uint64(row_of(spans, episode, step))
            total += discount * mapped_reward(rewards[row], reward_map)
            discount *= gamma
            terminal = terminals[row]
            step += 1
        next_steps[i] = step
        out[0, i] = total
        out[1, i] = terminal
        out[2, i] = step - steps[i]
        out[3, i] = step == end and spans[episode, FLAGS] & TRUNCATED != 0
        out[4, i] = 0.0 if terminal else discount
        out[5, i] = step < spans[episode, LENGTH]


@kernel((_SPANS, _INDICES, _INDICES, _INDICES, boolean, writes(int64, 2), writes(float32, 2)))
def window_steps(
    spans: Array, episodes: Array, windows: Array, offsets: Array, edge: bool, steps: Array, masks: Array
) -> None:
    """Write the step at each offset of each window. Padding gets -1 or, with `edge`, the nearest step."""
    for i in range(len(windows)):
        last = spans[episodes[i], LENGTH] - 1
        for place in range(steps.shape[1]):
            step = windows[i] + offsets[place]
            real = 0 <= step <= last
            masks[i, place] = real
            steps[i, place] = min(max(step, 0), last) if real or edge else -1


@kernel(*[(r, reads(float64), _INDICES, writes(float32)) for r in _REWARDS])
def mapped_rewards(rewards: Array, reward_map: Array, rows: Array, out: Array) -> None:
    for i in range(len(rows)):
        if i + 2 * _AHEAD < len(rows):
            prefetch(rewards, rows[i + 2 * _AHEAD])
        out[i] = mapped_reward(rewards[uint64(rows[i])], reward_map) if rows[i] >= 0 else 0.0


@kernel((reads(boolean), _INDICES, writes(float32)))
def flags_at(flags: Array, rows: Array, out: Array) -> None:
    for i in range(len(rows)):
        if i + 2 * _AHEAD < len(rows):
            prefetch(flags, rows[i + 2 * _AHEAD])
        out[i] = rows[i] >= 0 and flags[uint64(rows[i])]


@kernel(*[(_SPANS, r, reads(float64), writes(float64)) for r in _REWARDS])
def episode_returns(spans: Array, rewards: Array, reward_map: Array, returns: Array) -> None:
    for episode in range(len(spans)):
        total = 0.0
        for step in range(spans[episode, LENGTH]):
            total += mapped_reward(rewards[row_of(spans, episode, step)], reward_map)
        returns[episode] = total


_RETURN_RULE = (float64, boolean, float64)


@kernel(
    *[(_SPANS, _INDICES, r, reads(boolean), reads(float64), *_RETURN_RULE, writes(float32)) for r in _REWARDS]
)
def fill_returns_to_go(
    spans: Array,
    episodes: Array,
    rewards: Array,
    terminals: Array,
    reward_map: Array,
    gamma: float,
    stops_at_terminals: bool,
    failure_reward: float,
    table: Array,
) -> None:
    """Fill these episodes' rows of `table`. A 1 in an episode's final row marks it as already filled.

    A stretch of steps has failed if its last reward is `failure_reward`, which is NaN if none can fail.
    """
    for episode in episodes:
        if table[spans[episode, FINAL_ROW]] == 0:
            total, has_failed, last = 0.0, False, spans[episode, LENGTH] - 1
            for step in range(last, -1, -1):
                row = row_of(spans, episode, step)
                reward = mapped_reward(rewards[row], reward_map)
                if step == last or (stops_at_terminals and terminals[row]):
                    total, has_failed = 0.0, np.float32(reward) == np.float32(failure_reward)
                total = failure_reward / (1 - gamma) if has_failed else reward + gamma * total
                table[row] = total
            table[spans[episode, FINAL_ROW]] = 1
