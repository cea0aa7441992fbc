"""One module per way of getting batches.

Each has a generator, `batches(workload, **options)`, that sets itself up, yields without end and cleans up
when closed. A batch is a tuple of ready, contiguous arrays in the order of `workloads.FIELDS`.

Those for workload W have a context manager instead, `filling(workload, **options)`, which gives an
`actors.Filling`.
"""

import itertools
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np
from benchmarks.workloads import EPISODE_LENGTH

Batch = tuple[Any, ...]
Batches = Generator[Batch, None, None]


def new_priorities(batch_size: int) -> Iterator[np.ndarray]:
    """Stand-ins for TD errors, drawn ahead so that making them is not timed."""
    return itertools.cycle(np.random.default_rng(0).uniform(0.1, 2.0, (64, batch_size)).astype(np.float32))


def run_starts(n_steps: int, length: int) -> np.ndarray:
    """The rows from which `length` consecutive rows stay within one episode."""
    return np.flatnonzero(np.arange(n_steps) % EPISODE_LENGTH <= EPISODE_LENGTH - length)
