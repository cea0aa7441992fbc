"""This checkout against an earlier commit, each with its own server and SDK. `EARLIER` names the commit."""

import os
import subprocess
import sys
import tarfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import cycle
from pathlib import Path

from benchmarks.checks.measuring import Figure, calls_per_second, interleaved, rate, write_i, write_v
from benchmarks.roster import REPOSITORY
from benchmarks.workloads import FIELDS, vector_columns
from tests.harness import Server, environment

import replayserve

EARLIER = os.environ.get("EARLIER", "709b993")
ROUNDS = int(os.environ.get("ROUNDS", 21))
GATHER = os.environ.get("GATHER", "server")  # an SDK that has no plans ignores this
MEASURES = {
    "V": "Batches of V",
    "V4096": "Batches of V4096",
    "S": "Batches of S",
    "I": "Batches of I",
    "sample": "Single `sample(256)` calls",
    "add": "Durable adds of one step",
    "adds": "Durable adds of 256 steps",
    "P": "Prioritized draws of 256, each with an update",
}


def _serve_measurements(url: str) -> None:
    """In a process that has one side's SDK: reads a measure's name per line, and prints its rate."""
    client, columns = replayserve.Client(url), vector_columns(256_000)
    dataset = client.dataset("v")

    def adder(name: str, size: int, **settings: float) -> Callable[[], object]:
        buffer = client.create_buffer(name, 256_000, **settings)
        starts = cycle(range(0, 256_000, size))
        return lambda: buffer.add(
            **{key: rows[start : start + size] for start in [next(starts)] for key, rows in columns.items()}
        )

    adder("P", 256_000, alpha=0.6)()
    prioritized = client.buffer("P")
    iterators = {
        "V": dataset.batches(256, fields=FIELDS),
        "V4096": dataset.batches(4096, fields=FIELDS),
        "S": dataset.window_batches(64, 20, fields=FIELDS),
        "I": client.dataset("i").batches(32, n_frames=4, fields=FIELDS),
    }

    def draw_and_update() -> None:
        batch = prioritized.sample(256, beta=0.4)
        prioritized.update_priorities(batch.indices, abs(batch.rewards), wait=False)

    calls = {"sample": partial(dataset.sample, 256), "P": draw_and_update}
    calls |= {"add": adder("add", 1), "adds": adder("adds", 256)}
    for name in map(str.strip, sys.stdin):
        print(rate(iterators[name]) if name in iterators else calls_per_second(calls[name]), flush=True)


def _ask(trainer: subprocess.Popen[str], name: str) -> float:
    print(name, file=trainer.stdin, flush=True)
    return float(trainer.stdout.readline())


def measure(folder: Path) -> Iterator[Figure]:
    subprocess.run(["git", "archive", "-o", folder / "earlier.tar", EARLIER], cwd=REPOSITORY, check=True)
    with tarfile.open(folder / "earlier.tar") as archive:
        archive.extractall(folder / "earlier", filter="data")
    files, trainers = (write_v(folder), write_i(folder)), {}
    with ExitStack() as stack:
        for side, root in (("now", REPOSITORY), ("earlier", folder / "earlier")):
            path = os.pathsep.join(str(root / part) for part in ("app", "client"))
            server = Server(folder / f"server-{side}", *files, PYTHONPATH=path).start()
            stack.callback(server.stop)
            trainers[side] = stack.enter_context(
                subprocess.Popen(
                    [sys.executable, "-m", __name__, server.url],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                    env=environment(PYTHONPATH=path, REPLAYSERVE_GATHER=GATHER),
                )
            )
        for name, meaning in MEASURES.items():
            rates = interleaved({side: partial(_ask, each, name) for side, each in trainers.items()}, ROUNDS)
            detail = f"{rates['now']:,.0f} against {rates['earlier']:,.0f} a second"
            yield Figure(
                f"{meaning}, as a share of the rate at {EARLIER}", rates["now"] / rates["earlier"], detail
            )


if __name__ == "__main__":
    _serve_measurements(sys.argv[1])
