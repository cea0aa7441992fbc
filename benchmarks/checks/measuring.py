"""Rates in interleaved rounds, peak memory, and figures beside their targets."""

import statistics
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from benchmarks.worker import batches_per_second
from benchmarks.workloads import image_columns, vector_columns, write_d4rl
from tests.harness import Server


@dataclass
class Figure:
    measure: str
    value: float
    detail: str = ""
    at_least: float | None = None
    at_most: float | None = None
    unit: str = ""

    def row(self) -> str:
        value = f"{self.value:,.0f}" if self.value >= 100 else f"{self.value:.3g}"
        detail = f" ({self.detail})" if self.detail else ""
        return f"| {self.measure} | {value}{self.unit}{detail} |"

    def verdict(self) -> str:
        """For the terminal. The docs give figures without their targets."""
        if self.at_least is not None:
            return f"{'meets' if self.value >= self.at_least else 'MISSES'} at least {self.at_least:g}"
        if self.at_most is not None:
            return f"{'meets' if self.value <= self.at_most else 'MISSES'} at most {self.at_most:g}"
        return ""


def interleaved(measures: Mapping[str, Callable[[], float]], rounds: int = 7) -> dict[str, float]:
    """The median of each."""
    results = [[measure() for measure in measures.values()] for _ in range(rounds)]
    return dict(zip(measures, map(statistics.median, zip(*results, strict=True)), strict=True))


def rate(batches: Iterator[object], seconds: float = 0.4) -> float:
    batches_per_second(batches, 0.15)  # what was fetched ahead must not count
    return batches_per_second(batches, seconds)


def calls_per_second(call: Callable[[], object]) -> float:
    return rate(iter(lambda: [call()], None))


def seconds_of(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


@contextmanager
def serving(folder: Path, *arguments: object, is_distant: bool = False) -> Iterator[Server]:
    server = Server(folder, *arguments, is_distant=is_distant).start()
    try:
        yield server
    finally:
        server.stop()


def write_v(folder: Path) -> Path:
    write_d4rl(folder / "v.hdf5", vector_columns())
    return folder / "v.hdf5"


def write_i(folder: Path) -> Path:
    write_d4rl(folder / "i.hdf5", image_columns())
    return folder / "i.hdf5"


def anonymous_megabytes(pid: int) -> float:
    """Of a process and its children. Linux only."""
    total = 0
    with suppress(psutil.Error):
        for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
            memory = process.memory_info()
            total += memory.rss - memory.shared
    return total / 1e6


class PeakMemory:
    """While entered, follows the anonymous memory of whichever process `pid()` names."""

    def __init__(self, pid: Callable[[], int | None]):
        self.megabytes = 0.0
        self._pid, self._done = pid, threading.Event()
        self._thread = threading.Thread(target=self._follow)

    def __enter__(self) -> "PeakMemory":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _follow(self) -> None:
        while not self._done.wait(0.05):
            if pid := self._pid():
                self.megabytes = max(self.megabytes, anonymous_megabytes(pid))
