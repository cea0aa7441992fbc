"""Summaries of columns, which are read a piece at a time.

Values that are not finite are left out.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from replayserve._arrays.columns import channels_last

from ..model import Array, locate_steps, rows_per_piece, step_ranges
from ..moments import Summary, summarise
from ..stopping import check_wanted
from .quantiles import Pieces, finite_quantiles, quantiles_by_rank
from .spans import LENGTH
from .table import EpisodeTable

MOST_DECODED_FRAMES = 1000
_TEXT_STEPS_AT_ONCE = 1 << 18


def with_quantiles(summary: Summary, pieces: Pieces, dtype: np.dtype[Any]) -> Summary:
    """Add the quantiles to the summary of `pieces`, which takes at least one more pass over them."""
    counts, bounds = np.ravel(summary.counts), np.reshape([summary.min, summary.max], (2, -1))
    rows = (int(counts.sum()) + summary.left_out) // len(counts)
    found = finite_quantiles(pieces, dtype, rows, counts, bounds)
    return replace(summary, quantiles=found.reshape(2, *np.shape(summary.counts)))


def skipped_steps(table: EpisodeTable, name: str) -> int:
    """Count the steps that `column_pieces` leaves out, because decoding them all would take too long."""
    total = int(table.spans[:, LENGTH].sum())
    return max(0, total - MOST_DECODED_FRAMES) if name in table.encoded else 0


def column_pieces(table: EpisodeTable, name: str) -> Iterator[Array]:
    """Read the steps of a column, a piece at a time. Final rows are not steps, and are left out."""
    size = max(1, rows_per_piece([table.header.columns[name]]) // 4)  # they are widened to float64
    walk = _spaced_steps if skipped_steps(table, name) else step_ranges
    for episodes, steps in walk(table.spans[:, LENGTH], size):
        yield table.read(name, episodes, steps)


def _spaced_steps(lengths: Array, size: int) -> Iterator[tuple[Array, Array]]:
    """Like `step_ranges`, but walk only `MOST_DECODED_FRAMES` evenly spaced steps."""
    stops = np.cumsum(lengths)
    positions = (2 * np.arange(MOST_DECODED_FRAMES) + 1) * stops[-1] // (2 * MOST_DECODED_FRAMES)
    episodes, steps = locate_steps(lengths, stops, positions)
    for start in range(0, MOST_DECODED_FRAMES, size):
        check_wanted()
        yield episodes[start : start + size], steps[start : start + size]


def text_numbers(table: EpisodeTable, name: str) -> Iterator[tuple[Array, Array]]:
    """Walk a text column a piece at a time, as each step's episode and the number of its string."""
    for episodes, steps in step_ranges(table.spans[:, LENGTH], _TEXT_STEPS_AT_ONCE):
        yield episodes, table.host[name][table.rows(episodes, steps)]


def count_texts(table: EpisodeTable, name: str, most: int) -> tuple[dict[str, int], int]:
    """Return the `most` commonest strings with their numbers of steps, and how many distinct ones occur."""
    texts = table.texts[name]
    counts = np.zeros(len(texts), np.int64)
    for _, numbers in text_numbers(table, name):
        found = np.bincount(numbers)
        counts[: len(found)] += found
    distinct = int(np.count_nonzero(counts))
    commonest = np.argsort(-counts, kind="stable")[: min(most, distinct)]
    return {texts[number]: int(counts[number]) for number in commonest.tolist()}, distinct


def summarise_elements(table: EpisodeTable, name: str) -> Summary:
    """Summarise each element of a row by itself, even in a picture."""
    return summarise(column_pieces(table, name), table.header.columns[name].shape)


def summarise_column(table: EpisodeTable, name: str, *, quantiles: bool) -> Summary:
    """Summarise a picture by channel, and any other numeric column by element."""
    column, by_channel = table.header.columns[name], channel_shape(table, name)

    def pieces() -> Iterable[Array]:
        read = column_pieces(table, name)
        return map(_pixels, read) if by_channel else read

    shape = (max(by_channel),) if by_channel else column.shape
    if by_channel and column.is_image:
        return _summarise_levels(pieces(), *shape)
    summary = summarise(pieces(), shape)
    return with_quantiles(summary, pieces, column.dtype) if quantiles else summary


def channel_shape(table: EpisodeTable, name: str) -> tuple[int, ...] | None:
    """Return the shape in which a number for each channel broadcasts over a row, if the rows are pictures."""
    column = table.header.columns[name]
    if not column.is_picture or name == "actions":
        return None
    if len(column.shape) == 2:
        return (1,)
    return column.shape[2:] if channels_last(column.shape) else (column.shape[0], 1, 1)


def _pixels(pictures: Array) -> Array:
    """Return [pixels, channels], with each channel in one run of memory, where NumPy reduces it quickly."""
    if pictures.ndim == 3:
        return pictures.reshape(-1, 1)
    planes = np.moveaxis(pictures, 3 if channels_last(pictures.shape[1:]) else 1, 0)
    return np.ascontiguousarray(planes).reshape(len(planes), -1).T


def _summarise_levels(pieces: Iterable[Array], channels: int) -> Summary:
    """Summarise uint8 pixels in one pass, by counting how many have each level."""
    counts = np.zeros((channels, 256), np.int64)
    for piece in pieces:
        counts += [np.bincount(plane, minlength=256) for plane in piece.T]
    totals, stops = counts.sum(axis=1), counts.cumsum(axis=1)
    levels, shares, seen = np.arange(256.0), counts / totals[:, None], counts > 0
    mean = (shares * levels).sum(axis=1)
    std = np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(axis=1))
    low, high = levels[seen.argmax(axis=1)], levels[255 - seen[:, ::-1].argmax(axis=1)]
    quantiles = quantiles_by_rank(totals, lambda ranks: (stops <= ranks[..., None]).sum(axis=2))
    return Summary(mean, std, low, high, totals, quantiles=quantiles)
