"""What runs on a Ray node: one run of episodes, in its RAM or on its GPU."""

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
from replayserve._gather.jit import compile_kernels
from replayserve._gather.numba_backend import NumbaBackend
from replayserve.errors import BadFile, Error, TooLarge

from ..model import Array
from ..store.mapping import map_rows
from ..text import format_size
from .partitions import Partition

_RELOAD_SECONDS = 5


@dataclass
class Report:
    whereabouts: dict[str, Any]
    loaded: bool
    problem: str | None  # why the last load failed


# Reports have their own thread, so that a queue of gathers cannot pass for a lost shard.
@ray.remote(max_concurrency=4, concurrency_groups={"reports": 1})  # type: ignore[call-overload]
class ShardActor:
    """Outlives the server that made it, and ends itself once no server has asked for `linger_seconds`."""

    def __init__(self, run: Partition, device: str, linger_seconds: float):
        self._run, self._device = run, device
        self._backend: Backend | None = None
        self._problem: str | None = None
        self._unused_seconds = 0
        context = ray.get_runtime_context()
        self._whereabouts = {"node": context.get_node_id(), "host": socket.gethostname(), "pid": os.getpid()}
        # In threads: loading takes minutes, during which servers must be able to tell it from a loss.
        threading.Thread(target=self._load_until_loaded, daemon=True).start()
        threading.Thread(
            target=self._end_when_unused, args=(context.current_actor, linger_seconds), daemon=True
        ).start()

    @ray.method(concurrency_group="reports")
    def report(self) -> Report:
        self._unused_seconds = 0
        return Report(self._whereabouts, self._backend is not None, self._problem)

    def gather(self, gathers: Sequence[Gather], nbytes: int) -> Array | None:
        """Rows count from the run's first. None until they are loaded."""
        if self._backend is None:
            return None
        data = take_block(nbytes)
        self._backend.gather(gathers, data)
        return data

    def _load_until_loaded(self) -> None:
        while self._backend is None:
            try:
                self._backend, self._problem = self._load(), None
            except Error as problem:
                self._problem = str(problem)
            except Exception as error:
                self._problem = f"its node cannot load it on {self._device}: {error!r}"
            if self._problem:
                time.sleep(_RELOAD_SECONDS)

    def _load(self) -> Backend:
        run, size = self._run, format_size(self._run.nbytes)
        try:
            mapped = {
                name: map_rows(run.files[name], column, run.rows.stop)[run.rows.start :]
                for name, column in run.columns.items()
            }
        except OSError as error:
            raise BadFile(
                f"its node cannot see the store ({error.filename}: {error.strerror}); "
                "put --data-dir on storage that every node mounts at the same path"
            ) from None
        if self._device == "cpu":
            if run.nbytes > (free := psutil.virtual_memory().available):
                raise TooLarge(
                    f"its {size} do not fit in the {format_size(free)} of memory that its node has free; "
                    "add nodes and raise --shards"
                )
            compile_kernels()
            return NumbaBackend({name: np.array(rows) for name, rows in mapped.items()})
        from replayserve._gather.torch_backend import TorchBackend

        try:
            # Ray shows an actor only the GPU that it was given.
            backend = TorchBackend(run.columns, "cpu" if self._device == "torch-cpu" else "cuda:0")
            backend.extend(mapped)
        except DeviceFull:
            raise TooLarge(
                f"its {size} do not fit on its GPU; raise --shards and shard_gpus, or use --device cpu"
            ) from None
        return backend

    def _end_when_unused(self, own_handle: Any, linger_seconds: float) -> None:
        # Counted, not read from a clock: a pause of the whole machine is not the servers' absence.
        while self._unused_seconds < linger_seconds:
            time.sleep(1)
            self._unused_seconds += 1
        ray.kill(own_handle, no_restart=True)
