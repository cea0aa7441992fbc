"""Describes what an export would lose.

A function for a kind of loss returns phrases that complete "Writing this dataset would lose: ...". The list
is empty if the data at hand has nothing of that kind.
"""

from typing import Any

import numpy as np

from ...model import Array, StoredEpisodes
from ...schema import is_whole
from .._containers.names import listed
from .episodes import extra_names, has_final_values, observation_names, values_of


def _episodes(affected: Array, words: str) -> list[str]:
    """`words` with the number of affected episodes in place of its braces, unless there are none."""
    count = int(np.count_nonzero(affected))
    return [words.format(f"{count} episode{'s' * (count > 1)}")] if count else []


def extra_columns(source: StoredEpisodes, kept: tuple[str, ...] = ()) -> list[str]:
    names = [name for name in extra_names(source) if name not in kept]
    return [f"the columns {listed(names)}"] if names else []


def final_observations(source: StoredEpisodes) -> list[str]:
    return _episodes(source.episodes["has_final"], "the final observations of {}")


def unknown_final_observations(source: StoredEpisodes) -> list[str]:
    """The losses in a format that needs final observations, as `episodes.rows_with_final` explains."""
    unknown, terminated = ~source.episodes["has_final"], source.episodes["terminated"]
    return [
        *_episodes(unknown & ~terminated, "the last step of {} with no final observation"),
        *_episodes(unknown & terminated, "the fact that {} had no final observation (zeros are written)"),
    ]


def placeholders(source: StoredEpisodes) -> list[str]:
    """The loss of the reward before an episode's first step, and of the action after its last.

    Only data from files with late rewards has these. Values of zero do not count as a loss.
    """
    first_rewards = _episodes(source.episodes["first_reward"], "the reward before the first step of {}")
    return first_rewards + ["the actions after the last steps"] * has_final_values(source, "actions")


def inner_terminals(source: StoredEpisodes) -> list[str]:
    flags = sum(int(block.sum()) for block in values_of(source, "terminals"))
    inner = flags - int(source.episodes["terminated"].sum())
    return [f"terminal flags inside episodes ({inner})"] if inner else []


def both_flags(source: StoredEpisodes) -> list[str]:
    both = source.episodes["terminated"] & source.episodes["truncated"]
    return _episodes(both, "the truncated flag of {} that also terminated")


def truncations(source: StoredEpisodes, becomes: str) -> list[str]:
    return _episodes(source.episodes["truncated"], f"the truncated flag of {{}} ({becomes})")


def unfinished(source: StoredEpisodes, becomes: str, except_last: bool = False) -> list[str]:
    flagless = ~source.episodes["terminated"] & ~source.episodes["truncated"]
    return _episodes(flagless[:-1] if except_last else flagless, f"the unfinished state of {{}} ({becomes})")


def nesting(source: StoredEpisodes) -> list[str]:
    nested = observation_names(source) != ["observations"]
    return ["the structure of the nested observations (they are joined into one vector)"] * nested


def shapes(source: StoredEpisodes, *names: str) -> list[str]:
    """The loss of the named columns' shapes, in a format where every row is a vector."""
    columns = source.header.columns
    return [
        f"the shape {list(columns[name].shape)} of the {name} (they become vectors)"
        for name in names
        if name in columns and len(columns[name].shape) != 1
    ]


def holds_exactly(source: StoredEpisodes, name: str, dtype: np.dtype[Any]) -> bool:
    """Whether every value of the column, final rows too, survives conversion to `dtype`."""
    stored = source.header.columns[name].dtype
    if stored == dtype or (stored.itemsize < dtype.itemsize and np.can_cast(stored, dtype)):
        return True
    with np.errstate(all="ignore"):
        return all(
            np.array_equal(block.astype(dtype).astype(stored), block, equal_nan=True)
            and np.array_equal(block.astype(dtype) < 0, block < 0)
            for block in values_of(source, name, source.episodes["length"] + 1)
        )


def precision(source: StoredEpisodes, names: list[str], dtype: np.dtype[Any]) -> list[str]:
    rounded = [name for name in names if not holds_exactly(source, name, dtype)]
    return [f"the exact values of {listed(rounded)}, which {dtype.name} cannot hold"] if rounded else []


def discreteness(source: StoredEpisodes, lengths: Array) -> list[str]:
    """The loss of the actions' kind, in a format that stores them as floats so that a reader has to guess."""
    guessed = source.header.columns["actions"].width == 1 and all(
        (is_whole(block) & (block >= 0)).all() for block in values_of(source, "actions", lengths)
    )
    if guessed == source.header.discrete_action:
        return []
    return [f"the fact that the actions are {'continuous' if guessed else 'discrete'}"]
