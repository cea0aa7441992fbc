"""Resolves the chosen transitions or windows into the steps and rows that fields are planned from."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from ..model import Array
from . import plan_kernels
from .options import BatchContent, TransitionContent, WindowContent
from .selectors import Picks, Population


class Places(NamedTuple):
    """Where some offsets lie in each window's episode. Both arrays are [items, offsets]."""

    steps: Array  # outside the episode: -1, or the nearest real step
    masks: Array  # 0 outside the episode


class Items:
    """What transitions and windows have in common."""

    def __init__(self, population: Population, picks: Picks, content: BatchContent):
        self.population, self.table, self.picks, self.content = population, population.table, picks, content
        self._rows: dict[Hashable, Array] = {}  # cached, as many fields share rows

    def rows(self, offsets: Sequence[int] | None = None, n_frames: int = 1, successor_flag: int = 0) -> Array:
        """Return the flat int64 rows of each item's steps, where -1 stands for a row of zeros.

        A window contributes its steps at `offsets`. With `successor_flag`, the rows are those of the steps
        that the items arrive at. The successor of an episode's last step is its final row if its span has
        that flag, and otherwise -1.
        """
        key = offsets, n_frames, successor_flag
        if key not in self._rows:
            episodes, steps = self._steps_of(offsets, is_successor=bool(successor_flag))
            edge = self.content.frame_padding == "edge"
            self._rows[key] = self.table.rows(episodes, steps, successor_flag, n_frames, edge)
        return self._rows[key]

    def _steps_of(self, offsets: Sequence[int] | None, *, is_successor: bool) -> tuple[Array, Array]:
        """Return the episode and the step of every row that is needed, as two flat arrays."""
        raise NotImplementedError


class Transitions(Items):
    content: TransitionContent

    def __init__(self, population: Population, picks: Picks, content: TransitionContent):
        super().__init__(population, picks, content)
        table, rows = self.table, self.rows()
        self.next_steps = np.empty_like(rows)  # the step that each transition arrives at
        self._outcomes = np.empty((len(plan_kernels.OUTCOMES), len(rows)), np.float32)
        plan_kernels.outcomes(
            table.spans, picks.episodes, picks.steps, rows, table.rewards, table.terminals, table.reward_map,
            content.n_steps, content.gamma, self.next_steps, self._outcomes,
        )  # fmt: skip

    def outcome(self, name: str) -> Array:
        """Return one of `plan_kernels.OUTCOMES`, as float32[items]."""
        return self._outcomes[plan_kernels.OUTCOMES.index(name)]

    def _steps_of(self, offsets: Sequence[int] | None, *, is_successor: bool) -> tuple[Array, Array]:
        return self.picks.episodes, self.next_steps if is_successor else self.picks.steps


class Windows(Items):
    content: WindowContent

    def __init__(self, population: Population, picks: Picks, content: WindowContent):
        super().__init__(population, picks, content)
        self._places: dict[Sequence[int] | None, Places] = {}

    def places(self, offsets: Sequence[int] | None) -> Places:
        if offsets not in self._places:
            content, picks = self.content, self.picks
            distances = np.array(offsets or (0,), np.int64) - content.pad_before
            shape = len(picks.items), len(distances)
            places = self._places[offsets] = Places(np.empty(shape, np.int64), np.empty(shape, np.float32))
            edge = content.padding == "edge" or content.offsets is not None
            plan_kernels.window_steps(self.table.spans, picks.episodes, picks.steps, distances, edge, *places)
        return self._places[offsets]

    def _steps_of(self, offsets: Sequence[int] | None, *, is_successor: bool) -> tuple[Array, Array]:
        steps = self.places(offsets).steps
        if is_successor:
            steps = steps + (steps >= 0)
        return self.picks.episodes.repeat(steps.shape[1]), steps.ravel()
