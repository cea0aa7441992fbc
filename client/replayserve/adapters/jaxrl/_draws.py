"""The random state behind one of these datasets."""

from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from ..._sampler import Sampler
from .._iterators import IteratorCache, frozen, global_seed, nth_seed

# These number the seeds that are derived from the one given. Iterators take those from 0 up.
_CHOSEN, _CROPS, _VARIANTS = 2**30, 2**31, 2**32
_ITERATOR_OPTIONS = ("order", "rank", "world_size", "prefetch")


class Draws:
    """Batches of several *variants*, each a set of options that a trainer can switch to at any time."""

    def __init__(self, source: Sampler, seed: int | None, options: Mapping[str, Any]):
        self.source: Any = frozen(source)
        self.seed, self.options = seed, options
        self._variants: dict[Hashable, IteratorCache] = {}
        self._takes = 0

    def iterators(self, variant: Hashable, options: Callable[[], Mapping[str, Any]]) -> IteratorCache:
        """The iterators of `variant`. Only its first use asks for its `options`."""
        if variant not in self._variants:
            seed = self._derived(_VARIANTS * len(self._variants))
            self._variants[variant] = IteratorCache(self.source, seed, **{**self.options, **options()})
        return self._variants[variant]

    def take(self, indices: Any, options: Mapping[str, Any]) -> Any:
        """These transitions. Each call draws its goals anew."""
        given = {key: value for key, value in self.options.items() if key not in _ITERATOR_OPTIONS}
        if "goals" in (given := given | dict(options)):
            given |= {"seed": self._derived(_CHOSEN), "step": self._takes}
            self._takes += 1
        return self.source.take(indices, **given)

    @cached_property
    def random(self) -> np.random.Generator:
        """For what is drawn in the trainer."""
        return np.random.default_rng(self._derived(_CROPS))

    def close(self) -> None:
        for iterators in self._variants.values():
            iterators.close()

    def _derived(self, number: int) -> int:
        if self.seed is None:  # as late as possible, since trainers may seed NumPy after they load their data
            self.seed = global_seed()
        return nth_seed(self.seed, number)
