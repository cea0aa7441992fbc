"""The transitions of a dataset, as adds for a buffer."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from ._arrays.columns import parse_columns
from ._arrays.nesting import flatten, in_branch, nest
from .dataset import Dataset
from .errors import InvalidRequest, TooLarge
from .frame import Array
from .info import Info

_ADD_BYTES = 8 << 20
_MOST_ROWS = 1 << 16
_MOST_TEXT_ROWS = 1 << 10  # in a batch, each string takes as much memory as the longest
_MAIN = ("observations", "actions", "rewards", "terminals")
# A column with one of these names is served as `extras/<name>`.
_BATCH_FIELDS = (
    "next_observations", "next_actions", "next_rewards", "intervals", "timeouts", "discounts",
    "next_action_masks", "returns_to_go", "indices", "episode_ids", "timesteps", "extras",
)  # fmt: skip


def episodes_as_adds(
    source: Dataset, target: Info, stream: int | None, extras: Collection[str] | None
) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Yield arguments for `add`, each with the cases of warnings that the server could not find by itself.

    An empty target gets every column but `infos`, which actors seldom have.
    """
    columns = source.info.columns
    skipped = _MAIN if target.columns or extras is not None else (*_MAIN, "infos")
    served = {}  # maps the field of each extra column to the column's name
    for name in (target.columns or columns) if extras is None else _chosen(columns, extras):
        root = name.partition("/")[0]
        if name in columns and root not in skipped:
            served[f"extras/{name}" if root in _BATCH_FIELDS else name] = name
    indices = range(source.info.total_transitions)
    pages = (indices[start : start + _MOST_ROWS] for start in indices[::_MOST_ROWS])
    episode_ids = (source.take(page, fields=["episode_ids"]).episode_ids for page in pages)
    episodes = np.concatenate([np.zeros(0), *episode_ids])
    ends = np.diff(episodes, append=-1) != 0
    streams = (ends.cumsum() - ends) % target.n_streams if stream is None else np.full(len(ends), stream)

    parsed = parse_columns(columns)
    row_bytes = sum(column.row_bytes for column in parsed.values())
    most_rows = _MOST_TEXT_ROWS if any(parsed[name].is_text for name in served.values()) else _MOST_ROWS
    size = min(most_rows, max(1, _ADD_BYTES // (2 * row_bytes)))
    # A buffer whose actions are one array takes the joined vector.
    has_parts = not target.columns or target.get("action_parts")
    action_parts = source.info.get("action_parts") if has_parts else None
    fields = [*_MAIN, "next_observations", "timeouts", *served]
    for part, batch in _pages(source, indices, size, fields):
        leaves: dict[str, Any] = {}
        tuples: list[str] = []
        for name, value in batch.as_dict().items():
            flatten(name, value, leaves, tuples)
        for name, rows in leaves.items():
            column = target.columns.get(served.get(name, name.removeprefix("next_")))
            if column and rows.dtype.kind == np.dtype(column["dtype"]).kind == "f":
                leaves[name] = rows.astype(column["dtype"], copy=False)
        extra_rows = {name: leaves.pop(field) for field, name in served.items()}
        given = {"extras": extra_rows, **nest(leaves, tuples)}
        if action_parts:
            given["actions"] = {name: given["actions"][:, a:b] for name, (a, b) in action_parts.items()}
        # An unfinished episode must not run on into whatever its stream gets next.
        given["timeouts"] = (given["timeouts"][:, 0] > 0) | (ends[part] & (given["terminals"][:, 0] == 0))
        found = {"inner_terminals": part.start + np.flatnonzero((given["terminals"][:, 0] > 0) & ~ends[part])}
        if part.stop >= len(indices):
            found["steps_evicted"] = _evicted(streams, target)
        cases = {code: {"count": len(at), "rows": at[:10].tolist()} for code, at in found.items() if len(at)}
        yield given | {"streams": streams[part]}, cases


def _evicted(streams: Array, target: Info) -> Array:
    """The rows that later rows of the same source push out of their ring."""
    n_rings = 1 if target.complete_episodes_only else target.n_streams
    rings, size = streams % n_rings, target.capacity // n_rings
    order = rings.argsort(kind="stable")
    return np.sort(order[:-size][rings[order[:-size]] == rings[order[size:]]])


def _chosen(columns: Collection[str], branches: Collection[str]) -> list[str]:
    for branch in branches:
        if not any(in_branch(name, branch) for name in columns):
            raise InvalidRequest(f"extras has {branch!r:.100}; the source has {', '.join(columns):.2000}")
    return [name for name in columns if any(in_branch(name, branch) for branch in branches)]


def _pages(source: Dataset, indices: range, size: int, fields: list[str]) -> Iterator[tuple[slice, Any]]:
    """Yield batches of at most `size` transitions, and of fewer if their strings are too long for a reply."""
    start = 0
    while start < len(indices):
        part = slice(start, start + size)
        try:
            batch = source.take(indices[part], fields=fields, float32=False)
        except TooLarge:
            if size == 1:
                raise
            size //= 2
            continue
        yield part, batch
        start += size
