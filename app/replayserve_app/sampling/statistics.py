"""The report of a view's statistics."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from replayserve._arrays.nesting import nest

from ..model import Array, Warnings, is_observation
from ..moments import Summary, summarise
from .spans import LENGTH
from .specs import choose, whole_tuples
from .summaries import (
    MOST_DECODED_FRAMES,
    column_pieces,
    count_texts,
    skipped_steps,
    summarise_column,
    with_quantiles,
)
from .table import EpisodeTable

_BINS = 20
_MOST_ACTION_BINS = 4096  # beyond this, a discrete histogram lists only the values that occur
_MOST_TEXTS = 1000


def _histograms(pieces: Iterable[Array], summary: Summary) -> list[Any]:
    """Return [counts, edges] for each dimension, with the bins that NumPy would choose."""
    low, high = np.nan_to_num(summary.min).ravel(), np.nan_to_num(summary.max).ravel()
    margin = np.where(low == high, 0.5, 0)
    # The bounds are halved first, so that the range cannot overflow.
    edges = 2 * np.linspace((low - margin) / 2, (high + margin) / 2, _BINS + 1, axis=1)
    counts = np.zeros((len(low), _BINS), np.int64)
    for piece in pieces:
        for dimension, values in enumerate(piece.reshape(len(piece), -1).T):
            finite = values[np.isfinite(values)].astype(np.float64)
            counts[dimension] += np.histogram(finite, edges[dimension])[0]
    return [[row.tolist(), bounds.tolist()] for row, bounds in zip(counts, edges, strict=True)]


def _discrete_histogram(table: EpisodeTable, action_size: int) -> list[Any]:
    """Return [counts, values], or a list of such pairs if an action has several dimensions."""
    width = table.header.columns["actions"].width
    every_action = range(action_size) if width == 1 and action_size <= _MOST_ACTION_BINS else ()
    tallies = [dict.fromkeys(every_action, 0) for _ in range(width)]
    for piece in column_pieces(table, "actions"):
        for tally, values in zip(tallies, piece.reshape(len(piece), -1).T, strict=True):
            for value, count in zip(*np.unique(values, return_counts=True), strict=True):
                tally[int(value)] = tally.get(int(value), 0) + int(count)
    histograms = [[[tally[value] for value in sorted(tally)], sorted(tally)] for tally in tallies]
    return histograms[0] if width == 1 else histograms


def _of_episodes(values: Array) -> dict[str, Any]:
    """Describe a number that each episode has. A return that is not finite is counted among the rewards."""
    summary = with_quantiles(summarise([values], ()), lambda: [values], values.dtype)
    return summary.as_dict() | {"histogram": _histograms([values], summary)[0]}


def _of_column(table: EpisodeTable, name: str, action_size: int, warnings: Warnings) -> dict[str, Any]:
    if table.header.columns[name].is_text:
        counts, distinct = count_texts(table, name, _MOST_TEXTS)
        return {"distinct": distinct, "values": list(counts), "counts": list(counts.values())}
    summary = summarise_column(table, name, quantiles=True)
    if summary.left_out:
        message = f"values that are not finite were left out, first in {name}"
        warnings.add("non_finite", message, count=summary.left_out)
    if skipped := skipped_steps(table, name):
        message = (
            f"encoded columns, such as {name}, were summarised from {MOST_DECODED_FRAMES:,} evenly spaced "
            "frames each, and their other frames were skipped"
        )
        warnings.add("skipped_frames", message, count=skipped)
    described = summary.as_dict()
    if name == "actions" and table.header.discrete_action:
        described["histogram"] = _discrete_histogram(table, action_size)
    elif name in ("actions", "rewards"):
        histograms = _histograms(column_pieces(table, name), summary)
        described["histogram"] = histograms if name == "actions" else histograms[0]
    return described


def compute_statistics(
    table: EpisodeTable, action_size: int, columns: Sequence[str] | None = None
) -> dict[str, Any]:
    """Describe returns, lengths, and the given columns or branches. The default is all but `terminals`."""
    header, warnings = table.header, Warnings()
    names = [name for name in header.columns if name != "terminals"]
    if columns is not None:
        names = choose(columns, header.columns, "columns")
    described = {name: _of_column(table, name, action_size, warnings) for name in names}
    report = {"return": _of_episodes(table.returns()), "length": _of_episodes(table.spans[:, LENGTH])}
    for key, name in (("reward", "rewards"), ("action", "actions")):
        if name in described:
            report[key] = described.pop(name)
    if observations := {name: described.pop(name) for name in filter(is_observation, names)}:
        tuples = whole_tuples(header.tuples, observations, header.columns)
        report["observation"] = nest(observations, tuples)["observations"]
    return report | {"columns": described, "warnings": warnings.as_list()}
