"""Resolves the chosen transitions or windows into the steps and rows that fields are planned from."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..model import Array
from . import plan_kernels
from .goals import Goals
from .options import BatchContent, TransitionContent, WindowContent
from .selectors import Picks, Population, RandomNumbers
from .spans import LENGTH


class Places(NamedTuple):
    """Where some offsets of each window lie. The arrays are [items, offsets], or broadcast to that."""

    episodes: Array
    steps: Array  # outside the episode: -1, or the nearest real step
    masks: Array  # 0 outside the episode


class Items:
    """What transitions and windows have in common."""

    has_final_rows = False  # whether an item may have the step after its episode's last

    def __init__(self, population: Population, picks: Picks, content: BatchContent):
        self.population, self.table, self.picks, self.content = population, population.table, picks, content
        self._rows: dict[Hashable, Array] = {}  # cached, as many fields share rows

    def rows(
        self, at: Any = None, n_frames: int = 1, final_flag: int = 0, is_successor: bool = False
    ) -> Array:
        """Return the flat int64 rows of each item's steps, where -1 stands for a row of zeros.

        `at` gives a window's offsets, or names a transition's goal. With `is_successor`, the rows are those
        of the steps that these arrive at. The step after an episode's last is its final row if its span has
        `final_flag`, and otherwise -1.
        """
        key = at, n_frames, final_flag, is_successor
        if key not in self._rows:
            episodes, steps = self._steps_of(at, is_successor=is_successor)
            edge = self.content.frame_padding == "edge"
            self._rows[key] = self.table.rows(episodes, steps, final_flag, n_frames, edge)
        return self._rows[key]

    def episodes(self, offsets: Sequence[int] | None) -> Array:
        """Return the episodes that the steps at `offsets` lie in, as a flat array with repeats."""
        return self.picks.episodes

    def _steps_of(self, at: Any, *, is_successor: bool) -> tuple[Array, Array]:
        """Return the episode and the step of every row that is needed, as two flat arrays."""
        raise NotImplementedError


class Transitions(Items):
    content: TransitionContent

    def __init__(
        self, population: Population, picks: Picks, content: TransitionContent, numbers: RandomNumbers
    ):
        super().__init__(population, picks, content)
        table, rows = self.table, self.rows()
        self.goals = Goals(content.goals or {}, population, picks, numbers)
        self.next_steps = np.empty_like(rows)  # the step that each transition arrives at
        self._outcomes = np.empty((len(plan_kernels.OUTCOMES), len(rows)), np.float32)
        plan_kernels.outcomes(
            table.spans, picks.episodes, picks.steps, rows, table.rewards, table.terminals, table.reward_map,
            content.n_steps, content.gamma, self.next_steps, self._outcomes,
        )  # fmt: skip

    def outcome(self, name: str) -> Array:
        """Return one of `plan_kernels.OUTCOMES`, as float32[items]."""
        return self._outcomes[plan_kernels.OUTCOMES.index(name)]

    def _steps_of(self, at: str | None, *, is_successor: bool) -> tuple[Array, Array]:
        if at is None:
            return self.picks.episodes, self.next_steps if is_successor else self.picks.steps
        episodes, steps = self.goals.steps(at)
        return episodes, steps + 1 if is_successor else steps


class Windows(Items):
    content: WindowContent

    def __init__(self, population: Population, picks: Picks, content: WindowContent):
        super().__init__(population, picks, content)
        self._places: dict[Sequence[int] | None, Places] = {}

    def places(self, offsets: Sequence[int] | None) -> Places:
        if offsets not in self._places:
            self._places[offsets] = self._find_places(offsets)
        return self._places[offsets]

    def episodes(self, offsets: Sequence[int] | None) -> Array:
        return self.places(offsets).episodes.ravel()

    def previous_rows(self, offsets: Sequence[int] | None) -> Array:
        """Return the flat rows of the steps that arrived at those at `offsets`, or -1 where none did."""
        episodes, steps = self._steps_of(offsets, is_successor=False)
        return self.table.rows(episodes, steps - 1)

    def _find_places(self, offsets: Sequence[int] | None) -> Places:
        content, picks = self.content, self.picks
        distances = np.array(offsets or (0,), np.int64) - content.pad_before
        shape = len(picks.items), len(distances)
        steps, masks = np.empty(shape, np.int64), np.empty(shape, np.float32)
        edge = content.padding == "edge" or content.offsets is not None
        plan_kernels.window_steps(
            self.table.spans, picks.episodes, picks.steps, distances, edge, steps, masks
        )
        return Places(picks.episodes[:, None], steps, masks)

    def _steps_of(self, at: Sequence[int] | None, *, is_successor: bool) -> tuple[Array, Array]:
        steps = self.places(at).steps
        if is_successor:
            steps = steps + (steps >= 0)
        return self.picks.episodes.repeat(steps.shape[1]), steps.ravel()


class CrossingWindows(Windows):
    """Windows that run on into the next episodes. An episode has a row more than it has transitions."""

    has_final_rows = True

    def _find_places(self, offsets: Sequence[int] | None) -> Places:
        assert offsets, "these windows have a length, so their offsets count up from 0"
        episodes, steps = self.population.run_on(self.picks, len(offsets))
        return Places(episodes, steps, np.ones(steps.shape, np.float32))

    def _steps_of(self, at: Sequence[int] | None, *, is_successor: bool) -> tuple[Array, Array]:
        episodes, steps, _ = self.places(at)
        if is_successor:
            steps = np.where(steps < self.table.spans[episodes, LENGTH], steps + 1, -1)
        return episodes.ravel(), steps.ravel()


def items_of(population: Population, picks: Picks, content: BatchContent, numbers: RandomNumbers) -> Items:
    if isinstance(content, TransitionContent):
        return Transitions(population, picks, content, numbers)
    assert isinstance(content, WindowContent)
    return (CrossingWindows if content.cross_episodes else Windows)(population, picks, content)
