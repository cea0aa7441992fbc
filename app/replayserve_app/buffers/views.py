"""A buffer seen through a recipe.

Its steps keep changing, so a recipe can neither choose among them nor use their statistics. What is left are
the transforms of single values, which cost nothing until a row is drawn.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from replayserve._gather.base import Gather
from replayserve.errors import InvalidRequest

from ..model import PIECE_BYTES, Array
from ..sampling.normalization import transformed, transforms_of
from ..sampling.recipe import Recipe
from ..sampling.reward_sources import RewardSource, reward_source, with_rewards
from ..sampling.table import EpisodeTable
from .rings import Rings

_KEPT_VIEWS = 8
_TRANSFORMS = ("rewards_from", "reward_clip", "reward_scale", "reward_shift", "action_clip")
# These take a method or numbers. A dataset's `normalization` has the numbers under the second name.
_NORMALIZATIONS = {
    "reward_normalize": "reward",
    "observation_normalize": "observation",
    "action_normalize": "action",
    "normalize": "columns",
}


class BufferView(NamedTuple):
    table: EpisodeTable
    normalization: dict[str, Any]


def check_recipe(recipe: Recipe) -> Recipe:
    """Raise `InvalidRequest` for a key that a buffer's view cannot have."""
    for key, value in recipe.model_dump(exclude_defaults=True, exclude={"parent", "eps"}).items():
        if key in _NORMALIZATIONS:
            if any(isinstance(how, str) for how in (value.values() if key == "normalize" else [value])):
                raise InvalidRequest(
                    f"{key} is {value!r:.100}, but a replay buffer's statistics change with every add; give "
                    f"numbers, such as a dataset's info.normalization[{_NORMALIZATIONS[key]!r}]"
                )
        elif key not in _TRANSFORMS:
            raise InvalidRequest(
                f"a replay buffer's view cannot have {key}, since its steps change with every add; it takes "
                f"{', '.join(_TRANSFORMS)} and normalisation by given numbers"
            )
    if recipe.parent:
        check_recipe(recipe.parent)
    return recipe


def normalization_of(table: EpisodeTable, recipe: Recipe) -> dict[str, Any]:
    """Check a recipe against the columns, and return its numbers. It reads no row, so it needs no turn."""
    return _derived(table, recipe, lambda source: np.zeros(0, np.float32)).normalization


class Views:
    """The views of one buffer's contents that were last drawn from."""

    def __init__(self, table: EpisodeTable, rings: Rings):
        self._table, self._rings = table, rings
        self._tables: dict[str, EpisodeTable] = {}  # by recipe, least recently used first
        # Plans read rewards themselves, so each `rewards_from` has a copy that every write keeps up to date.
        self._rewards: dict[Any, Array] = {}

    @property
    def nbytes(self) -> int:
        return sum(rewards.nbytes for rewards in self._rewards.copy().values()) if self._rewards else 0

    def peek(self, recipe: Recipe | None) -> EpisodeTable | None:
        """Return the table that shows the steps through `recipe`, unless `get` has to build it."""
        if recipe is None:
            return self._table
        if table := self._tables.pop(key := recipe.key(), None):
            self._tables[key] = table
        return table

    def get(self, recipe: Recipe | None) -> EpisodeTable:
        """Like `peek`, but it may take a pass over the buffer."""
        if table := self.peek(recipe):
            return table
        assert recipe
        table = self._tables[recipe.key()] = _derived(self._table, recipe, self._rewards_from).table
        if len(self._tables) > _KEPT_VIEWS:
            del self._tables[next(iter(self._tables))]
        self._rewards = {
            kept.reward_source: kept.rewards for kept in self._tables.values() if kept.reward_source
        }
        return table

    def note_written(self, rows: Array) -> None:
        for source, rewards in self._rewards.items():
            self._copy(source, rows, rewards)

    def _rewards_from(self, source: RewardSource) -> Array:
        if source in self._rewards:
            return self._rewards[source]
        stored = self._table.header.columns[source.column].dtype
        rewards = np.zeros(self._rings.capacity, np.result_type(stored, np.float32))
        self._copy(source, self._rings.used_rows(), rewards)
        return rewards

    def _copy(self, source: RewardSource, rows: Array, rewards: Array) -> None:
        table, name = self._table, source.column
        column = table.header.columns[name]
        at_once = max(1, PIECE_BYTES // column.row_bytes)
        for start in range(0, len(rows), at_once):
            part = rows[start : start + at_once]
            if name in table.host:
                stored = table.host[name][part]
            else:
                stored = np.empty((len(part), *column.shape), column.dtype)
                table.backend.gather([Gather(name, part, column.dtype)], stored.reshape(-1).view(np.uint8))
            rewards[part] = source.rewards_of(stored)


def _derived(
    whole: EpisodeTable, recipe: Recipe, rewards_from: Callable[[RewardSource], Array]
) -> BufferView:
    table, numbers = _derived(whole, recipe.parent, rewards_from) if recipe.parent else (whole, {})
    # A buffer's are all 0 and have its whole capacity, so they are kept from being copied.
    table = replace(table, first_rewards=np.zeros(0))
    if source := reward_source(table, recipe.rewards_from):
        table = with_rewards(table, source, rewards_from(source))
        numbers = {key: value for key, value in numbers.items() if key != "reward"}
    transforms = transforms_of(recipe, table, numbers)
    table = replace(transformed(table, transforms), first_rewards=whole.first_rewards)
    return BufferView(table, transforms.numbers)
