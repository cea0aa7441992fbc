"""Which arrays a request's batches have, and their dtypes and shapes, known before any item is chosen."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import dropwhile
from math import prod

import numpy as np

from replayserve._arrays.nesting import branches_of, in_branch, members_by_branch
from replayserve.errors import InvalidRequest

from ..model import Header, is_observation
from ..schema import MAIN_NAMES
from .fields import FIELDS, ArraySpec, Field, Planner, default_fields, goal_offsets, own_rows
from .goal_rules import GoalRule
from .options import BatchContent, TransitionContent, WindowContent
from .table import EpisodeTable
from .time_columns import needs_float64

_KEPT_SPECS = 8
_FIELD_OPTIONS = sorted({field.option for field in FIELDS if field.option})


class BatchSpec:
    """The arrays of a request, with those that are gathered from columns first."""

    def __init__(self, table: EpisodeTable, content: BatchContent):
        header, offered = table.header, _offered_arrays(table.header, content)
        offsets = content.offsets if isinstance(content, WindowContent) else None
        named = content.fields or list(offsets or ())
        asked = content.fields or [*default_fields(content), *named]
        if not table.has_whole_episodes:
            if "returns_to_go" in named:
                raise InvalidRequest("returns_to_go needs a buffer made with complete_episodes_only=True")
            asked = [name for name in asked if name != "returns_to_go"]
        if isinstance(content, WindowContent) and content.lengths:
            choose(content.lengths, [name for name, array in offered.items() if array.per_step], "lengths")
        branches = [prefix + branch for branch in header.tuples for prefix in ("", "next_", "extras/")]
        if offsets is not None:
            masks = _masks_by_key(offered.pop("masks"), offered, offsets)
            branches += [f"masks/{branch}" for branch in whole_tuples(branches, masks, offered)]
            offered |= {array.name: array for array in masks.values()}
            if not masks and not content.fields:
                asked = [name for name in asked if name != "masks"]
        added = [field.name for field in FIELDS if _is_given(field.option, content) and field.name in offered]
        goals = (content.goals if isinstance(content, TransitionContent) else None) or {}
        goal_arrays = _goal_arrays(goals, offered)
        offered |= goal_arrays
        branches += [
            name + branch.removeprefix(rule.source)
            for name, rule in goals.items()
            for branch in branches
            if in_branch(branch, rule.source)
        ]
        self.names = choose([*asked, *added, *goal_arrays], offered)
        arrays = [_with_exact_times(table, offered[name]) for name in self.names]
        self.arrays = sorted(arrays, key=lambda array: array.column is None)
        self.item_bytes = sum(prod(array.shape) * array.dtype.itemsize for array in self.arrays)
        widest_last = sorted(self.arrays, key=lambda array: array.item_rows)
        rows_by_offsets = {array.offsets: array.item_rows for array in widest_last}.values()
        # The arrays of a window with a `length` all lie within that one run of steps.
        self.item_rows = max(rows_by_offsets) if offsets is None else sum(rows_by_offsets)
        self.item_goal_rows = len(goals) * max((array.n_frames for array in goal_arrays.values()), default=0)
        # What one item adds to a plan: the values that are computed, and the numbers of the rows to gather.
        computed = [array for array in self.arrays if array.column is None]
        self.item_value_bytes = sum(prod(array.shape) * array.dtype.itemsize for array in computed)
        # Columns share their rows if they are planned alike. Actions have successors of their own, and only
        # observations have final rows.
        crosses = _is_given("cross_episodes", content)
        row_sets = {
            (
                array.item_rows,
                array.goal or array.offsets,
                array.planner,
                array.n_frames,
                array.column == "actions",
                crosses and is_observation(array.column),
            )
            for array in self.arrays
            if array.column
        }
        self.item_gathered_rows = sum(count for count, *_ in row_sets)
        self.tuples = whole_tuples(branches, self.names, offered)


def spec_of(table: EpisodeTable, content: BatchContent) -> BatchSpec:
    """Return the request's spec. The table caches a few, since trainers repeat the same request."""
    key = content.shape_key, *[_is_given(option, content) for option in _FIELD_OPTIONS]
    spec = table.specs.get(key)
    if spec is None:
        if len(table.specs) >= _KEPT_SPECS:
            table.specs.clear()
        spec = table.specs[key] = BatchSpec(table, content)
    return spec


def whole_tuples(branches: Iterable[str], sent: Iterable[str], offered: Iterable[str]) -> list[str]:
    """List the tuple branches of which every member is sent. The others reach the client as dicts."""
    arriving, existing = members_by_branch(sent), members_by_branch(offered)
    return [branch for branch in branches if branch in arriving and arriving[branch] == existing[branch]]


def choose(asked: Iterable[str], offered: Collection[str], option: str = "fields") -> list[str]:
    """List the offered names that are asked for, either directly or through one of their branches."""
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


def built_in_arrays(header: Header, content: BatchContent) -> tuple[list[ArraySpec], list[ArraySpec]]:
    """Return the arrays of `FIELDS` as two lists: those whose names this request reserves, and the rest."""
    reserved: list[ArraySpec] = []
    others: list[ArraySpec] = []
    for field in FIELDS:
        if not field.option or _is_given(field.option, content):
            arrays = reserved if field.reserved or field.option else others
            arrays += _arrays_of(field, header, content)
    return reserved, others


