"""replayserve on W: a durable buffer in a private server, with the default settings of server and SDK."""

import contextlib
import itertools
import operator
from collections.abc import Iterator
from functools import partial

from benchmarks.contenders.actors import Actors, Filling, Step
from benchmarks.contenders.packed_items import PackedItems
from benchmarks.contenders.replayserve_http import STEPS_PER_ADD
from benchmarks.workloads import CAPACITY, FIELDS, Workload

import replayserve


@contextlib.contextmanager
def filling(workload: Workload, steps_per_call: int | None = None) -> Iterator[Filling]:
    with replayserve.local() as client:
        buffer = client.create_buffer("workload", CAPACITY, n_streams=workload.actors, durable=True)
        columns = workload.columns()
        for number, start in enumerate(range(0, CAPACITY, STEPS_PER_ADD)):
            part = {name: values[start : start + STEPS_PER_ADD] for name, values in columns.items()}
            buffer.add(**part, streams=number % workload.actors)
        act = {None: _write, 1: _add}.get(steps_per_call) or partial(_collect, workload, steps_per_call)
        with (
            contextlib.closing(Actors(workload, act, buffer)) as actors,
            buffer.batches(workload.batch_size, fields=list(FIELDS)) as stream,
        ):
            yield Filling(actors, map(operator.attrgetter(*FIELDS), stream), lambda: buffer.info.total_added)


def _write(number: int, steps: Iterator[Step], buffer: replayserve.Buffer) -> None:
    with buffer.writer(stream=number) as writer:
        for observation, action, reward, after, terminated, truncated in steps:
            writer.add(
                observation, action, reward, terminals=terminated, timeouts=truncated, next_observations=after
            )


def _add(number: int, steps: Iterator[Step], buffer: replayserve.Buffer) -> None:
    for observation, action, reward, after, terminated, truncated in steps:
        flags = {"terminals": terminated, "timeouts": truncated}
        buffer.add(observation, action, reward, **flags, next_observations=after, streams=number)


def _collect(
    workload: Workload, count: int, number: int, steps: Iterator[Step], buffer: replayserve.Buffer
) -> None:
    """Packs steps as the peers do. The server finds the time limits by the jumps that follow them."""
    items = PackedItems(workload)
    while True:
        columns = items.unpack(items.pack_steps(itertools.islice(steps, count)))
        buffer.add(**dict(zip(FIELDS, columns, strict=True)), streams=number)
