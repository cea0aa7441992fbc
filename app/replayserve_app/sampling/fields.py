"""Which arrays a batch has, and their dtypes and shapes, known before any row is chosen."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from replayserve._arrays.nesting import branches_of, members_by_branch
from replayserve.errors import InvalidRequest

from ..model import Header, is_observation
from .options import BatchContent, TransitionContent, WindowContent
from .table import EpisodeTable

_KEPT_SELECTIONS = 8
_FLOAT32, _INT64 = np.dtype(np.float32), np.dtype(np.int64)


@dataclass(frozen=True, slots=True)
class Field:
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]  # of one item
    column: str | None = None  # None if the plan computes it
    is_next: bool = False
    n_frames: int = 1
    channels_last: bool = False
    length: int | None = None  # the steps sent, for a field of a window


class Selection:
    """The fields of a request, with those from columns first."""

    def __init__(self, header: Header, fields: Iterable[Field], offered: Iterable[Field]):
        self.fields = sorted(fields, key=lambda field: field.column is None)
        self.names = {field.name for field in self.fields}
        self.item_bytes = sum(prod(field.shape) * field.dtype.itemsize for field in self.fields)
        self.item_rows = max(field.n_frames * (field.length or 1) for field in self.fields)
        branches = [prefix + branch for branch in header.tuples for prefix in ("", "next_", "extras/")]
        self.tuples = whole_tuples(branches, self.names, [field.name for field in offered])


def whole_tuples(branches: Iterable[str], sent: Iterable[str], offered: Iterable[str]) -> list[str]:
    """The tuple branches of which every member is sent. The others arrive as dicts."""
    arriving, existing = members_by_branch(sent), members_by_branch(offered)
    return [branch for branch in branches if branch in arriving and arriving[branch] == existing[branch]]


def choose(asked: Iterable[str], offered: Collection[str], option: str = "fields") -> list[str]:
    """The offered names that are asked for, themselves or through a branch."""
    under: dict[str, list[str]] = {}
    for name in offered:
        for branch in branches_of(name):
            under.setdefault(branch, []).append(name)
    chosen = []
    for branch in dict.fromkeys(asked):
        if branch not in under:
            raise InvalidRequest(
                f"{option} has the unknown field {branch!r:.100}; choose from: {', '.join(offered):.2000}"
            )
        chosen += under[branch]
    return list(dict.fromkeys(chosen))


def extra_names(header: Header, reserved: Iterable[str]) -> dict[str, str]:
    """The columns beyond the four main ones, by the name they are served under."""
    taken = {"extras", *(name.partition("/")[0] for name in reserved)}
    extras = [
        name
        for name in header.columns
        if not is_observation(name) and name not in ("actions", "rewards", "terminals")
    ]
    return {f"extras/{name}" if name.partition("/")[0] in taken else name: name for name in extras}


def select(
    table: EpisodeTable, content: BatchContent, *, has_returns: bool = True, has_weights: bool = False
) -> Selection:
    key = content.shape_key, has_weights
    selection = table.selections.get(key)
    if selection is None:
        if len(table.selections) >= _KEPT_SELECTIONS:
            table.selections.clear()
        selection = table.selections[key] = _select(table.header, content, has_returns, has_weights)
    return selection


def planned_rows(table: EpisodeTable, content: BatchContent, selection: Selection, count: int) -> int:
    """How many rows the plan of `count` items visits: the measure of its time and memory."""
    steps = content.length if isinstance(content, WindowContent) else 1
    if isinstance(content, TransitionContent):
        steps = min(content.n_steps, table.longest)
    return count * max(steps, selection.item_rows)


def _select(header: Header, content: BatchContent, has_returns: bool, has_weights: bool) -> Selection:
    if isinstance(content, WindowContent):
        offered, defaults = _window_fields(header, content)
    else:
        assert isinstance(content, TransitionContent)
        offered, defaults = _transition_fields(header, content)
    if not has_returns:
        if "returns_to_go" in (content.fields or ()):
            raise InvalidRequest("returns_to_go needs a buffer made with complete_episodes_only=True")
        defaults = [name for name in defaults if name != "returns_to_go"]
    weights = [Field("weights", _FLOAT32, (1,))] if has_weights else []
    offered += weights
    extras = extra_names(header, [field.name for field in offered])
    offered += [_column_field(header, content, name, column) for name, column in extras.items()]
    by_name = {field.name: field for field in offered}
    if isinstance(content, WindowContent) and content.lengths:
        choose(content.lengths, [field.name for field in offered if field.length], "lengths")
    chosen = [by_name[name] for name in choose(content.fields or defaults, by_name)]
    return Selection(header, dict.fromkeys(chosen + weights), offered)


def _transition_fields(header: Header, content: TransitionContent) -> tuple[list[Field], list[str]]:
    defaults = [
        "observations",
        "next_observations",
        "actions",
        "next_actions",
        "rewards",
        "next_rewards",
        "terminals",
        "indices",
    ]
    columns = [name for name in header.columns if is_observation(name)] + ["actions"]
    fields = [
        _column_field(header, content, prefix + name, name) for prefix in ("", "next_") for name in columns
    ]
    scalars = (
        "rewards",
        "next_rewards",
        "terminals",
        "intervals",
        "timeouts",
        "discounts",
        "next_action_masks",
        "returns_to_go",
    )
    fields += [Field(name, _FLOAT32, (1,)) for name in scalars]
    fields += [Field(name, _INT64, ()) for name in ("indices", "episode_ids", "timesteps")]
    return fields, defaults + ["intervals"] * (content.n_steps > 1)


def _window_fields(header: Header, content: WindowContent) -> tuple[list[Field], list[str]]:
    def per_step(name: str, dtype: np.dtype[Any], *shape: int) -> Field:
        length = _steps_sent(content, name)
        return Field(name, dtype, (length, *shape), length=length)

    defaults = [
        "observations",
        "actions",
        "rewards",
        "terminals",
        "returns_to_go",
        "timesteps",
        "masks",
        "indices",
    ]
    observations = [name for name in header.columns if is_observation(name)]
    fields = [
        _column_field(header, content, prefix + name, name)
        for prefix in ("", "next_")
        for name in observations
    ]
    fields += [_column_field(header, content, "actions", "actions")]
    fields += [per_step(name, _FLOAT32, 1) for name in ("rewards", "terminals", "returns_to_go")]
    fields += [per_step("timesteps", _INT64), per_step("masks", _FLOAT32)]
    return [*fields, Field("indices", _INT64, ()), Field("episode_ids", _INT64, ())], defaults


def _steps_sent(content: WindowContent, name: str) -> int:
    lengths = content.lengths or {}
    nearest_first = reversed(branches_of(name))
    return next((lengths[branch] for branch in nearest_first if branch in lengths), content.length)


def _column_field(header: Header, content: BatchContent, name: str, source: str) -> Field:
    column = header.columns[source]
    dtype, shape = column.dtype, column.shape
    if source == "actions" and header.discrete_action:
        dtype = _INT64
    elif content.float32 and dtype == np.float64:
        dtype = _FLOAT32
    n_frames = content.n_frames if column.is_image and is_observation(source) else 1
    if column.channels_last:
        shape = (*shape[:2], shape[2] * n_frames)
    elif n_frames > 1:
        shape = (n_frames * prod(shape[:-2]), *shape[-2:])
    length = _steps_sent(content, name) if isinstance(content, WindowContent) else None
    shape = shape if length is None else (length, *shape)
    return Field(name, dtype, shape, source, name == f"next_{source}", n_frames, column.channels_last, length)
