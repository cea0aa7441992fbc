"""The process that holds one contender on one workload, and times it on command.

It runs in the contender's own environment. Each line on stdin is a number of seconds to time; each line on
stdout is a JSON reply. `benchmarks.worker_process` is the other end.
"""

import contextlib
import importlib
import json
import math
import os
import sys
import time
from collections.abc import Iterator

import numpy as np
from benchmarks.contenders import Batch
from benchmarks.contenders.actors import Filling
from benchmarks.workloads import WORKLOADS, Workload

DRAIN_SECONDS = 0.2
# For contenders so slow that DRAIN_SECONDS would not empty their queues.
DRAIN_BATCHES = 16


def check_batch(batch: Batch, workload: Workload) -> None:
    """Refuses a batch that is less than the workload asks for. The order of the inner axes is free."""
    layout = workload.batch_layout()
    for (name, (shape, dtype)), field in zip(layout.items(), batch[: len(layout)], strict=True):
        array = np.asarray(field)
        if len(array) != workload.batch_size or array.size != math.prod(shape):
            raise ValueError(f"{name} has shape {array.shape}, not {shape}")
        # Peers keep flags and discrete actions in dtypes of their own.
        if name.endswith("observations") and array.itemsize < dtype.itemsize:
            raise ValueError(f"{name} is {array.dtype}, which is narrower than {dtype}")
        if not array.flags.c_contiguous:
            raise ValueError(f"{name} is not contiguous")


def batches_per_second(batches: Iterator[Batch], seconds: float, at_least: int = 1) -> float:
    start = time.perf_counter()
    for count, _ in enumerate(batches, start=1):
        elapsed = time.perf_counter() - start
        if elapsed >= seconds and count >= at_least:
            return count / elapsed
    raise RuntimeError("the batches ran out")


def steps_and_batches_per_second(filling: Filling, seconds: float) -> tuple[float, float]:
    """The clock runs from before the first count until after the second."""
    start, before = time.perf_counter(), filling.count_stored()
    trainer_rate = batches_per_second(filling.batches, seconds)
    rate = (filling.count_stored() - before) / (time.perf_counter() - start)
    filling.actors.check()
    return rate, trainer_rate


def main(module: str, workload_name: str, options: str) -> None:
    # Libraries and their child processes print to stdout, so replies get a descriptor of their own.
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    workload = WORKLOADS[workload_name]
    contender = importlib.import_module(f"benchmarks.contenders.{module}")
    with contextlib.ExitStack() as cleanup:
        if workload.actors:
            filling = cleanup.enter_context(contender.filling(workload, **json.loads(options)))
            filling.actors.check()
            batches = filling.batches
        else:
            batches = contender.batches(workload, **json.loads(options))
            cleanup.callback(batches.close)
        check_batch(next(batches), workload)
        batches_per_second(batches, DRAIN_SECONDS)
        print(json.dumps("ready"), file=replies)
        for seconds in sys.stdin:
            # Batches that were fetched while nobody was asking must not count.
            batches_per_second(batches, DRAIN_SECONDS, DRAIN_BATCHES)
            if workload.actors:
                rates = steps_and_batches_per_second(filling, float(seconds))
            else:
                rates = (batches_per_second(batches, float(seconds)),) * 2
            print(json.dumps(rates), file=replies)


if __name__ == "__main__":
    main(*sys.argv[1:])
