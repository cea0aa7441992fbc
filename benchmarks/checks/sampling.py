"""What views and sheer size cost."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from benchmarks.checks.measuring import (
    Figure,
    anonymous_megabytes,
    calls_per_second,
    interleaved,
    rate,
    seconds_of,
    serving,
    write_v,
)

from replayserve import Dataset


def _episodes(steps: int) -> dict[str, np.ndarray]:
    values = np.arange(steps, dtype=np.float32)
    return {
        "observations": values[:, None],
        "actions": values,
        "rewards": values,
        "terminals": np.arange(steps) % 1000 == 999,
    }


def _after_an_append(dataset: Dataset) -> float:
    dataset.append(**_episodes(1000))
    return seconds_of(lambda: dataset.sample_windows(256, 20))


def measure(folder: Path) -> Iterator[Figure]:
    with (
        serving(folder, write_v(folder), "--set=cache_bytes=32MB") as server,
        server.client(gather="server") as client,
    ):
        dataset = client.dataset("v")
        view = dataset.view(observation_normalize="standard", reward_normalize="return_range")
        with dataset.batches(256) as plain, view.batches(256, n_steps=3) as viewed:
            rates = interleaved({"plain": lambda: rate(plain), "view": lambda: rate(viewed)})
        detail = f"{rates['view']:,.0f} against {rates['plain']:,.0f} batches/s"
        yield Figure(
            "A normalising view with `n_steps=3`, as a share of the plain rate on V",
            rates["view"] / rates["plain"],
            detail,
            at_least=0.5,
        )

        before = anonymous_megabytes(server.process.pid)
        for number in range(1000):
            dataset.view(reward_shift=number, top_fraction=0.9).sample(256)
        growth = anonymous_megabytes(server.process.pid) - before
        yield Figure(
            "Memory added by 1,000 views of V, with a cache of 32 MB", growth, at_most=32, unit=" MB"
        )

    with serving(folder) as server, server.client(gather="server") as client:
        small, large = client.create("small", **_episodes(10**4)), client.create("large", **_episodes(10**7))
        for when, cost in {
            "": lambda dataset: 1 / calls_per_second(lambda: dataset.sample_windows(256, 20)),
            ", just after an append": _after_an_append,
        }.items():
            costs = interleaved(
                {"small": lambda cost=cost: cost(small), "large": lambda cost=cost: cost(large)}
            )
            detail = f"{costs['large'] * 1e3:.2f} against {costs['small'] * 1e3:.2f} ms"
            yield Figure(
                f"Cost of 256 windows from 10^7 steps over that from 10^4{when}",
                costs["large"] / costs["small"],
                detail,
            )
        costs = interleaved(
            {d.name: lambda d=d: seconds_of(lambda: d.append(**_episodes(1000))) for d in (small, large)}
        )
        detail = f"{costs['large'] * 1e3:.1f} against {costs['small'] * 1e3:.1f} ms"
        yield Figure(
            "Cost of appending an episode to 10^7 steps over that to 10^4",
            costs["large"] / costs["small"],
            detail,
        )
