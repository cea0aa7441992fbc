"""replayserve: a private server in another process, and the SDK. Only `gather` differs from the defaults."""

import operator
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.contenders import Batches, new_priorities
from benchmarks.workloads import FIELDS, PRIORITY_ALPHA, PRIORITY_BETA, Workload, write_d4rl

import replayserve

STEPS_PER_ADD = 50_000
OTHER_DEFAULT_FIELDS = ("next_actions", "next_rewards", "indices")


def batches(
    workload: Workload,
    server_args: Sequence[str] = (),
    all_fields: bool = False,
    prefetch: int | None = None,
    gather: str | None = None,
    hides_numba: bool = False,
) -> Batches:
    if hides_numba:
        sys.modules["numba"] = None
    if workload.prioritized:
        return _from_buffer(workload, list(server_args), prefetch)
    return _from_dataset(workload, list(server_args), all_fields, gather)


def _from_dataset(
    workload: Workload, server_args: list[str], all_fields: bool, gather: str | None
) -> Batches:
    options = {"seed": 0} if all_fields else {"seed": 0, "fields": list(FIELDS)}
    options |= {"gather": gather, "device": "cpu" if gather == "device" else None}
    # Reading every field keeps any work that the SDK defers inside the timing.
    read_fields = operator.attrgetter(*FIELDS, *(OTHER_DEFAULT_FIELDS if all_fields else ()))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "workload.hdf5")
        write_d4rl(path, workload.columns())
        with replayserve.local(path, server_args=server_args) as client:
            dataset = client.dataset(path.stem)
            if workload.window_length:
                stream = dataset.window_batches(workload.batch_size, workload.window_length, **options)
            else:
                stream = dataset.batches(workload.batch_size, n_frames=workload.n_frames, **options)
            with stream:
                if stream.gather != (gather or "trainer"):
                    raise RuntimeError(f"batches are gathered in the {stream.gather}")
                yield from map(read_fields, stream)


def _from_buffer(workload: Workload, server_args: list[str], prefetch: int | None) -> Batches:
    columns = workload.columns()
    n_steps = len(columns["rewards"])
    options = {"prefetch": prefetch} if prefetch else {}
    read_fields = operator.attrgetter(*FIELDS, "weights")
    priorities = new_priorities(workload.batch_size)
    with replayserve.local(server_args=server_args) as client:
        buffer = client.create_buffer("workload", n_steps, alpha=PRIORITY_ALPHA)
        for start in range(0, n_steps, STEPS_PER_ADD):
            buffer.add(**{name: values[start : start + STEPS_PER_ADD] for name, values in columns.items()})
        fields = [*FIELDS, "indices"]
        with buffer.batches(workload.batch_size, beta=PRIORITY_BETA, fields=fields, **options) as stream:
            for batch in stream:
                yield read_fields(batch)
                buffer.update_priorities(batch.indices, next(priorities), wait=False)
