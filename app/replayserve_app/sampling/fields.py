"""Every field that a batch can have, in one table. A new field is one entry in `FIELDS`, and its planners."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..model import Array, is_observation
from . import plan_kernels
from .items import Items, Transitions, Windows
from .options import BatchContent, TransitionContent
from .spans import (
    EPISODE_ID,
    FIRST_TIMESTEP,
    FLAGS,
    HAS_FINAL,
    HAS_LAST_ACTION,
    LENGTH,
    TERMINATED,
    TRUNCATED,
)

Planner = Callable[[Any, "ArraySpec"], Array]


@dataclass(frozen=True, slots=True)
class ArraySpec:
    """One array of a batch. A field of nested observations has one for each column."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]  # without the batch axis
    planner: Planner
    offsets: Sequence[int] | None = None  # the steps on its time axis; see `WindowContent.offsets_of`
    column: str | None = None  # the column that it is gathered from, if any
    n_frames: int = 1
    channels_last: bool = False
    per_step: bool = True  # False if a whole window has a single value
    goal: str | None = None  # the goal that it belongs to, at whose step its column is read

    @property
    def item_rows(self) -> int:
        """How many rows of the table it takes for one item."""
        return self.n_frames * len(self.offsets or (0,))


@dataclass(frozen=True)
class Field:
    """A field of a batch. It is offered for the kinds of item that it has a planner for.

    A planner returns the values of all items, in any shape that has the right size. For windows, those are
    the values of the steps at `array.offsets`. If the field has a `column`, its planner returns the rows to
    gather instead.
    """

    name: str
    transitions: Callable[[Transitions, ArraySpec], Array] | None = None
    windows: Callable[[Windows, ArraySpec], Array] | None = None
    dtype: type = np.float32
    shape: tuple[int, ...] = (1,)  # without the batch and step axes
    per_step: bool = True  # False if a whole window has a single value
    column: str | None = None  # a column or a branch of columns, which also gives the dtype and shape
    option: str | None = None  # if set, the field is sent exactly when the request gives this option
    # Whether a user's column of this name is moved to `extras/<name>` even in requests that do not send the
    # field. A new field leaves this False, so that no column is renamed: the column then hides the field.
    reserved: bool = False


def own_rows(items: Items, array: ArraySpec) -> Array:
    has_final = items.has_final_rows and is_observation(array.column or "")
    return items.rows(array.goal or array.offsets, array.n_frames, HAS_FINAL * has_final)


def _next_rows(items: Items, array: ArraySpec) -> Array:
    final_flag = HAS_LAST_ACTION if array.column == "actions" else HAS_FINAL
    return items.rows(array.goal or array.offsets, array.n_frames, final_flag, is_successor=True)


def goal_offsets(items: Transitions, array: ArraySpec) -> Array:
    assert array.goal
    return items.goals.offsets(array.goal)


def _outcome(items: Transitions, array: ArraySpec) -> Array:
    return items.outcome(array.name.replace("next_rewards", "rewards"))


def _rewards(items: Transitions, array: ArraySpec) -> Array:
    if items.content.reward_timing == "action":
        return items.outcome("rewards")
    table, episodes, steps = items.table, items.picks.episodes, items.picks.steps
    return np.where(
        steps > 0, table.rewards_at(table.rows(episodes, steps - 1)), table.first_rewards[episodes]
    )


def _window_rewards(items: Windows, array: ArraySpec) -> Array:
    if items.content.reward_timing == "action":
        return items.table.rewards_at(items.rows(array.offsets))
    episodes, steps, _ = items.places(array.offsets)
    arrived = items.table.rewards_at(items.previous_rows(array.offsets)).reshape(steps.shape)
    return np.where(steps == 0, items.table.first_rewards[episodes], arrived)


def _terminals_at(items: Items, rows: Array) -> Array:
    terminals = np.empty(len(rows), np.float32)
    plan_kernels.flags_at(items.table.terminals, rows, terminals)
    return terminals


def _window_terminals(items: Windows, array: ArraySpec) -> Array:
    return _terminals_at(items, items.rows(array.offsets))


