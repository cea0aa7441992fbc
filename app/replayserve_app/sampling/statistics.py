"""Summaries of columns, accumulated in float64, a piece at a time.

Values that are not finite are left out.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from replayserve._arrays.nesting import nest

from ..model import Array, Column, Warnings, is_observation, rows_per_piece, step_ranges
from .spans import LENGTH
from .table import EpisodeTable

_BINS = 20
_MOST_ACTION_BINS = 4096  # beyond this, a discrete histogram lists only the values that occur


@dataclass
class Summary:
    """Statistics for each dimension. They are NaN where a dimension has no finite value."""

    mean: Array
    std: Array
    min: Array
    max: Array
    left_out: int = 0

    def as_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name).tolist() for name in ("mean", "std", "min", "max")}


def summarise(pieces: Iterable[Array], shape: tuple[int, ...]) -> Summary:
    """Pieces are merged by their means and squared deviations, which stays exact under a large mean."""
    count, mean, squares = np.zeros(shape), np.zeros(shape), np.zeros(shape)
    low, high = np.full(shape, np.nan), np.full(shape, np.nan)
    left_out = 0
    with np.errstate(all="ignore"):
        for piece in pieces:
            values = piece.astype(np.float64)
            bad = ~np.isfinite(values)
            left_out += int(np.count_nonzero(bad))
            added = len(values) - bad.sum(axis=0)
            values[bad] = np.nan
            low, high = np.fmin(low, np.fmin.reduce(values)), np.fmax(high, np.fmax.reduce(values))
            values[bad] = 0
            piece_mean = values.sum(axis=0) / np.maximum(added, 1)
            values -= piece_mean
            values[bad] = 0
            gap, share = piece_mean - mean, added / np.maximum(count + added, 1)
            squares = squares + np.square(values, out=values).sum(axis=0) + gap * gap * count * share
            mean, count = mean + gap * share, count + added
        varies = low < high
        std = np.where(varies, np.sqrt(squares / count), high - low)
        return Summary(np.where(varies, mean, low), std, low, high, left_out)


def column_pieces(table: EpisodeTable, name: str) -> Iterator[Array]:
    """Read all steps of a column, a piece at a time. Final rows are not steps, and are left out."""
    size = max(1, rows_per_piece([table.header.columns[name]]) // 4)  # they are widened to float64
    for episodes, steps in step_ranges(table.spans[:, LENGTH], size):
        yield table.read(name, episodes, steps)


def summarise_column(table: EpisodeTable, name: str) -> Summary:
    column = table.header.columns[name]
    if column.is_image and name != "actions":
        return _summarise_images(column_pieces(table, name), column)
    return summarise(column_pieces(table, name), column.shape)


def _summarise_images(pieces: Iterable[Array], column: Column) -> Summary:
    axis = 3 if column.channels_last else 1
    channels = 1 if len(column.shape) == 2 else column.shape[axis - 1]
    counts = np.zeros((channels, 256))
    for piece in pieces:
        planes = piece[None] if len(column.shape) == 2 else np.moveaxis(piece, axis, 0)
        counts += [np.bincount(plane.ravel(), minlength=256) for plane in planes]
    levels, shares, seen = np.arange(256.0), counts / counts.sum(axis=1, keepdims=True), counts > 0
    mean = (shares * levels).sum(axis=1)
    std = np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(axis=1))
    return Summary(mean, std, levels[seen.argmax(axis=1)], levels[255 - seen[:, ::-1].argmax(axis=1)])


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


def compute_statistics(table: EpisodeTable, action_size: int) -> dict[str, Any]:
    header, warnings = table.header, Warnings()

    def described(name: str, summary: Summary) -> dict[str, Any]:
        if summary.left_out:
            message = f"values that are not finite were left out, first in {name}"
            warnings.add("non_finite", message, count=summary.left_out)
        return summary.as_dict()

    def scalar(name: str, pieces: Callable[[], Iterable[Array]]) -> dict[str, Any]:
        summary = summarise(pieces(), ())
        if name == "return":
            summary.left_out = 0  # counted with the rewards that caused them
        return described(name, summary) | {"histogram": _histograms(pieces(), summary)[0]}

    returns, actions = table.returns(), summarise_column(table, "actions")
    if header.discrete_action:
        action_histogram = _discrete_histogram(table, action_size)
    else:
        action_histogram = _histograms(column_pieces(table, "actions"), actions)
    names = filter(is_observation, header.columns)
    observations = {name: described(name, summarise_column(table, name)) for name in names}
    return {
        "return": scalar("return", lambda: [returns]),
        "length": scalar("length", lambda: [table.spans[:, LENGTH]]),
        "reward": scalar("rewards", partial(column_pieces, table, "rewards")),
        "action": described("actions", actions) | {"histogram": action_histogram},
        "observation": nest(observations, header.tuples)["observations"],
        "warnings": warnings.as_list(),
    }
