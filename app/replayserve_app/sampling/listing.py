"""Lists the episodes of a view, a page at a time."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np

from ..model import Array
from .spans import LENGTH
from .table import EpisodeTable
from .views import View

EpisodeSort = Literal["return", "-return", "length", "-length"]


def page_of(view: View, order: Array | None, offset: int, limit: int, around: int | None) -> dict[str, Any]:
    """`order` is from `sorted_episodes`, or None for the view's own. `PageQuery` describes the rest."""
    total = len(view.table.spans)
    if around is not None and (number := _number_in(view, around)) is not None:
        position = number if order is None else int(np.argmax(order == number))
        offset = position - position % max(limit, 1)
    page = range(total)[offset : offset + limit]
    numbers = np.arange(page.start, page.stop) if order is None else order[page.start : page.stop]
    listed = entries(view.table, numbers)
    if view.source_indices is not None:
        for entry, index in zip(listed, view.source_indices[numbers].tolist(), strict=True):
            entry["source_index"] = index
    return {"total": total, "episodes": listed} | ({} if around is None else {"offset": offset})


def _number_in(view: View, source_index: int) -> int | None:
    """The view's own number for an episode of the whole dataset, or None if it lacks that episode."""
    sources = view.source_indices
    if sources is None:
        return source_index if source_index < len(view.table.spans) else None
    number = int(sources.searchsorted(source_index))
    return number if number < len(sources) and sources[number] == source_index else None


def sorted_episodes(table: EpisodeTable, sort: EpisodeSort) -> Array:
    """Return the episodes' numbers in this order. Ties keep their order, and a return of NaN comes last."""
    keys = table.returns() if sort.endswith("return") else table.spans[:, LENGTH]
    return np.argsort(-keys if sort.startswith("-") else keys, kind="stable")


def entries(table: EpisodeTable, numbers: Array) -> list[dict[str, Any]]:
    page = replace(table, spans=table.spans[numbers], first_rewards=table.first_rewards[numbers])
    records = page.episodes[["length", "terminated", "truncated"]].tolist()
    listed = [
        {"index": index, "length": length, "return": earned, "terminated": terminated, "truncated": truncated}
        for index, earned, (length, terminated, truncated) in zip(
            numbers.tolist(), page.returns().tolist(), records, strict=True
        )
    ]
    if "task" in table.texts:
        for entry, task in zip(listed, table.read("task", numbers, np.zeros_like(numbers)), strict=True):
            entry["task"] = task
    return listed
