"""Finds the steps of transitions' goals.

A seed keeps its stream, so no change here may alter which steps the same random numbers give.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numba import float32, float64, int64, uint64

from replayserve._gather.jit import kernel, reads, writes

from ..model import Array
from .goal_rules import SHARES, GoalRule
from .selectors import RESOLUTION, Picks, Population, RandomNumbers
from .spans import transitions_in

_CURRENT, _FINAL, _EPISODE, _FUTURE, _RANDOM = range(len(SHARES))
_SPANS, _INDICES, _OUT = reads(int64, 2), reads(int64), writes(int64)


class GoalSteps(NamedTuple):
    """Where each item's goal is. Both arrays are int64[items]."""

    episodes: Array
    steps: Array


class Goals:
    """The goals of one request's transitions, each found when it is first needed."""

    def __init__(
        self, rules: Mapping[str, GoalRule], population: Population, picks: Picks, numbers: RandomNumbers
    ):
        self._rules, self._population, self._picks, self._numbers = rules, population, picks, numbers
        self._found: dict[str, GoalSteps] = {}

    def steps(self, name: str) -> GoalSteps:
        if name not in self._found:
            rule = self._rules[name]
            self._found[name] = self._drawn(name, rule) if rule.ahead is None else self._ahead(rule)
        return self._found[name]

    def offsets(self, name: str) -> Array:
        """Return how many steps each goal lies after its transition, or infinity in another episode."""
        offsets = np.empty(len(self._picks.steps), np.float32)
        _offsets(self._picks.episodes, self._picks.steps, *self.steps(name), offsets)
        return offsets

    def _ahead(self, rule: GoalRule) -> GoalSteps:
        picks, steps = self._picks, np.empty_like(self._picks.steps)
        # Without `toward`, a target in no episode limits nothing.
        target = GoalSteps(np.full_like(steps, -1), steps) if rule.toward is None else self.steps(rule.toward)
        _step_ahead(self._population.table.spans, picks.episodes, picks.steps, rule.ahead, *target, steps)
        return GoalSteps(picks.episodes, steps)

    def _drawn(self, name: str, rule: GoalRule) -> GoalSteps:
        population, picks = self._population, self._picks
        # The numbers depend on the goal's name, and not on which other goals are asked for.
        kinds, places = (self._numbers.named(f"{name}/{use}").below(RESOLUTION) for use in ("kind", "place"))
        bounds = np.cumsum(rule.shares)
        bounds = (bounds / bounds[-1] * RESOLUTION).astype(np.int64)
        if rule.discount is None:
            steps_per_log = math.nan
        else:
            steps_per_log = 1 / math.log(rule.discount) if rule.discount else 0.0
        steps, strays, numbers = np.empty((3, len(kinds)), np.int64)
        count = _draw_steps(
            population.table.spans, picks.episodes, picks.steps, kinds, places, bounds, rule.min_offset,
            steps_per_log, population.total, steps, strays, numbers,
        )  # fmt: skip
        if not count:
            return GoalSteps(picks.episodes, steps)
        episodes, strays = picks.episodes.copy(), strays[:count]
        episodes[strays], steps[strays] = population.locate(population.nth(numbers[:count]))
        return GoalSteps(episodes, steps)


@kernel((_SPANS, *[_INDICES] * 5, int64, float64, int64, _OUT, _OUT, _OUT))
def _draw_steps(
    spans: Array,
    episodes: Array,
    steps: Array,
    kinds: Array,
    places: Array,
    bounds: Array,
    min_offset: int,
    steps_per_log: float,
    total: int,
    goals: Array,
    strays: Array,
    numbers: Array,
) -> int:
    """Write the goals that lie in their own episodes, and return how many others there are.

    `kinds` and `places` are random numbers below RESOLUTION, which `bounds` divide among SHARES. The others
    are listed in `strays`, each with a position below `total` in `numbers`. `steps_per_log` is
    1 / log(discount), or NaN for a uniform future.
    """
    count, is_geometric = 0, steps_per_log == steps_per_log
    # The kind is unpredictable, so this selects among values, and does not branch.
    for i in range(len(steps)):
        step, last = steps[i], transitions_in(spans, uint64(episodes[i])) - 1
        kind, place = kinds[i], places[i] / RESOLUTION
        nearest = min(step + min_offset, last)
        further = np.log(1 - place) * steps_per_log if is_geometric else place * (last + 1 - nearest)
        goal = nearest + int64(min(further, float64(last - nearest)))
        goal = min(int64(place * (last + 1)), last) if kind < bounds[_EPISODE] else goal
        goal = last if kind < bounds[_FINAL] else goal
        goals[i] = step if kind < bounds[_CURRENT] else goal
        strays[uint64(count)], numbers[uint64(count)] = i, min(int64(place * total), total - 1)
        count += kind >= bounds[_FUTURE]
    return count


@kernel((_SPANS, _INDICES, _INDICES, int64, _INDICES, _INDICES, _OUT))
def _step_ahead(
    spans: Array,
    episodes: Array,
    steps: Array,
    ahead: int,
    target_episodes: Array,
    targets: Array,
    goals: Array,
) -> None:
    for i in range(len(steps)):
        is_on_the_way = target_episodes[i] == episodes[i] and targets[i] >= steps[i]
        last = targets[i] if is_on_the_way else transitions_in(spans, uint64(episodes[i])) - 1
        goals[i] = min(steps[i] + ahead, last)


@kernel((_INDICES, _INDICES, _INDICES, _INDICES, writes(float32)))
def _offsets(episodes: Array, steps: Array, goal_episodes: Array, goals: Array, offsets: Array) -> None:
    for i in range(len(steps)):
        offsets[i] = goals[i] - steps[i] if goal_episodes[i] == episodes[i] else np.inf
