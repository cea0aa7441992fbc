"""Describes what an export would lose.

A function for a kind of loss returns phrases that complete "Writing this dataset would lose: ...". The list
is empty if the data at hand has nothing of that kind.
"""

import re
from collections.abc import Collection
from typing import Any

import numpy as np

from ...model import CHANGED_BY_VIEW, Array, StoredEpisodes
from ...schema import is_whole
from .._containers.names import listed
from .episodes import extra_names, has_final_values, implied_action_size, observation_names, values_of

# What an import puts in place of an attribute that is too large to keep, such as "<float32[256, 17]>".
_DESCRIPTION = re.compile(r"<(?:[0-9]+ (?:characters|values)|\w+\[[0-9, ]*\]|nested too deeply)>")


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


def was_too_large(value: Any) -> bool:
    """Whether an attribute only describes a value that the import did not keep."""
    return isinstance(value, str) and bool(_DESCRIPTION.fullmatch(value))


def named_attributes(keys: list[str]) -> list[str]:
    return [f"the attributes {listed(keys)}"] if keys else []


def attributes(source: StoredEpisodes, kept: Collection[str] = ()) -> list[str]:
    stated = (key for key, value in source.header.attributes.items() if value is not None)
    return named_attributes([key for key in stated if key not in (*kept, CHANGED_BY_VIEW)])


def splits(source: StoredEpisodes, kept: Collection[str] = ()) -> list[str]:
    names = [name for name in source.header.splits if name not in kept]
    return [f"the splits {listed(names)}"] if names else []


def action_parts(source: StoredEpisodes) -> list[str]:
    parts = source.header.action_parts
    return [f"the action_parts {listed(parts)} (the actions stay one vector)"] if parts else []


def action_size(source: StoredEpisodes, consequence: str = "a reader finds") -> list[str]:
    """The loss of an `action_size` that is not the one which the actions themselves imply."""
    declared, implied = source.header.action_size, implied_action_size(source)
    return [f"the action_size of {declared} ({consequence} {implied})"] * (declared not in (None, implied))


def first_timesteps(source: StoredEpisodes) -> list[str]:
    late = np.array(list(source.header.first_timesteps.values()))
    return _episodes(late, "the timesteps of {} whose start a buffer had evicted (they count from 0)")


def everything_but_steps(source: StoredEpisodes) -> list[str]:
    """The minor losses of a format that is a plain table of numbers."""
    return [
        *attributes(source),
        *splits(source),
        *action_size(source),
        *action_parts(source),
        *first_timesteps(source),
    ]


def nul_characters(source: StoredEpisodes) -> list[str]:
    """The loss in HDF5, whose strings end at a NUL."""
    texts, rows = source.header.columns.items(), source.episodes["length"] + 1
    changed = [
        name
        for name, column in texts
        if column.is_text
        and any("\0" in text for block in values_of(source, name, rows) for text in set(block) if text)
    ]
    return [f"the NUL characters in {listed(changed)} (they become U+FFFD)"] if changed else []


def as_d3rlpy_reads(source: StoredEpisodes) -> list[str]:
    """The minor losses of d3rlpy's formats. The export notes the rest, but d3rlpy 2 goes by the actions."""
    header, first = source.header, np.where(np.arange(len(source.episodes)), 0, source.episodes["length"])
    seems_discrete = all(is_whole(block).all() for block in values_of(source, "actions", first))
    is_mistaken = seems_discrete and not header.discrete_action
    return [
        *["for d3rlpy, the fact that the actions are continuous (it goes by whole numbers)"] * is_mistaken,
        *(action_size(source, "d3rlpy finds") if header.columns["actions"].width == 1 else []),
        *first_timesteps(source),
    ]
