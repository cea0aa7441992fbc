"""A TorchRL replay buffer in another process, sampled over torch.rpc's TCP transport, a batch per call."""

import collections
import multiprocessing
import os
import socket

import torch
from benchmarks.contenders import Batches, new_priorities
from benchmarks.contenders.packed_items import PackedItems
from benchmarks.workloads import PRIORITY_ALPHA, PRIORITY_BETA, Workload
from torch.distributed import rpc
from torchrl.data import PrioritizedSampler, ReplayBuffer, TensorStorage

SERVER = "buffer"
TRAINER = "trainer"
CALLS_IN_FLIGHT = 8

# torch.rpc calls functions by name, so what they work on in the server is global.
_buffer: ReplayBuffer


def batches(workload: Workload) -> Batches:
    port = free_port()
    server = multiprocessing.get_context("fork").Process(target=_serve, args=(workload, port), daemon=True)
    server.start()
    join(TRAINER, 1, port)
    sample = _update_and_sample if workload.prioritized else _sample
    pending = collections.deque(rpc.rpc_async(SERVER, sample) for _ in range(CALLS_IN_FLIGHT))
    unpack = PackedItems(workload).unpack
    priorities = new_priorities(workload.batch_size)
    try:
        while True:
            if workload.prioritized:
                items, rows, weights = pending.popleft().wait()
                yield *unpack(items.numpy()), weights
                pending.append(rpc.rpc_async(SERVER, sample, (rows, torch.from_numpy(next(priorities)))))
            else:
                items = pending.popleft().wait()
                pending.append(rpc.rpc_async(SERVER, sample))
                yield unpack(items.numpy())
    except GeneratorExit:
        rpc.shutdown()
        server.join()


def _sample() -> torch.Tensor:
    return _buffer.sample()


def _update_and_sample(*rows_and_priorities: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """An update rides on the next request for a batch, as it does for replayserve."""
    if rows_and_priorities:
        _buffer.update_priority(*rows_and_priorities)
    items, info = _buffer.sample(return_info=True)
    return items, info["index"], info["priority_weight"]


def _serve(workload: Workload, port: int) -> None:
    global _buffer
    items = torch.from_numpy(PackedItems(workload).pack())
    sampler = PrioritizedSampler(len(items), PRIORITY_ALPHA, PRIORITY_BETA) if workload.prioritized else None
    _buffer = ReplayBuffer(storage=TensorStorage(items), sampler=sampler, batch_size=workload.batch_size)
    if workload.prioritized:
        _buffer.mark_update(torch.arange(len(items)))
    join(SERVER, 0, port)
    rpc.shutdown()  # Serves until the trainer shuts down too.


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def join(name: str, rank: int, port: int, world_size: int = 2) -> None:
    os.environ["TP_SOCKET_IFNAME"] = os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    # More threads of either kind were slower: they compete with the transport's own.
    torch.set_num_threads(1)
    options = rpc.TensorPipeRpcBackendOptions(
        init_method=f"tcp://127.0.0.1:{port}",
        num_worker_threads=1,
        rpc_timeout=3600,  # Calls in flight wait while the other contenders have their turns.
        # Shared memory would not reach another machine.
        _transports=["uv"],
        _channels=["basic"],
    )
    rpc.init_rpc(name, rank=rank, world_size=world_size, rpc_backend_options=options)
