"""Which arrays a request's batches have, and their dtypes and shapes, known before any item is chosen."""

from collections.abc import Collection, Iterable
from math import prod

import numpy as np

from replayserve._arrays.nesting import branches_of, in_branch, members_by_branch
from replayserve.errors import InvalidRequest

from ..model import Header, is_observation
from ..schema import MAIN_NAMES
from .fields import FIELDS, ArraySpec, Field, Planner, default_fields, own_rows
from .options import BatchContent, WindowContent
from .table import EpisodeTable

_KEPT_SPECS = 8
_FIELD_OPTIONS = [field.option for field in FIELDS if field.option]


class BatchSpec:
    """The arrays of a request, with those that are gathered from columns first."""

    def __init__(self, table: EpisodeTable, content: BatchContent):
        header, offered = table.header, _offered_arrays(table.header, content)
        asked = content.fields or default_fields(content)
        if not table.has_whole_episodes:
            if content.fields and "returns_to_go" in asked:
                raise InvalidRequest("returns_to_go needs a buffer made with complete_episodes_only=True")
            asked = [name for name in asked if name != "returns_to_go"]
        if isinstance(content, WindowContent) and content.lengths:
            choose(content.lengths, [name for name, array in offered.items() if array.length], "lengths")
        added = [field.name for field in FIELDS if _is_added(field, content) and field.name in offered]
        self.names = choose([*asked, *added], offered)
        self.arrays = sorted(map(offered.__getitem__, self.names), key=lambda array: array.column is None)
        self.item_bytes = sum(prod(array.shape) * array.dtype.itemsize for array in self.arrays)
        self.item_rows = max(array.n_frames * (array.length or 1) for array in self.arrays)
        # What one item adds to a plan: the values that are computed, and the numbers of the rows to gather.
        computed = [array for array in self.arrays if array.column is None]
        self.item_value_bytes = sum(prod(array.shape) * array.dtype.itemsize for array in computed)
        # Columns share their rows if they are planned alike. Actions have successors of their own.
        row_sets = {
            (array.n_frames * (array.length or 1), array.planner, array.n_frames, array.column == "actions")
            for array in self.arrays
            if array.column
        }
        self.item_gathered_rows = sum(count for count, *_ in row_sets)
        branches = [prefix + branch for branch in header.tuples for prefix in ("", "next_", "extras/")]
        self.tuples = whole_tuples(branches, self.names, offered)


def spec_of(table: EpisodeTable, content: BatchContent) -> BatchSpec:
    """Return the request's spec. The table caches a few, since trainers repeat the same request."""
    key = content.shape_key, *[vars(content).get(option) is None for option in _FIELD_OPTIONS]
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
        if not field.option or _is_added(field, content):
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


def _root(name: str) -> str:
    return name.partition("/")[0]


def _is_added(field: Field, content: BatchContent) -> bool:
    return vars(content).get(field.option or "") is not None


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
    length = _steps_sent(content, field.name) if field.per_step else None
    shape = (length, *field.shape) if length else field.shape
    return [ArraySpec(field.name, np.dtype(field.dtype), shape, planner, length)]


def _steps_sent(content: BatchContent, name: str) -> int | None:
    if not isinstance(content, WindowContent):
        return None
    lengths = content.lengths or {}
    nearest_first = reversed(branches_of(name))
    return next((lengths[branch] for branch in nearest_first if branch in lengths), content.length)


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
    length = _steps_sent(content, name)
    shape = (length, *shape) if length else shape
    return ArraySpec(name, dtype, shape, planner, length, source, n_frames, column.channels_last)