def _offered_arrays(header: Header, content: BatchContent) -> dict[str, ArraySpec]:
    """Return all arrays that may be asked for, by name: first the built-in ones, then the user's columns."""
    reserved, others = built_in_arrays(header, content)
    taken = {"extras", *(_root(array.name) for array in reserved)}
    roots = set(map(_root, header.columns))
    arrays = reserved + [array for array in others if _root(array.name) not in roots]
    for column in header.columns:
        if not is_observation(column) and column not in MAIN_NAMES:
            name = f"extras/{column}" if _root(column) in taken else column
            arrays.append(_column_array(header, content, name, column, own_rows))
    return {array.name: array for array in arrays}


def _goal_arrays(goals: Mapping[str, GoalRule], offered: Mapping[str, ArraySpec]) -> dict[str, ArraySpec]:
    """Return each goal's arrays, which are planned like those of its source, and then its offsets."""
    arrays, taken = {}, set(map(_root, offered))
    gathered = [name for name, array in offered.items() if array.column]
    for goal, rule in goals.items():
        for name in (goal, f"{goal}_offsets"):
            if name in taken:
                raise InvalidRequest(
                    f"the goal {goal!r} would add the field {name!r}, which is the name of another field; "
                    "rename the goal"
                )
            taken.add(name)
        if not (sources := [name for name in gathered if in_branch(name, rule.source)]):
            raise InvalidRequest(
                f"the goal {goal!r} has the unknown source {rule.source!r:.100}; "
                f"choose from: {', '.join(gathered):.2000}"
            )
        for source in sources:
            name = goal + source.removeprefix(rule.source)
            arrays[name] = replace(offered[source], name=name, goal=goal)
        name = f"{goal}_offsets"
        arrays[name] = ArraySpec(name, np.dtype(np.float32), (1,), goal_offsets, goal=goal)
    return arrays


def _masks_by_key(
    mask: ArraySpec, offered: Mapping[str, ArraySpec], offsets: Collection[str]
) -> dict[str, ArraySpec]:
    """Return a copy of `mask` for each key of `offsets`, by the branch that it is the mask of.

    A name cannot be both an array and a branch. So a key that has another below it leaves its mask to each of
    its members.
    """
    per_step = [name for name, array in offered.items() if array.per_step]
    divided = {branch for key in offsets for branch in branches_of(key)[:-1]}
    masks = {}
    for name in choose(offsets, per_step, "offsets"):
        from_key = dropwhile(lambda branch: branch not in offsets, branches_of(name))
        branch, steps = next(each for each in from_key if each not in divided), offered[name].offsets
        masks[branch] = replace(mask, name=f"masks/{branch}", shape=_with_steps(steps, ()), offsets=steps)
    return masks


def _with_exact_times(table: EpisodeTable, array: ArraySpec) -> ArraySpec:
    is_kept = array.column and needs_float64(table, array.column)
    return replace(array, dtype=np.dtype(np.float64)) if is_kept else array


def _root(name: str) -> str:
    return name.partition("/")[0]


def _is_given(option: str | None, content: BatchContent) -> bool:
    value = vars(content).get(option or "")
    return value is not None and value is not False


def _arrays_of(field: Field, header: Header, content: BatchContent) -> list[ArraySpec]:
    planner = field.windows if isinstance(content, WindowContent) else field.transitions
    if planner is None:
        return []
    if field.column:
        return [
            _column_array(header, content, field.name + column.removeprefix(field.column), column, planner)
            for column in header.columns
            if in_branch(column, field.column)
        ]
    offsets = _steps_sent(content, field.name) if field.per_step else None
    shape = _with_steps(offsets, field.shape)
    return [ArraySpec(field.name, np.dtype(field.dtype), shape, planner, offsets, per_step=field.per_step)]


def _steps_sent(content: BatchContent, name: str) -> Sequence[int] | None:
    return content.offsets_of(name) if isinstance(content, WindowContent) else None


def _with_steps(offsets: Sequence[int] | None, shape: tuple[int, ...]) -> tuple[int, ...]:
    return (len(offsets), *shape) if offsets else shape


def _column_array(
    header: Header, content: BatchContent, name: str, source: str, planner: Planner
) -> ArraySpec:
    column = header.columns[source]
    dtype, shape = column.dtype, column.shape
    if source == "actions" and header.discrete_action:
        dtype = np.dtype(np.int64)
    elif content.float32 and dtype == np.float64:
        dtype = np.dtype(np.float32)
    n_frames = content.n_frames if column.is_image and is_observation(source) else 1
    if column.channels_last:
        shape = (*shape[:2], shape[2] * n_frames)
    elif n_frames > 1:
        shape = (n_frames * prod(shape[:-2]), *shape[-2:])
    offsets = _steps_sent(content, name)
    shape = _with_steps(offsets, shape)
    return ArraySpec(name, dtype, shape, planner, offsets, source, n_frames, column.channels_last)
