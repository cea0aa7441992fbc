"""Gathering in the trainer: channel-last stacks, a mirror behind a slow link, memory, and `open`."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
from benchmarks.checks.measuring import Figure, interleaved, rate, seconds_of, serving, write_i, write_v
from benchmarks.contenders import run_starts
from benchmarks.workloads import FIELDS, IMAGE_SIZE
from tests.proxy import Proxy

from replayserve import Client
from replayserve._gather.numpy_backend import NumpyBackend
from replayserve._storage import mapped

BYTES_PER_SECOND = 12.5e6
TRAINERS = 8
TRAINER = """
import itertools, sys, time, replayserve
batches = replayserve.Client(sys.argv[1]).dataset("i").batches(32, n_frames=4, fields=sys.argv[2:])
for step_seconds, count in (0, 5000), (0.002, 1500):
    for batch in itertools.islice(batches, count):
        time.sleep(step_seconds)
print(flush=True)
sys.stdin.read()
"""
OPENING = "import sys, replayserve; next(replayserve.open(sys.argv[1]).batches(256)); print(flush=True)"


def measure(folder: Path) -> Iterator[Figure]:
    files = write_v(folder), write_i(folder)
    with mock.patch.dict(os.environ, REPLAYSERVE_CACHE_DIR=str(folder / "cache")):
        with serving(folder / "near", *files) as server:
            yield from _channels_last(server.url)
            yield from _memory(server.url, server.process.pid)
        with serving(folder / "distant", *files, is_distant=True) as server:
            yield from _slow_link(server.url, server.port)
        start = partial(_seconds_to_a_batch, files[0])
        first, later = start(), interleaved({"": start}, 5)[""]
    measure = "From launching Python to the first batch of V through `open`, the second time"
    yield Figure(measure, later, f"{first:.2g} s the first", at_most=3, unit=" s")


def _seconds_to_a_batch(file: Path) -> float:
    with subprocess.Popen([sys.executable, "-c", OPENING, file], stdout=subprocess.PIPE) as trainer:
        seconds = seconds_of(trainer.stdout.readline)
    assert not trainer.returncode
    return seconds


def _numpy_stacks(images: np.ndarray, join: str) -> Iterator[object]:
    """NumPy's usual ways to the same arrays. Like the other baselines, it is spared the padding."""
    rng, starts = np.random.default_rng(0), run_starts(len(images), 5)

    def stacks(rows: np.ndarray) -> np.ndarray:
        if join == "concatenate":
            return np.concatenate([images.take(rows + age, axis=0) for age in range(4)], axis=-1)
        taken = images.take(rows[:, None] + np.arange(4), axis=0)
        return np.ascontiguousarray(taken.transpose(0, 2, 3, 1, 4)).reshape(len(rows), *images.shape[1:3], -1)

    while True:
        rows = starts[rng.integers(len(starts), size=32)]
        yield stacks(rows), stacks(rows + 1)


def _channels_last(url: str) -> Iterator[Figure]:
    for channels in (1, 3):
        count = 20_000
        images = np.random.default_rng(0).integers(
            256, size=(count, IMAGE_SIZE, IMAGE_SIZE, channels), dtype="u1"
        )
        zeros, ends = np.zeros(count, np.float32), np.arange(count) % 1000 == 999
        with Client(url) as client, Client(url) as plain:
            client.create("last", images, zeros, zeros, terminals=ends, overwrite=True)
            batches = {join: _numpy_stacks(images, join) for join in ("concatenate", "transpose")}
            batches["numba"] = client.dataset("last").batches(32, n_frames=4, fields=FIELDS)
            with mock.patch.object(mapped, "host_backend", lambda: NumpyBackend):
                next(
                    batches.setdefault("plain", plain.dataset("last").batches(32, n_frames=4, fields=FIELDS))
                )
            rates = interleaved({key: partial(rate, each) for key, each in batches.items()}, 5)
        best = max(rates["concatenate"], rates["transpose"])
        for key, install in (("numba", "with numba"), ("plain", "with the plain install")):
            measure = f"Stacks of four images of shape (84, 84, {channels}) {install}, over NumPy's rate"
            yield Figure(
                measure, rates[key] / best, f"{rates[key]:,.0f} against {best:,.0f} batches/s", at_least=1
            )


def _memory(url: str, server_pid: int) -> Iterator[Figure]:
    with ExitStack() as stack:
        command, pipe = [sys.executable, "-c", TRAINER, url, *FIELDS], subprocess.PIPE
        trainers = [
            stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe)) for _ in range(TRAINERS)
        ]
        for trainer in trainers:
            trainer.stdout.readline()
        processes = [psutil.Process(trainer.pid) for trainer in trainers]
        private = max(process.memory_full_info().uss for process in processes)
        # A page that several processes map counts for each of them in proportion, so this sums to one copy.
        maps = [
            each for process in (*processes, psutil.Process(server_pid)) for each in process.memory_maps()
        ]
        resident = sum(each.pss for each in maps if each.path.endswith(".bin") and "/imports/" in each.path)
    nbytes = Client(url).dataset("i").info.nbytes
    yield Figure(f"Copies of I in memory, with {TRAINERS} trainers", resident / nbytes, at_most=1.01)
    yield Figure("Private memory of the largest of them", private / 1e6, at_most=150, unit=" MB")


def _slow_link(url: str, port: int) -> Iterator[Figure]:
    for name, options in (("v", {"batch_size": 256}), ("i", {"batch_size": 32, "n_frames": 4})):
        Client(url).dataset(name).sample(1, gather="trainer")  # the one download is not what is measured

        def measure_rate(gather: str, name: str = name, options: dict[str, int] = options) -> float:
            """Each turn has a new iterator, or one would fetch ahead during the other's turn."""
            with Proxy(port, BYTES_PER_SECOND) as proxy, Client(proxy.url, gather=gather) as client:
                batches = client.dataset(name).batches(fields=FIELDS, **options)
                rate(batches, 2)
                return rate(batches, 4)

        rates = interleaved({gather: partial(measure_rate, gather) for gather in ("auto", "server")}, 3)
        detail = f"{rates['auto']:,.0f} against {rates['server']:,.0f} batches/s"
        measure = f'{name.upper()} over 100 Mbit/s with a mirror, over `gather="server"`'
        yield Figure(measure, rates["auto"] / rates["server"], detail, at_least=8)
