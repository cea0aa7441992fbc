"""A Reverb server in another process, sampled through tf.data."""

import multiprocessing
import os
from collections.abc import Iterator
from multiprocessing.connection import Connection

import numpy as np
import reverb
import tensorflow as tf
from benchmarks.contenders import Batches, new_priorities
from benchmarks.contenders.packed_items import PackedItems
from benchmarks.workloads import PRIORITY_ALPHA, Workload

TABLE = "items"
# Reverb is filled an item at a time, which for a million takes minutes. A small table can only favour it.
N_ITEMS = 10_000
# A stream keeps about one core busy.
N_STREAMS = min(os.cpu_count() or 1, 4)
BATCHES_AHEAD = 2


def batches(workload: Workload) -> Batches:
    address, shape, dtype = start_server(workload)
    client = reverb.Client(address)
    unpack = PackedItems(workload).unpack
    priorities = new_priorities(workload.batch_size)
    for items, *info in sampled_items(workload, address, shape, dtype, N_STREAMS):
        yield unpack(items)
        if workload.prioritized:
            keys, _ = info
            client.mutate_priorities(TABLE, dict(zip(keys.tolist(), next(priorities).tolist(), strict=True)))


def start_server(workload: Workload) -> tuple[str, tuple[int, ...], np.dtype]:
    """Gives the address of a server with a full table, and the shape and dtype of an item."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    server = multiprocessing.get_context("fork").Process(target=_serve, args=(workload, sender), daemon=True)
    server.start()
    sender.close()
    port, shape, dtype = receiver.recv()
    return f"127.0.0.1:{port}", shape, dtype


def sampled_items(
    workload: Workload, address: str, shape: tuple[int, ...], dtype: np.dtype, n_streams: int
) -> Iterator[tuple[np.ndarray, ...]]:
    def stream(_: tf.Tensor) -> tf.data.Dataset:
        samples = reverb.TrajectoryDataset(
            address,
            TABLE,
            tf.as_dtype(dtype),
            tf.TensorShape(shape),
            max_in_flight_samples_per_worker=BATCHES_AHEAD * workload.batch_size,
            num_workers_per_iterator=1,
        )
        return samples.batch(workload.batch_size, drop_remainder=True).map(needed_tensors)

    def needed_tensors(sample: reverb.ReplaySample) -> tuple[tf.Tensor, ...]:
        info = (sample.info.key, sample.info.probability) if workload.prioritized else ()
        return sample.data, *info

    dataset = tf.data.Dataset.range(n_streams).interleave(
        stream, cycle_length=n_streams, num_parallel_calls=n_streams, deterministic=False
    )
    return dataset.prefetch(BATCHES_AHEAD).as_numpy_iterator()


def _serve(workload: Workload, sender: Connection) -> None:
    selectors = reverb.selectors
    sampler = selectors.Prioritized(PRIORITY_ALPHA) if workload.prioritized else selectors.Uniform()
    server = reverb.Server(
        [reverb.Table(TABLE, sampler, selectors.Fifo(), N_ITEMS, reverb.rate_limiters.MinSize(1))]
    )
    items = PackedItems(workload).pack()[:N_ITEMS].copy()
    # A chunk per item, since Reverb sends every chunk that an item touches whole.
    with reverb.Client(f"127.0.0.1:{server.port}").trajectory_writer(num_keep_alive_refs=1) as writer:
        for item in items:
            writer.append({"item": item})
            writer.create_item(TABLE, 1.0, writer.history["item"][-1])
    sender.send((server.port, items.shape[1:], items.dtype))
    server.wait()
