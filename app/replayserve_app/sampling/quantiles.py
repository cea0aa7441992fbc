"""Exact quantiles of values that are read a piece at a time, in memory that does not grow with their number.

Values that fit are sorted. Of the others, the few that the quantiles lie between are found digit by digit,
with a pass and a histogram for each digit.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numba import int32, int64, uint64

from replayserve._gather.jit import kernel, reads, writes

from ..model import Array

Pieces = Callable[[], Iterable[Array]]  # each call reads the same values again, as [rows, ...]

LEVELS = np.array([0.01, 0.99])
_SORTED_BYTES = 32 << 20
_MOST_BINS = 1 << 21  # in all histograms together, unless there are too many dimensions for the least digit
_DIGIT_BITS = 4, 16


def quantiles_by_rank(counts: Array, at_ranks: Callable[[Array], Array]) -> Array:
    """Return float64[LEVELS, dimensions], interpolated as `np.quantile` does.

    `counts` has each dimension's number of values. `at_ranks` takes int64[n, dimensions] of places in their
    sorted order, and returns the values there.
    """
    last = np.maximum(counts - 1, 0)
    places = LEVELS[:, None] * last
    below = places.astype(np.int64)
    ranks = np.concatenate([below, np.minimum(below + 1, last)])
    low, high = np.split(at_ranks(ranks).astype(np.float64), 2)
    with np.errstate(all="ignore"):
        share, gap = places - below, high - low
        return np.where(
            counts > 0, np.where(share < 0.5, low + gap * share, high - gap * (1 - share)), np.nan
        )


def finite_quantiles(pieces: Pieces, dtype: np.dtype[Any], rows: int, counts: Array, bounds: Array) -> Array:
    """Like `quantiles_by_rank`, for the finite values among `rows` rows of this dtype.

    `bounds` is float64[2, dimensions], and has their minimum and maximum.
    """
    floats = np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)

    def matrices() -> Iterable[Array]:
        return (np.ascontiguousarray(piece, floats).reshape(len(piece), -1) for piece in pieces())

    if rows * len(counts) * floats.itemsize <= _SORTED_BYTES:
        values = _sorted(matrices(), np.empty((len(counts), rows), floats))
        return quantiles_by_rank(counts, lambda ranks: np.take_along_axis(values.T, ranks, axis=0))
    return quantiles_by_rank(
        counts, lambda ranks: _select(matrices, ranks, np.nan_to_num(bounds).astype(floats))
    )


def _sorted(matrices: Iterable[Array], out: Array) -> Array:
    """Fill `out`, which is [dimensions, rows], with each dimension's finite values in order and then NaNs."""
    start = 0
    for matrix in matrices:
        out[:, start : start + len(matrix)] = np.where(np.isfinite(matrix), matrix, np.nan).T
        start += len(matrix)
    out.sort()
    return out


def _select(matrices: Pieces, ranks: Array, bounds: Array) -> Array:
    """Return the values at `ranks`. `bounds` has the matrices' dtype.

    A float's *key* is the integer that its sign and its other bits make, so keys are ordered as the floats
    are. Each rank is known to lie among the `2**bits` keys from its `start`, and each pass narrows that.
    """
    integers = np.dtype(f"i{bounds.itemsize}")
    sign = np.iinfo(integers).min
    lowest, highest = np.abs(bounds).view(integers).astype(np.int64) * np.where(bounds < 0, -1, 1)
    starts, ranks = np.repeat(lowest[:, None], len(ranks), axis=1), ranks.T.copy()  # [dimensions, n]
    bits = int((highest - lowest).view(np.uint64).max()).bit_length()
    most_bits = int(np.clip((_MOST_BINS // ranks.size).bit_length() - 1, *_DIGIT_BITS))
    for passes_left in range(-(-bits // most_bits), 0, -1):
        digit_bits = -(-bits // passes_left)
        bits -= digit_bits
        counts = np.zeros((*ranks.shape, 1 << digit_bits), np.int64)
        for matrix in matrices():
            _count_digits(matrix.view(integers), ~sign, starts, bits, counts)
        is_before = counts.cumsum(axis=2) <= ranks[..., None]
        ranks -= counts.sum(axis=2, where=is_before)
        starts += is_before.sum(axis=2) << bits
    return np.where(starts < 0, -starts | sign, starts).astype(integers).view(bounds.dtype).T


@kernel(*[(reads(bits, 2), int64, reads(int64, 2), int64, writes(int64, 3)) for bits in (int32, int64)])
def _count_digits(patterns: Array, magnitude_mask: int, starts: Array, shift: int, counts: Array) -> None:
    """Count each key in the histograms that cover it. Keys that are not finite come last, if at all."""
    bins = uint64(counts.shape[2])
    for row in range(len(patterns)):
        for dimension in range(patterns.shape[1]):
            pattern = int64(patterns[row, dimension])
            key = pattern if pattern >= 0 else -(pattern & magnitude_mask)
            for rank in range(starts.shape[1]):
                start = starts[dimension, rank]
                digit = (uint64(key) - uint64(start)) >> uint64(shift)
                if key >= start and digit < bins:
                    counts[dimension, rank, digit] += 1
