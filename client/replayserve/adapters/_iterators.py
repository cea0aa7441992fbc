"""Prefetching iterators behind the `sample(batch_size)` call that trainers make."""

import copy
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from .._iterators.iterator import BatchIterator
from .._sampler import Sampler
from ..dataset import Dataset
from ._buffers import client_of

Source = TypeVar("Source", bound=Sampler)

_MOST_OPEN = 4  # each has threads, and holds the batches that it fetched ahead


def frozen(source: Source) -> Source:
    """A handle that goes on showing the same data if the caller appends through `source` or clips it."""
    return copy.copy(source) if isinstance(source, Dataset) else source


def shown(dataset: Any, options: Mapping[str, Any]) -> Dataset:
    """What a dataset's batches with these `options` are drawn from."""
    if (fingerprint := options.get("fingerprint")) not in (None, dataset.fingerprint):
        earlier = client_of(dataset).dataset(dataset.name, fingerprint=fingerprint)
        dataset = earlier.view(**dataset.recipe)
    return dataset.view(**options["view"]) if options.get("view") else frozen(dataset)


def global_seed() -> int:
    """Draw a seed from NumPy's global generator, which trainers seed to make their sampling repeatable."""
    return int(np.random.randint(2**53, dtype=np.int64))


def nth_seed(seed: int, number: int) -> int:
    """Derive seed `number` from `seed`. They are hashed, as a sum would let adjacent seeds share series."""
    if number == 0:
        return seed
    return int(np.random.SeedSequence([seed, number]).generate_state(1, np.uint64)[0]) >> 11


class IteratorCache:
    """One iterator per batch shape, opened when that shape is first asked for."""

    def __init__(self, source: Sampler, seed: int | None, **options: Any):
        self._source, self._seed, self._options = frozen(source), seed, options
        self._open: dict[tuple[int, int | None], BatchIterator[Any]] = {}
        self._opened = 0

    @property
    def source(self) -> Sampler:
        return self._source

    @property
    def options(self) -> Mapping[str, Any]:
        return self._options

    def next(self, batch_size: int, length: int | None = None, **options: Any) -> Any:
        """Return the next transitions or, with `length`, windows. A shape must keep its `options`."""
        iterator = self._open.pop((batch_size, length), None)
        if iterator is None:
            if self._seed is None:
                self._seed = global_seed()
            options |= {**self._options, "seed": nth_seed(self._seed, self._opened)}
            iterator = open_iterator(self._source, batch_size, length, **options)
            self._opened += 1
            if len(self._open) == _MOST_OPEN:
                self._open.pop(next(iter(self._open))).close()
        self._open[batch_size, length] = iterator  # last, so that the first is the least recently used
        return next(iterator)

    def state_dict(self) -> dict[str, Any]:
        """Where each iterator is, as JSON values. It suits only a cache whose `next` gets no options."""
        iterators = [[*shape, iterator.state_dict()] for shape, iterator in self._open.items()]
        return {"seed": self._seed, "opened": self._opened, "iterators": iterators}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore every iterator or none. It raises what `BatchIterator.load_state_dict` does."""
        restored = {}
        for batch_size, length, position in state["iterators"]:
            iterator = open_iterator(self._source, batch_size, length, seed=0, **self._options)
            iterator.load_state_dict(position)
            restored[batch_size, length] = iterator
        self.close()
        self._open, self._seed, self._opened = restored, state["seed"], state["opened"]

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()


def open_iterator(source: Sampler, batch_size: int, length: int | None, **options: Any) -> BatchIterator[Any]:
    if length is None and options.get("offsets") is None:
        return source.batches(batch_size, **options)
    return source.window_batches(batch_size, length, **options)
