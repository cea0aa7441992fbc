"""Numbering the transitions or windows of a set of episodes, and choosing among them."""

from dataclasses import dataclass

import numpy as np

from replayserve.errors import InvalidRequest

from ..model import Array
from . import order_kernels
from .options import DatasetDraw


@dataclass(slots=True)
class Picks:
    """The chosen items. All are int64 of one length, but `weights`."""

    items: Array  # what the reply calls `indices`
    episodes: Array  # rows of the span table
    steps: Array  # a transition's step, or a window's number, within its episode
    weights: Array | None = None


class Numbering:
    """Items counted through episodes in order, in tables that stay in the CPU's cache.

    `guide[item >> shift]` is the episode of the first item of that bucket. There are a few buckets
    per episode, so finding an item costs the same in a dataset of any size.
    """

    def __init__(self, counts: Array, kept: Array | None = None):
        """`kept` restricts the numbering to those items, numbered anew."""
        self.starts = np.concatenate([[0], np.cumsum(counts)])
        every = int(self.starts[-1])
        self.total = every if kept is None else len(kept)
        self.kept = kept
        self._shift = max(0, (every // len(counts)).bit_length() - 1)
        firsts = np.arange((every >> self._shift) + 2) << self._shift
        self._guide = np.searchsorted(self.starts, np.minimum(firsts, every - 1), side="right") - 1
        self.nbytes = self.starts.nbytes + self._guide.nbytes + (0 if kept is None else kept.nbytes)

    def pick(self, items: Array) -> Picks:
        episodes, steps = np.empty_like(items), np.empty_like(items)
        numbers = items if self.kept is None else self.kept[items]
        order_kernels.locate(self.starts, self._guide, self._shift, numbers, episodes, steps)
        return Picks(items, episodes, steps)


def draw(options: DatasetDraw, seed: int, total: int) -> Array:
    """The item numbers that `options` ask for, out of `total`."""
    if options.indices is not None:
        items = np.array(options.indices, np.int64)
        if items.max() >= total:
            raise InvalidRequest(
                f"indices has {items.max()}, but there are {total:,} items; use 0 to {total - 1}"
            )
        return items
    items = np.empty(options.count, np.int64)
    first = options.step * options.world_size + options.rank
    if options.order == "uniform":
        order_kernels.draw_uniform(seed, first, options.world_size, options.batch_size, total, items)
    else:
        shuffled = options.order == "shuffled"
        order_kernels.draw_in_epochs(
            seed, first, options.world_size, options.batch_size, total, shuffled, items
        )
    return items


def shuffled_prefix(seed: int, total: int, count: int) -> Array:
    """The first `count` numbers of a permutation of `total`, which is the same in every release."""
    items = np.empty(count, np.int64)
    # Negative, so that a split is unrelated to the shuffled stream that has the same seed.
    order_kernels.draw_in_epochs(~seed, 0, 1, count, total, True, items)
    return items
