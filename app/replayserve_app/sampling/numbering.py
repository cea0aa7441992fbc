"""Numbering the transitions or the windows of a view, so that a selector can choose among them."""

from collections.abc import Callable

import numpy as np

from replayserve.errors import InvalidRequest

from ..model import Array
from . import order_kernels
from .options import ReturnRule
from .selectors import Masses, Picks, RandomNumbers, Selector
from .table import EpisodeTable, ReturnsToGo


class Numbering:
    """Numbers items consecutively through the episodes, using tables small enough for the CPU's cache.

    `guide[item >> shift]` is the episode of the first item in that item's bucket. There are a few buckets per
    episode, so finding an item costs the same in a dataset of any size.
    """

    def __init__(self, counts: Array, kept: Array | None = None):
        """`counts` has each episode's number of items. `kept` selects some items, and renumbers them."""
        self.starts = np.concatenate([[0], np.cumsum(counts)])
        every = int(self.starts[-1])
        self.total = every if kept is None else len(kept)
        self.kept = kept
        self._shift = max(0, (every // len(counts)).bit_length() - 1)
        firsts = np.arange((every >> self._shift) + 2) << self._shift
        self._guide = np.searchsorted(self.starts, np.minimum(firsts, every - 1), side="right") - 1
        self.nbytes = self.starts.nbytes + self._guide.nbytes + (0 if kept is None else kept.nbytes)

    def pick(self, items: Array) -> Picks:
        return Picks(items, *self.locate(items if self.kept is None else self.kept[items]))

    def locate(self, numbers: Array) -> tuple[Array, Array]:
        """Return the episode of each number among all that were counted, and its place there."""
        episodes, steps = np.empty_like(numbers), np.empty_like(numbers)
        order_kernels.locate(self.starts, self._guide, self._shift, numbers, episodes, steps)
        return episodes, steps


class WindowNumbering(Numbering):
    """Numbers every `stride`-th window of each episode."""

    def __init__(self, windows: Array, stride: int):
        super().__init__(-(-windows // stride))
        self._stride = stride

    def pick(self, items: Array) -> Picks:
        picks = super().pick(items)
        picks.steps *= self._stride
        return picks


class CrossingNumbering(Numbering):
    """Counts the rows of all episodes as one run, in which window j starts at row j * stride."""

    def __init__(self, rows: Array, length: int, stride: int):
        super().__init__(rows)
        self.total, self._stride = (self.total - length) // stride + 1, stride

    def pick(self, items: Array) -> Picks:
        return Picks(items, *self.locate(items * self._stride))


class ViewPopulation:
    """A `selectors.Population` in which every candidate is an item."""

    masses: Masses | None = None

    def __init__(
        self,
        table: EpisodeTable,
        numbering: Numbering,
        count: int,
        returns: Callable[[ReturnRule], ReturnsToGo],
    ):
        """`count` is the number of items that the request asks for."""
        self.table, self.total = table, numbering.total
        self._numbering, self._count, self._returns = numbering, count, returns

    def nth(self, numbers: Array) -> Array:
        return numbers

    def find(self, indices: Array) -> Array:
        if indices.max() >= self.total:
            raise InvalidRequest(
                f"indices has {indices.max()}, but there are {self.total:,} items; use 0 to {self.total - 1}"
            )
        return indices

    def pick(self, selector: Selector, numbers: RandomNumbers) -> Picks:
        return self._numbering.pick(selector(self, numbers))

    def locate(self, candidates: Array) -> tuple[Array, Array]:
        picks = self._numbering.pick(candidates)
        return picks.episodes, picks.steps

    def run_on(self, picks: Picks, length: int) -> tuple[Array, Array]:
        firsts = self._numbering.starts[picks.episodes] + picks.steps
        episodes, steps = self._numbering.locate((firsts[:, None] + np.arange(length)).ravel())
        return episodes.reshape(-1, length), steps.reshape(-1, length)

    def returns_to_go(self, rule: ReturnRule) -> ReturnsToGo:
        return self._returns(rule)

    def estimate(self, rows: int, *, has_returns: bool) -> tuple[int, float]:
        # An episode's returns are summed when it is first drawn. Each step costs about a hundredth of a row.
        return rows, rows + has_returns * self._count * self.table.longest // 100


def shuffled_prefix(seed: int, total: int, count: int) -> Array:
    """Return the first `count` numbers of a permutation of `range(total)`. No release may change it."""
    items = np.empty(count, np.int64)
    # The seed is inverted, so that a split is unrelated to the shuffled series that has the same seed.
    order_kernels.draw_in_epochs(~seed, 0, 1, count, total, True, items)
    return items
