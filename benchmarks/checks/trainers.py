"""What trainers feel: waiting for batches, and sharing a server."""

import multiprocessing
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.checks.measuring import Figure, interleaved, serving, write_i, write_v
from benchmarks.workloads import FIELDS

from replayserve import Dataset

STEP_SECONDS = 0.002
COUNTED_SECONDS = 4


def _compute() -> None:
    """A step that never gives up the GIL, which is the worst case for prefetching threads."""
    end = time.perf_counter() + STEP_SECONDS
    while time.perf_counter() < end:
        pass


def _percent_waiting(dataset: Dataset, options: dict[str, int], step: Callable[[], None]) -> float:
    """From the first batch on."""
    waited, start = 0.0, time.perf_counter()
    with dataset.batches(**options) as batches:
        for _ in range(1500):
            asked = time.perf_counter()
            next(batches)
            waited += time.perf_counter() - asked
            step()
        return 100 * waited / (time.perf_counter() - start)


def _train(dataset: Dataset, start: float) -> float:
    """All trainers count over the same seconds, so that a late one cannot have the server to itself."""
    counted = 0
    with dataset.batches(256, fields=FIELDS) as batches:
        for _ in batches:
            if (elapsed := time.monotonic() - start) > COUNTED_SECONDS:
                break
            counted += elapsed > 0
    return counted / COUNTED_SECONDS


def _rates(dataset: Dataset, trainers: int) -> list[float]:
    with multiprocessing.get_context("fork").Pool(trainers) as pool:
        return pool.starmap(_train, [(dataset, time.monotonic() + 2)] * trainers, chunksize=1)


def measure(folder: Path) -> Iterator[Figure]:
    with serving(folder, write_v(folder), write_i(folder)) as server, server.client() as client:
        steps = {"waits for a GPU": lambda: time.sleep(STEP_SECONDS), "holds the GIL": _compute}
        for name, options, most in (
            ("i", {"batch_size": 32, "n_frames": 4}, 5),
            ("v", {"batch_size": 256}, 2),
        ):
            dataset = client.dataset(name)
            waits = interleaved(
                {kind: partial(_percent_waiting, dataset, options, step) for kind, step in steps.items()}, 5
            )
            for kind, percent in waits.items():
                measure = f"Time spent waiting for {name.upper()}, with a 2 ms step that {kind}"
                yield Figure(measure, percent, at_most=most, unit="%")

        slowest = []

        def crowd() -> float:
            rates = _rates(dataset, 32)
            slowest.append(32 * min(rates) / sum(rates))
            return sum(rates)

        rates = interleaved({"one": lambda: _rates(dataset, 1)[0], "crowd": crowd}, 3)
    detail = f"{rates['crowd']:,.0f} against {rates['one']:,.0f} batches/s"
    yield Figure(
        "32 trainers together, as a share of one trainer's rate",
        rates["crowd"] / rates["one"],
        detail,
        at_least=0.7,
    )
    yield Figure("The slowest of them, as a share of their mean", min(slowest), at_least=0.5)
