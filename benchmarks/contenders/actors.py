"""The actors of workload W, which are the same for every contender but for the call that adds a step."""

import itertools
import multiprocessing
from collections.abc import Callable, Iterator
from multiprocessing.synchronize import Event
from typing import Any, NamedTuple

import numpy as np
from benchmarks.contenders import Batch
from benchmarks.workloads import EPISODE_LENGTH, Workload, vector_columns

# An observation, an action, a reward, the next observation, and whether it terminated or was truncated.
Step = tuple[np.ndarray, np.ndarray, float, np.ndarray, bool, bool]


class Filling(NamedTuple):
    """A buffer that actors are writing to."""

    actors: "Actors"
    batches: Iterator[Batch]
    count_stored: Callable[[], int]  # asks the server, so that steps which are on their way do not count


def single_steps() -> Iterator[Step]:
    """Steps without end, of the types that an environment returns. Making them is not timed."""
    columns = vector_columns(2 * EPISODE_LENGTH)
    names = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")
    values = (columns[name] if columns[name].ndim > 1 else columns[name].tolist() for name in names)
    return itertools.cycle(list(zip(*values, strict=True)))


class Actors:
    """A process for each actor, which runs `act(number, steps, *arguments)` until this is closed."""

    def __init__(self, workload: Workload, act: Callable[..., None], *arguments: Any) -> None:
        context = multiprocessing.get_context("spawn")  # gRPC does not survive a fork
        self._started = [context.Event() for _ in range(workload.actors)]
        self._processes = [
            context.Process(target=_run, args=(act, number, started, *arguments), daemon=True)
            for number, started in enumerate(self._started)
        ]
        for process in self._processes:
            process.start()

    def check(self) -> None:
        """Waits until every actor is adding steps, and raises if one has ended."""
        while all(process.is_alive() for process in self._processes):
            if all(started.wait(0.1) for started in self._started):
                return
        raise RuntimeError("an actor has ended")

    def close(self) -> None:
        for process in self._processes:
            process.kill()
            process.join()


def _run(act: Callable[..., None], number: int, started: Event, *arguments: Any) -> None:
    steps = single_steps()

    def first_episode() -> Iterator[Step]:
        yield from itertools.islice(steps, EPISODE_LENGTH)
        started.set()

    act(number, itertools.chain(first_episode(), steps), *arguments)
