"""Ten minutes of trainers and writers beside clients that stall or leave, while datasets keep changing."""

import multiprocessing
import os
import random
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from benchmarks.checks import nuisances
from benchmarks.checks.measuring import Figure, anonymous_megabytes, seconds_of, serving

import replayserve

SECONDS = float(os.environ.get("SOAK_SECONDS", 600))
NAMES = [f"churn-{number}" for number in range(4)]
EPISODE = 100
WRITERS, ADD_STEPS = 8, 64


def _steps(mark: int, count: int, episode: int = EPISODE) -> dict[str, np.ndarray]:
    """Observations are (mark, place in the episode, ...), so that any batch can be checked by itself."""
    places = np.arange(count, dtype=np.float32) % episode
    observations = np.full((count, 17), mark, np.float32)
    observations[:, 1] = places
    return {
        "observations": observations,
        "actions": observations[:, :6],
        "rewards": places + mark,
        "terminals": places == episode - 1,
    }


def _check(batch: replayserve.TransitionMiniBatch) -> None:
    now, goes_on = batch.observations, batch.terminals[:, 0] == 0
    assert (batch.rewards[:, 0] == now[:, 0] + now[:, 1]).all() and (batch.actions == now[:, :6]).all()
    assert (batch.next_observations[:, :2] == (now[:, :2] + np.float32([0, 1])) * goes_on[:, None]).all()
    assert (goes_on == (now[:, 1] < EPISODE - 1)).all()


def _train(url: str, end: float) -> int:
    count = 0
    while time.monotonic() < end:
        with (
            suppress(replayserve.NotFound, replayserve.FingerprintMismatch),
            replayserve.Client(url, gather="server") as client,
        ):
            for batch in client.dataset(random.choice(NAMES)).batches(1024):
                _check(batch)
                count += 1
                if time.monotonic() > end:
                    break
    return count


def _trainers(url: str, end: float) -> list[int]:
    with ThreadPoolExecutor(14) as pool:
        return list(pool.map(_train, [url] * 14, [end] * 14))


def _churn(client: replayserve.Client, end: float) -> int:
    mark = 0
    while time.monotonic() < end:
        mark, name = mark + 1, random.choice(NAMES)
        if (chance := random.random()) < 0.6:
            client.dataset(name).append(**_steps(mark, 1000))
        else:
            if chance > 0.8:
                client.delete(name)
            client.create(name, **_steps(mark, 50_000), overwrite=True)
        time.sleep(0.2)
    return mark


def _train_steadily(url: str, end: float) -> tuple[int, int]:
    """On a dataset that stays, so that no error is excused. Gives its batches and its errors."""
    count = errors = 0
    with (
        replayserve.Client(url, gather="server") as client,
        client.dataset("steady").batches(1024, seed=0) as batches,
    ):
        while time.monotonic() < end:
            try:
                _check(next(batches))
                count += 1
            except replayserve.Error:
                errors += 1
    return count, errors


def _write_and_learn(url: str, end: float) -> tuple[int, int]:
    """Writers of 3.6 MB adds, held back by a slow learner. Gives the steps acknowledged and those stored."""
    images = np.zeros((ADD_STEPS, 4, 84, 84), np.uint8)
    rows = {
        "actions": np.zeros(ADD_STEPS, int),
        "rewards": np.zeros(ADD_STEPS),
        "terminals": np.zeros(ADD_STEPS),
    }

    def write(stream: int) -> int:
        count = 0
        while time.monotonic() < end:
            count += len(buffer.add(images, **rows, next_observations=images, streams=stream).ids)
        return count

    with replayserve.Client(url, gather="server") as client, ThreadPoolExecutor(WRITERS) as pool:
        buffer = client.buffer("limited")
        writers = [pool.submit(write, stream) for stream in range(WRITERS)]
        while not all(writer.done() for writer in writers):
            with suppress(replayserve.Timeout):  # once the writers have finished
                buffer.sample(ADD_STEPS, timeout=1)
            time.sleep(0.2)
        return sum(writer.result() for writer in writers), buffer.info.total_added


