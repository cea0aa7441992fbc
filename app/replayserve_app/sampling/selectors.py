"""Selectors, which choose the items of a batch, and what they need to know of a dataset or a buffer.

To add one, write its function and name it in `ORDERS`, in the SDK's `options.Order` and, if buffers are to
offer it, in `BufferDraw.order`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import xxhash

from ..model import Array
from . import order_kernels
from .options import Draw, ReturnRule
from .table import EpisodeTable, ReturnsToGo

RESOLUTION = 2**53  # how many values a random fraction can take


class NothingToDraw(Exception):
    """A replay buffer has no item that the request allows. It may have one after its next add."""


@dataclass(slots=True)
class Picks:
    """The chosen items. All but `weights` are int64, and all have one length."""

    items: Array  # what the reply calls `indices`
    episodes: Array  # rows of the span table
    steps: Array  # a transition's step, or a window's number, within its episode
    weights: Array | None = None


@dataclass(slots=True)
class RandomNumbers:
    """Arrays of `count` numbers that depend only on the seed and on the request's step and rank."""

    request: Draw
    seed: int
    count: int
    purpose: int = 0  # different purposes give unrelated numbers; it goes into the seed's unused high bits

    def named(self, name: str) -> "RandomNumbers":
        """Return numbers that are unrelated to these, and to those of any other name."""
        return replace(self, seed=xxhash.xxh64_intdigest(name.encode(), self.seed) >> 10)

    def below(self, total: int) -> Array:
        """Draw integers below `total` uniformly, with replacement."""
        return self._fill(order_kernels.draw_uniform, total)

    def fractions(self) -> Array:
        """Draw floats uniformly from [0, 1)."""
        return self.below(RESOLUTION) / RESOLUTION

    def in_epochs(self, total: int, *, shuffled: bool) -> Array:
        """Return the request's part of an endless series of passes over all numbers below `total`."""
        return self._fill(order_kernels.draw_in_epochs, total, shuffled)

    def _fill(self, kernel: Callable[..., None], *arguments: object) -> Array:
        request, numbers = self.request, np.empty(self.count, np.int64)
        first_batch = request.step * request.world_size + request.rank
        batch_size = self.count // request.n_batches if self.count == request.count else self.count
        kernel(
            self.seed + (self.purpose << 54), first_batch, request.world_size, batch_size, *arguments, numbers
        )
        return numbers


class Masses(Protocol):
    def descend(self, fractions: Array) -> tuple[Array, Array]:
        """Find the candidate at each fraction of the total mass, and how far into its own mass that lies."""


class Population(Protocol):
    """All that one request could draw: the items of a view, or the steps of a replay buffer.

    A selector proposes *candidates*, which are item numbers in a view and rows in a buffer.
    """

    table: EpisodeTable
    total: int  # the number of candidates
    masses: Masses | None  # in a prioritized buffer, each candidate's priority to the power of alpha

    def nth(self, numbers: Array) -> Array:
        """Return the candidates at these positions, which are from 0 to `total - 1`.

        A view's positions follow the order of its episodes and steps. A buffer's follow its rows, which wrap
        around, so they say nothing about a step's age.
        """

    def find(self, indices: Array) -> Array:
        """Return the candidates that a client knows by these `indices`, or raise `InvalidRequest`."""

    def pick(self, selector: "Selector", numbers: RandomNumbers) -> Picks:
        """Let `selector` propose candidates, and return their items. May raise `NothingToDraw`."""

    def locate(self, candidates: Array) -> tuple[Array, Array]:
        """Return the episodes and the steps of candidates for transitions."""

    def run_on(self, picks: Picks, length: int) -> tuple[Array, Array]:
        """Return the episodes and the steps of windows that cross episodes, each as int64[items, length].

        The step after an episode's last transition is the observation that it arrives at.
        """

    def returns_to_go(self, rule: ReturnRule) -> ReturnsToGo: ...

    def estimate(self, rows: int, *, has_returns: bool) -> tuple[int, float]:
        """Return `Cost.rows` and `Cost.work`, given the `rows` that planning the fields alone visits."""


# A selector returns `numbers.count` candidates as int64, and takes all of its randomness from `numbers`.
Selector = Callable[[Population, RandomNumbers], Array]


def uniform(population: Population, numbers: RandomNumbers) -> Array:
    return population.nth(numbers.below(population.total))


def shuffled(population: Population, numbers: RandomNumbers) -> Array:
    return population.nth(numbers.in_epochs(population.total, shuffled=True))


def sequential(population: Population, numbers: RandomNumbers) -> Array:
    return population.nth(numbers.in_epochs(population.total, shuffled=False))


def prioritized(population: Population, numbers: RandomNumbers) -> Array:
    assert population.masses
    return population.masses.descend(numbers.fractions())[0]


def given(population: Population, numbers: RandomNumbers) -> Array:
    return population.find(np.array(numbers.request.indices, np.int64))


ORDERS: dict[str, Selector] = {"uniform": uniform, "shuffled": shuffled, "sequential": sequential}


def selector_for(population: Population, request: Draw) -> Selector:
    if request.indices:
        return given
    if population.masses and request.order == "uniform":  # priorities replace the default order only
        return prioritized
    return ORDERS[request.order]
