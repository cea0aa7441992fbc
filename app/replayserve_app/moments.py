"""The mean, spread and range of values that are read a piece at a time, accumulated in float64.

Values that are not finite are left out.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .model import Array


@dataclass
class Summary:
    """Statistics for each dimension. They are NaN where a dimension has no finite value."""

    mean: Array
    std: Array
    min: Array
    max: Array
    counts: Array  # of the finite values
    left_out: int = 0
    quantiles: Array | None = None  # [2, ...] at 1% and 99%, if they were asked for

    def as_dict(self) -> dict[str, Any]:
        assert self.quantiles is not None
        moments = {name: getattr(self, name).tolist() for name in ("mean", "std", "min", "max")}
        return moments | dict(zip(("q01", "q99"), self.quantiles.tolist(), strict=True))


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
        return Summary(np.where(varies, mean, low), std, low, high, count.astype(np.int64), left_out)
