"""TorchRL on W: actors call a replay buffer in another process, over torch.rpc's TCP transport."""

import collections
import contextlib
import itertools
import multiprocessing
from collections.abc import Iterator

import torch
from benchmarks.contenders.actors import Actors, Filling, Step
from benchmarks.contenders.packed_items import PackedItems
from benchmarks.contenders.torchrl_rpc import CALLS_IN_FLIGHT, SERVER, TRAINER, free_port, join
from benchmarks.workloads import CAPACITY, Workload
from torch.distributed import rpc
from torchrl.data import ReplayBuffer, TensorStorage

# torch.rpc calls functions by name, so what they work on in the server is global.
_buffer: ReplayBuffer


@contextlib.contextmanager
def filling(workload: Workload, steps_per_call: int) -> Iterator[Filling]:
    port = free_port()
    server = multiprocessing.get_context("fork").Process(target=_serve, args=(workload, port), daemon=True)
    server.start()
    with contextlib.closing(Actors(workload, _act, workload, port, steps_per_call)) as actors:
        join(TRAINER, 1, port, 2 + workload.actors)
        unpack = PackedItems(workload).unpack
        batches = (unpack(rpc.rpc_sync(SERVER, _sample).numpy()) for _ in itertools.count())
        yield Filling(actors, batches, lambda: rpc.rpc_sync(SERVER, _count_stored))
    rpc.shutdown(graceful=False)


def _act(number: int, steps: Iterator[Step], workload: Workload, port: int, steps_per_call: int) -> None:
    join(f"actor{number}", 2 + number, port, 2 + workload.actors)
    pack, pending = PackedItems(workload).pack_steps, collections.deque()
    while True:
        items = torch.from_numpy(pack(itertools.islice(steps, steps_per_call)))
        pending.append(rpc.rpc_async(SERVER, _extend, (items,)))
        if len(pending) == CALLS_IN_FLIGHT:
            pending.popleft().wait()


def _extend(items: torch.Tensor) -> None:
    if len(items) == 1:
        _buffer.add(items[0])
    else:
        _buffer.extend(items)


def _sample() -> torch.Tensor:
    return _buffer.sample()


def _count_stored() -> int:
    return _buffer.write_count


def _serve(workload: Workload, port: int) -> None:
    global _buffer
    items = torch.from_numpy(PackedItems(workload).pack()[:CAPACITY])
    _buffer = ReplayBuffer(storage=TensorStorage(items), batch_size=workload.batch_size)
    join(SERVER, 0, port, 2 + workload.actors)
    multiprocessing.Event().wait()  # It ends with the trainer, whose daemon it is.
