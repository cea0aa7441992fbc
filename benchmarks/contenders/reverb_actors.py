"""Reverb on W: actors stream steps to a server in another process, and the trainer samples with tf.data."""

import contextlib
from collections.abc import Iterator

import reverb
from benchmarks.contenders.actors import Actors, Filling, Step
from benchmarks.contenders.packed_items import PackedItems
from benchmarks.contenders.reverb_grpc import TABLE, sampled_items, start_server
from benchmarks.workloads import Workload
from reverb import structured_writer

# A writer queues items without limit, unless it is flushed. 1,024 and 4,096 were slower.
STEPS_IN_FLIGHT = 256


@contextlib.contextmanager
def filling(workload: Workload) -> Iterator[Filling]:
    address, shape, dtype = start_server(workload)
    client = reverb.Client(address)

    def count_stored() -> int:
        return client.server_info()[TABLE].rate_limiter_info.insert_stats.completed

    with contextlib.closing(Actors(workload, _act, workload, address)) as actors:
        unpack = PackedItems(workload).unpack
        samples = sampled_items(workload, address, shape, dtype, n_streams=1)
        yield Filling(actors, (unpack(items) for (items,) in samples), count_stored)


def _act(_: int, steps: Iterator[Step], workload: Workload, address: str) -> None:
    # A `TrajectoryWriter` reached 0.6 to 0.75 of this rate, with chunks of 1 to 64 steps.
    pattern = structured_writer.pattern_from_transform(None, lambda step: step[-1])
    writer = reverb.Client(address).structured_writer([structured_writer.create_config(pattern, TABLE)])
    pack = PackedItems(workload).pack_steps
    for count, step in enumerate(steps, start=1):
        writer.append(pack([step])[0])
        if count % STEPS_IN_FLIGHT == 0:
            writer.flush(STEPS_IN_FLIGHT)
