"""The actor that runs on a Ray node, and holds one partition in its RAM or on its GPU."""

import os
import socket
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import psutil
import ray

from replayserve._arrays.blocks import take_block
from replayserve._gather.base import Backend, DeviceFull, Gather
from replayserve._gather.decoding import with_decoding
from replayserve._gather.jit import compile_kernels
from replayserve._gather.numba_backend import NumbaBackend
from replayserve.errors import BadFile, Error, TooLarge

from ..model import Array
from ..store.mapping import map_encoded, map_rows
from ..text import format_size
from .partitions import Partition

_RELOAD_SECONDS = 5


@dataclass
class Report:
    whereabouts: dict[str, Any]
    loaded: bool
    failure: str | None  # why the last load failed


# Reports have their own thread, so that a queue of gathers cannot pass for a lost shard.
@ray.remote(max_concurrency=4, concurrency_groups={"reports": 1})  # type: ignore[call-overload]
class ShardActor:
    """Outlives the server that made it, and ends itself once no server has asked for `linger_seconds`."""

    def __init__(self, partition: Partition, device: str, linger_seconds: float):
        self._partition, self._device, self._linger_seconds = partition, device, linger_seconds
        self._backend: Backend | None = None
        self._failure: str | None = None
        self._unused_seconds = 0
        context = ray.get_runtime_context()
        self._whereabouts = {"node": context.get_node_id(), "host": socket.gethostname(), "pid": os.getpid()}
        # Loading can take minutes, so it runs in a thread, and servers can still tell it from a loss.
        threading.Thread(target=self._load_until_loaded, daemon=True).start()
        threading.Thread(target=self._end_when_unused, args=(context.current_actor,), daemon=True).start()

    @ray.method(concurrency_group="reports")
    def report(self) -> Report:
        self._unused_seconds = 0
        return Report(self._whereabouts, self._backend is not None, self._failure)

    def gather(self, gathers: Sequence[Gather], nbytes: int) -> Array | None:
        """Gather rows, numbered from the partition's first. Returns None until the rows are loaded."""
        if self._backend is None:
            return None
        data = take_block(nbytes)
        self._backend.gather(gathers, data)
        return data

    def _load_until_loaded(self) -> None:
        while self._backend is None:
            try:
                self._backend, self._failure = self._load(), None
            except Error as error:
                self._failure = str(error)
            except Exception as error:
                self._failure = f"its node cannot load it on {self._device}: {error!r}"
            if self._failure:
                time.sleep(_RELOAD_SECONDS)

    def _load(self) -> Backend:
        partition, rows = self._partition, self._partition.rows
        try:
            mapped = {
                name: map_rows(partition.files[name], column, rows.stop)[rows.start :]
                for name, column in partition.columns.items()
                if not column.codec
            }
            encoded = {
                name: map_encoded(
                    partition.files[name], partition.columns[name], rows.stop, max(heap.stop, 1)
                )
                for name, heap in partition.heaps.items()
            }
        except OSError as error:
            raise BadFile(
                f"its node cannot see the store ({error.filename}: {error.strerror}); "
                "put --data-dir on storage that every node mounts at the same path"
            ) from None
        backend = self._hold(mapped)
        return with_decoding(
            backend, {name: each.between(rows.start).in_memory() for name, each in encoded.items()}
        )

    def _hold(self, mapped: dict[str, Array]) -> Backend:
        partition, size = self._partition, format_size(self._partition.nbytes)
        if self._device == "cpu":
            if partition.nbytes > (free := psutil.virtual_memory().available):
                raise TooLarge(
                    f"its {size} do not fit in the {format_size(free)} of memory that its node has free; "
                    "add nodes and raise --shards"
                )
            compile_kernels()
            return NumbaBackend({name: np.array(rows) for name, rows in mapped.items()})
        from replayserve._gather.torch_backend import TorchBackend

        try:
            # Ray shows an actor only the GPU that it was given.
            backend = TorchBackend({}, "cpu" if self._device == "torch-cpu" else "cuda:0")
            backend.extend(mapped)
        except DeviceFull:
            raise TooLarge(
                f"its {size} do not fit on its GPU; raise --shards and shard_gpus, or use --device cpu"
            ) from None
        return backend

    def _end_when_unused(self, own_handle: Any) -> None:
        # Seconds are counted and not read from a clock, so that a pause of the whole machine is ignored.
        while self._unused_seconds < self._linger_seconds:
            time.sleep(1)
            self._unused_seconds += 1
        ray.kill(own_handle, no_restart=True)