def measure(folder: Path) -> Iterator[Figure]:
    with (
        serving(folder) as server,
        multiprocessing.get_context("fork").Pool(6) as processes,
        ThreadPoolExecutor(32) as threads,
    ):
        with server.client() as client:
            for name in [*NAMES, "steady"]:
                client.create(name, **_steps(0, 50_000))
            client.create("short-episodes", **_steps(0, 100_000, episode=4))
            client.create_buffer("never-ready", 1000, min_size=1000)
            client.create_buffer("limited", 512, n_streams=WRITERS, samples_per_insert=1, slack=ADD_STEPS)
        process, end = psutil.Process(server.process.pid), time.monotonic() + SECONDS
        idle = anonymous_megabytes(process.pid), process.num_fds()
        trainers = processes.starmap_async(_trainers, [(server.url, end)] * 4, chunksize=1)
        steady, writing = (
            processes.apply_async(work, (server.url, end)) for work in (_train_steadily, _write_and_learn)
        )
        churn = threads.submit(_churn, server.client(), end)
        left_early = {
            what: [threads.submit(nuisance, server.port, end, subject) for _ in range(count)]
            for what, nuisance, subject, count in (
                ("replies", nuisances.never_read, NAMES, 8),
                ("waits", nuisances.abandon_waits, "never-ready", 8),
                ("bodies", nuisances.abandon_bodies, "never-ready", 8),
                ("exports", nuisances.abandon_exports, "short-episodes", 2),
            )
        }
        probes, memory, descriptors, statuses = [], [], [], []
        while time.monotonic() < end:
            probes.append(seconds_of(lambda: server.http("GET", "/healthz").json["status"]))
            statuses.append(server.http("POST", "/v1/datasets/steady/sample", {"batch_size": 256}).status)
            memory.append(anonymous_megabytes(process.pid))
            descriptors.append(process.num_fds())
            time.sleep(0.1)
        counts, writes = [count for counts in trainers.get() for count in counts], churn.result()
        (steady_batches, errors), (acknowledged, stored) = steady.get(), writing.get()
        abandoned = {what: sum(future.result() for future in futures) for what, futures in left_early.items()}
        budget = server.metric("replayserve_in_flight_limit_bytes") / 1e6
        time.sleep(5)  # for the last connections to close
        left = anonymous_megabytes(process.pid), process.num_fds()
        held = sum(server.metric(f"replayserve_{name}_bytes") for name in ("in_flight", "waiting", "scratch"))

    yield Figure(
        "Batches checked, all right",
        sum(counts),
        f"at least {min(counts):,} per client; {writes:,} writes meanwhile",
    )
    yield Figure("Errors seen by the steady trainer", errors, f"in {steady_batches:,} batches", at_most=0)
    refused = sum(status != 200 for status in statuses)
    yield Figure(
        "Refusals of plain requests that are not retried", refused, f"of {len(statuses):,}", at_most=0
    )
    yield Figure("Steps lost or stored twice", abs(stored - acknowledged), f"of {acknowledged:,}", at_most=0)
    yield Figure(
        "Bytes of budgets still held once the clients have left",
        held,
        "they abandoned " + ", ".join(f"{count:,} {what}" for what, count in abandoned.items()),
        at_most=0,
    )
    yield Figure(
        "Slowest /healthz",
        1e3 * max(probes),
        f"median {1e3 * statistics.median(probes):.0f} ms",
        at_most=250,
        unit=" ms",
    )
    yield Figure(
        "Peak anonymous memory above the idle server's",
        max(memory) - idle[0],
        at_most=round(budget),
        unit=" MB",
    )
    for what, values, unit, before, after in zip(
        ("memory", "file descriptors"), (memory, descriptors), (" MB", ""), idle, left, strict=True
    ):
        fifths = [f"{statistics.median(part):.0f}" for part in np.array_split(values, 5)]
        yield Figure(
            f"Median {what} in the last fifth",
            float(fifths[-1]),
            f"by fifths: {', '.join(fifths)}",
            unit=unit,
        )
        yield Figure(
            f"{what.capitalize()} once the clients have left", after, f"{before:.0f} before", unit=unit
        )
