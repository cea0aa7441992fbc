"""The transitions of a dataset, as adds for a buffer."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ._arrays.columns import parse_columns
from ._arrays.nesting import flatten, nest
from .dataset import Dataset
from .info import Info

_ADD_BYTES = 8 << 20
_MOST_ROWS = 1 << 16
_MAIN = ("observations", "actions", "rewards", "terminals")
# A column with one of these names is served as `extras/<name>`.
_BATCH_FIELDS = (
    "next_observations", "next_actions", "next_rewards", "intervals", "timeouts", "discounts",
    "next_action_masks", "returns_to_go", "indices", "episode_ids", "timesteps", "extras",
)  # fmt: skip


def episodes_as_adds(source: Dataset, target: Info, stream: int | None) -> Iterator[dict[str, Any]]:
    """Yield arguments for `add`. An empty target gets every column but `infos`, which actors seldom have."""
    columns = source.info.columns
    skipped = _MAIN if target.columns else (*_MAIN, "infos")
    served = {}  # maps the field of each extra column to the column's name
    for name in target.columns or columns:
        root = name.partition("/")[0]
        if name in columns and root not in skipped:
            served[f"extras/{name}" if root in _BATCH_FIELDS else name] = name
    indices = range(source.info.total_transitions)
    pages = (indices[start : start + _MOST_ROWS] for start in indices[::_MOST_ROWS])
    episode_ids = (source.take(page, fields=["episode_ids"]).episode_ids for page in pages)
    episodes = np.concatenate([np.zeros(0), *episode_ids])
    ends = np.diff(episodes, append=-1) != 0
    streams = (ends.cumsum() - ends) % target.n_streams if stream is None else np.full(len(ends), stream)

    row_bytes = sum(column.row_bytes for column in parse_columns(columns).values())
    size = min(_MOST_ROWS, max(1, _ADD_BYTES // (2 * row_bytes)))
    fields = [*_MAIN, "next_observations", "timeouts", *served]
    for start in range(0, len(indices), size):
        part = slice(start, start + size)
        batch = source.take(indices[part], fields=fields, float32=False)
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
        # An unfinished episode must not run on into whatever its stream gets next.
        given["timeouts"] = (given["timeouts"][:, 0] > 0) | (ends[part] & (given["terminals"][:, 0] == 0))
        yield given | {"streams": streams[part]}
