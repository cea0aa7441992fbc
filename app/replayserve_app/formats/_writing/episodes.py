"""Reads stored episodes in the ways that exporters need, holding only one piece in memory at a time."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from replayserve.errors import InvalidRequest

from ...model import Array, StoredEpisodes, is_observation, rows_per_piece, step_ranges
from ...schema import MAIN_NAMES
from ...stopping import check_wanted


def observation_names(source: StoredEpisodes) -> list[str]:
    return [name for name in source.header.columns if is_observation(name)]


def extra_names(source: StoredEpisodes) -> list[str]:
    return [name for name in source.header.columns if not is_observation(name) and name not in MAIN_NAMES]


def walk(source: StoredEpisodes, lengths: Array) -> Iterator[tuple[slice, Array, Array]]:
    """Go through the first `lengths[i]` rows of each episode i, a piece at a time.

    Yields the piece's slice of all those rows laid end to end, and the episode and step of each of its rows.
    """
    start = 0
    for episodes, steps in step_ranges(lengths, rows_per_piece(source.header.columns.values())):
        yield slice(start, start + len(steps)), episodes, steps
        start += len(steps)


def by_episode(episodes: Array, steps: Array) -> Iterator[tuple[int, slice, slice]]:
    """Split a piece from `walk` by episode, into (episode, slice of the piece, slice of the episode)."""
    bounds = [0, *(np.flatnonzero(np.diff(episodes)) + 1).tolist(), len(episodes)]
    for start, stop in pairwise(bounds):
        check_wanted()
        yield int(episodes[start]), slice(start, stop), slice(int(steps[start]), int(steps[stop - 1]) + 1)


def values_of(source: StoredEpisodes, name: str, lengths: Array | None = None) -> Iterator[Array]:
    """Yield blocks of a column that cover all steps, or the first `lengths[i]` rows of each episode i."""
    lengths = source.episodes["length"] if lengths is None else lengths
    for episodes, steps in step_ranges(lengths, rows_per_piece([source.header.columns[name]])):
        yield source.read(name, episodes, steps)


def implied_action_size(source: StoredEpisodes) -> int:
    """The `action_size` that the actions have if nothing declares one."""
    width = source.header.columns["actions"].width
    if not source.header.discrete_action or width != 1:
        return width
    return max(int(block.max(initial=0)) for block in values_of(source, "actions")) + 1


def has_final_values(source: StoredEpisodes, name: str) -> bool:
    """Whether any final row of the column is other than zeros."""
    lengths, size = source.episodes["length"], rows_per_piece([source.header.columns[name]])
    groups = (np.arange(start, min(start + size, len(lengths))) for start in range(0, len(lengths), size))
    return any(np.count_nonzero(source.read(name, episodes, lengths[episodes])) for episodes in groups)


def rows_with_final(source: StoredEpisodes) -> Array:
    """The number of rows of each episode, in a format that always stores a final observation.

    If the final observation is unknown, a terminated episode gets zeros, which no trainer looks at. Any other
    episode gives up its last step, whose observation then serves as the final one. An episode with no step
    left has no rows.
    """
    records = source.episodes
    rows = records["length"] + (records["has_final"] | records["terminated"])
    if rows.max() < 2:
        raise InvalidRequest("This format needs the observation after a step, and no step here has one.")
    return np.where(rows > 1, rows, 0)


def late_rewards(source: StoredEpisodes, episodes: Array, steps: Array) -> Array:
    """The reward that arrived with each row's observation."""
    rewards = source.read("rewards", episodes, np.maximum(steps - 1, 0))
    return np.where(steps > 0, rewards, source.episodes["first_reward"][episodes]).astype(rewards.dtype)


def as_vectors(source: StoredEpisodes, names: list[str], episodes: Array, steps: Array) -> list[Array]:
    """Read the named columns, each flattened to the shape (rows, width)."""
    return [source.read(name, episodes, steps).reshape(len(steps), -1) for name in names]
