"""From chosen items to the rows and scalars of a batch. Datasets and replay buffers share these."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from replayserve._gather.base import Gather

from ..model import Array
from . import plan_kernels
from .fields import Field, Selection
from .numbering import Picks
from .options import BatchContent, TransitionContent, WindowContent
from .spans import EPISODE_ID, FIRST_TIMESTEP, HAS_FINAL, HAS_LAST_ACTION
from .table import EpisodeTable, ReturnsToGo


@dataclass(slots=True)
class Plan:
    """A reply's arrays by name, each with its shape: rows to gather, and values that are ready."""

    gathers: dict[str, tuple[tuple[int, ...], Gather]] = field(default_factory=dict)
    values: dict[str, tuple[tuple[int, ...], Array]] = field(default_factory=dict)
    meta: dict[str, Any] = field(default_factory=dict)


def make_plan(
    table: EpisodeTable,
    picks: Picks,
    content: BatchContent,
    selection: Selection,
    returns: ReturnsToGo | None,
) -> Plan:
    """`returns` is needed if the selection has `returns_to_go`."""
    items: _Transitions | _Windows
    if isinstance(content, WindowContent):
        items = _Windows(table, picks, content)
    else:
        assert isinstance(content, TransitionContent)
        items = _Transitions(table, picks, content)
    plan, count = Plan(), len(picks.items)
    for wanted in selection.fields:
        name, shape = wanted.name, (count, *wanted.shape)
        if wanted.column is not None:
            interleave = wanted.n_frames if wanted.channels_last else 1
            rows = items.rows(wanted)
            plan.gathers[name] = (
                shape,
                Gather(wanted.column, rows, wanted.dtype, table.scalings.get(wanted.column), interleave),
            )
        elif name == "indices":
            plan.values[name] = shape, picks.items
        elif name == "episode_ids":
            plan.values[name] = shape, table.spans[picks.episodes, EPISODE_ID]
        elif name == "weights" and picks.weights is not None:
            plan.values[name] = shape, picks.weights
        elif name == "returns_to_go" and returns is not None:
            plan.values[name] = shape, returns.at(table, picks.episodes, items.rows(wanted))
        else:
            plan.values[name] = shape, items.values(wanted)
    if selection.tuples:
        plan.meta["tuples"] = selection.tuples
    if content.share_frames:
        _share_frames(plan, table, selection)
    return plan


class _Transitions:
    def __init__(self, table: EpisodeTable, picks: Picks, content: TransitionContent):
        self._table, self._picks, self._content = table, picks, content
        rows = table.rows(picks.episodes, picks.steps)
        self._rows = {(0, 1): rows}  # by final flag and frames; nested observations share them
        self._next_steps = np.empty_like(rows)
        self._outcomes = np.empty((len(plan_kernels.OUTCOMES), len(rows)), np.float32)
        plan_kernels.outcomes(
            table.spans, picks.episodes, picks.steps, rows, table.rewards, table.terminals, table.reward_map,
            content.n_steps, content.gamma, self._next_steps, self._outcomes,
        )  # fmt: skip

    def rows(self, wanted: Field) -> Array:
        flag = 0 if not wanted.is_next else HAS_LAST_ACTION if wanted.column == "actions" else HAS_FINAL
        key = flag, wanted.n_frames
        if key not in self._rows:
            steps = self._next_steps if flag else self._picks.steps
            self._rows[key] = self._table.rows(
                self._picks.episodes, steps, *key, self._content.frame_padding == "edge"
            )
        return self._rows[key]

    def values(self, wanted: Field) -> Array:
        table, episodes, steps = self._table, self._picks.episodes, self._picks.steps
        if wanted.name == "timesteps":
            return steps + table.spans[episodes, FIRST_TIMESTEP]
        if wanted.name == "rewards" and self._content.reward_timing == "arrival":
            earlier = _rewards_at(table, table.rows(episodes, steps - 1))
            return np.where(steps > 0, earlier, table.first_rewards[episodes].astype(np.float32))
        return self._outcomes[
            plan_kernels.OUTCOMES.index("rewards" if wanted.name == "next_rewards" else wanted.name)
        ]


class _Windows:
    def __init__(self, table: EpisodeTable, picks: Picks, content: WindowContent):
        self._table, self._picks, self._content = table, picks, content
        self._rows: dict[tuple[int | None, bool, int], Array] = {}
        self._steps = np.empty((len(picks.items), content.length), np.int64)
        self._masks = np.empty(self._steps.shape, np.float32)
        edge = content.padding == "edge"
        plan_kernels.window_steps(
            table.spans, picks.episodes, picks.steps, content.pad_before, edge, self._steps, self._masks
        )

    def rows(self, wanted: Field) -> Array:
        key = wanted.length, wanted.is_next, wanted.n_frames
        if key not in self._rows:
            steps = self._steps[:, : wanted.length]
            if wanted.is_next:
                steps = steps + (steps >= 0)
            episodes = self._picks.episodes.repeat(steps.shape[1])
            edge = self._content.frame_padding == "edge"
            self._rows[key] = self._table.rows(episodes, steps.ravel(), HAS_FINAL, wanted.n_frames, edge)
        return self._rows[key]

    def values(self, wanted: Field) -> Array:
        if wanted.name == "masks":
            return self._masks[:, : wanted.length]
        if wanted.name == "timesteps":
            steps = self._steps[:, : wanted.length]
            return np.where(
                steps < 0, 0, steps + self._table.spans[self._picks.episodes, FIRST_TIMESTEP, None]
            )
        rows = self.rows(wanted)
        if wanted.name == "rewards":
            return _rewards_at(self._table, rows)
        terminals = np.empty(len(rows), np.float32)
        plan_kernels.flags_at(self._table.terminals, rows, terminals)
        return terminals


def _rewards_at(table: EpisodeTable, rows: Array) -> Array:
    rewards = np.empty(len(rows), np.float32)
    plan_kernels.mapped_rewards(table.rewards, table.reward_map, rows, rewards)
    return rewards


def _share_frames(plan: Plan, table: EpisodeTable, selection: Selection) -> None:
    """Replace the stacks of each image column by its distinct frames, and each stack's numbers among them."""
    stacked: dict[str, list[Field]] = {}
    for wanted in selection.fields:
        if wanted.column and wanted.n_frames > 1:
            stacked.setdefault(wanted.column, []).append(wanted)
    for column, fields in stacked.items():
        stacks = [plan.gathers.pop(wanted.name) for wanted in fields]
        distinct, numbers = np.unique(
            np.concatenate([gather.rows for _, gather in stacks]), return_inverse=True
        )
        image, frames = table.header.columns[column], f"#frames/{column}"
        plan.gathers[frames] = (len(distinct), *image.shape), Gather(column, distinct, image.dtype)
        start = 0
        for wanted, (shape, gather) in zip(fields, stacks, strict=True):
            stop = start + len(gather.rows)
            plan.values[wanted.name] = (*shape[:-3], wanted.n_frames), numbers[start:stop].astype(np.int32)
            plan.meta.setdefault("stacks", {})[wanted.name] = {
                "frames": frames,
                "channels_last": wanted.channels_last,
            }
            start = stop
