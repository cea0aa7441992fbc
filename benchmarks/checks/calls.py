"""Single calls against the round trip of an empty route."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from benchmarks.checks.empty_route import empty_route
from benchmarks.checks.measuring import Figure, calls_per_second, interleaved, serving, write_v
from benchmarks.workloads import vector_columns


def measure(folder: Path) -> Iterator[Figure]:
    columns = vector_columns(256_000)
    adds = itertools.cycle(
        [
            {name: rows[start : start + 256] for name, rows in columns.items()}
            for start in range(0, 256_000, 256)
        ]
    )
    with serving(folder, write_v(folder)) as server, server.client() as client, empty_route() as empty:
        dataset, buffer = client.dataset("v"), client.create_buffer("v", 1_000_000)
        rates = interleaved(
            {
                "empty": lambda: calls_per_second(empty),
                "sample": lambda: calls_per_second(lambda: dataset.sample(256)),
                "trainer": lambda: calls_per_second(lambda: dataset.sample(256, gather="trainer")),
                "add": lambda: calls_per_second(lambda: buffer.add(**next(adds))),
            },
            rounds=15,
        )
    micros = {name: f"{1e6 / rate:.0f} µs" for name, rate in rates.items()}
    for key, call, most in (
        ("sample", "sample(256)", 1.5),
        ("trainer", 'sample(256, gather="trainer")', None),
    ):
        detail = f"{micros[key]} against {micros['empty']}"
        yield Figure(
            f"One `{call}` on V, in empty round trips", rates["empty"] / rates[key], detail, at_most=most
        )
    detail = f"{micros['add']} against {micros['empty']}"
    yield Figure(
        "Durable adds of 256 steps, as a share of the empty route's rate",
        rates["add"] / rates["empty"],
        detail,
        at_least=0.25,
    )