def _window_timeouts(items: Windows, array: ArraySpec) -> Array:
    spans, (episodes, steps, _) = items.table.spans, items.places(array.offsets)
    return (steps == spans[episodes, LENGTH] - 1) & (spans[episodes, FLAGS] & TRUNCATED != 0)


def _is_first(items: Windows, array: ArraySpec) -> Array:
    return items.places(array.offsets).steps == 0


def _is_last(items: Windows, array: ArraySpec) -> Array:
    spans, (episodes, steps, _) = items.table.spans, items.places(array.offsets)
    return steps == spans[episodes, LENGTH] - (spans[episodes, FLAGS] & (TERMINATED | HAS_FINAL) == 0)


def _is_terminal(items: Windows, array: ArraySpec) -> Array:
    return _terminals_at(items, items.previous_rows(array.offsets))


def _returns_to_go(items: Items, array: ArraySpec) -> Array:
    returns = items.population.returns_to_go(items.content.return_rule)
    return returns.at(items.table, items.episodes(array.offsets), items.rows(array.offsets))


def _timesteps(items: Transitions, array: ArraySpec) -> Array:
    return items.picks.steps + items.table.spans[items.picks.episodes, FIRST_TIMESTEP]


def _window_timesteps(items: Windows, array: ArraySpec) -> Array:
    episodes, steps, _ = items.places(array.offsets)
    return np.where(steps < 0, 0, steps + items.table.spans[episodes, FIRST_TIMESTEP])


def _masks(items: Windows, array: ArraySpec) -> Array:
    return items.places(array.offsets).masks


def _indices(items: Items, array: ArraySpec) -> Array:
    return items.picks.items


def _episode_ids(items: Items, array: ArraySpec) -> Array:
    return items.table.spans[items.picks.episodes, EPISODE_ID]


def _weights(items: Items, array: ArraySpec) -> Array:
    return np.ones(len(items.picks.items)) if items.picks.weights is None else items.picks.weights


FIELDS = [
    Field("observations", own_rows, own_rows, column="observations", reserved=True),
    Field("next_observations", _next_rows, _next_rows, column="observations", reserved=True),
    Field("actions", own_rows, own_rows, column="actions", reserved=True),
    Field("next_actions", _next_rows, column="actions", reserved=True),
    Field("rewards", _rewards, _window_rewards, reserved=True),
    Field("next_rewards", _outcome, reserved=True),
    Field("terminals", _outcome, _window_terminals, reserved=True),
    Field("intervals", _outcome, reserved=True),
    Field("timeouts", _outcome, reserved=True),
    Field("discounts", _outcome, reserved=True),
    Field("next_action_masks", _outcome, reserved=True),
    Field("returns_to_go", _returns_to_go, _returns_to_go, reserved=True),
    Field("timesteps", _timesteps, _window_timesteps, np.int64, (), reserved=True),
    Field("masks", None, _masks, np.float32, (), reserved=True),
    Field("indices", _indices, _indices, np.int64, (), per_step=False, reserved=True),
    Field("episode_ids", _episode_ids, _episode_ids, np.int64, (), per_step=False, reserved=True),
    # Windows gained these later than transitions, so for them the names are not reserved.
    Field("next_actions", None, _next_rows, column="actions"),
    Field("timeouts", None, _window_timeouts),
    Field("weights", _weights, _weights, per_step=False, option="beta"),
    Field("is_first", None, _is_first, np.bool_, (), option="cross_episodes"),
    Field("is_last", None, _is_last, np.bool_, (), option="cross_episodes"),
    Field("is_terminal", None, _is_terminal, np.bool_, (), option="cross_episodes"),
]


def default_fields(content: BatchContent) -> list[str]:
    """List the fields that are sent by default. Programs rely on this list, so never add a field to it."""
    if isinstance(content, TransitionContent):
        names = "observations next_observations actions next_actions rewards next_rewards terminals indices"
        return names.split() + ["intervals"] * (content.n_steps > 1)
    names = "observations actions rewards terminals returns_to_go timesteps masks indices"
    return names.split()
