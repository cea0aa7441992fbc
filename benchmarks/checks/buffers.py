"""A durable buffer of a million V-shaped steps."""

import signal
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.checks.measuring import Figure, interleaved, rate, seconds_of, serving, write_v
from benchmarks.workloads import vector_columns

STEPS = 1_000_000


def measure(folder: Path) -> Iterator[Figure]:
    columns = vector_columns(STEPS)
    with serving(folder, write_v(folder)) as server, server.client(gather="server") as client:
        buffer, start = client.create_buffer("v", STEPS), time.perf_counter()
        for first in range(0, STEPS, 256):
            buffer.add(**{name: rows[first : first + 256] for name, rows in columns.items()})
        filling = time.perf_counter() - start
        server.stop(signal.SIGKILL)
        restarting = seconds_of(server.start)
        assert len(buffer) == STEPS
        detail = f"{restarting:.2f} s from launch to ready, against {filling:.2f} s in adds of 256"
        yield Figure(
            "A restart after `kill -9`, as a share of the time to fill",
            restarting / filling,
            detail,
            at_most=1,
        )
        stored = sum(path.stat().st_size for path in server.store.glob("buffers/*"))
        yield Figure("Size on disk", stored / 1e6, f"{buffer.info.nbytes / 1e6:.0f} MB in memory", unit=" MB")

        with client.dataset("v").batches(256) as of_dataset, buffer.batches(256, prefetch=128) as of_buffer:
            rates = interleaved({"dataset": lambda: rate(of_dataset), "buffer": lambda: rate(of_buffer)})
        detail = f"{rates['buffer']:,.0f} against {rates['dataset']:,.0f} batches/s"
        yield Figure(
            "Uniform sampling with `prefetch=128`, as a share of a dataset's rate",
            rates["buffer"] / rates["dataset"],
            detail,
            at_least=0.5,
        )
