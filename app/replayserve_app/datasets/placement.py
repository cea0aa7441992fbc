"""Which back end holds a dataset or a buffer."""

import importlib.util
import logging
import mmap
from collections.abc import Mapping
from contextlib import suppress
from typing import Protocol

import numpy as np
import psutil

from replayserve._gather.base import Backend, DeviceFull, LocalBackend
from replayserve._gather.decoding import with_decoding
from replayserve._gather.numba_backend import NumbaBackend
from replayserve.errors import InvalidRequest, TooLarge

from ..model import Array, Column
from ..store.generation import Generation

logger = logging.getLogger("replayserve")


class Placement(Protocol):
    starting: bool  # true until the datasets that were there at the start are placed

    def place(self, name: str, generation: Generation) -> Backend:
        """The back end for all rows of `generation`. Called again after each append."""

    def release(self, generation: Generation) -> None: ...

    def trouble(self) -> str | None:
        """Why rows cannot be served just now, or None if they can. This must not block."""

    def gauges(self) -> dict[str, tuple[str, float]]:
        """Each gauge's help text and value, by name. This must not block."""

    def close(self) -> None: ...


class LocalPlacement:
    """This machine's memory or GPU. `device` is "auto", "cpu", "cuda[:N]" or "torch-cpu"."""

    def __init__(self, device: str):
        self._auto = device == "auto"
        self._torch_device = None if self._auto else _torch_device(device)
        self._backends: dict[int, LocalBackend] = {}
        # While true, data that does not fit on a GPU that was asked for is an error. Later, such data
        # has already been acknowledged, and is served from the CPU.
        self.starting = True

    def place(self, name: str, generation: Generation) -> Backend:
        backend = self._backends.get(generation.key) or self._new_backend(name, generation)
        columns = generation.columns.arrays.copy()  # so that a further append cannot change some meanwhile
        try:
            backend.extend(columns)
        except DeviceFull as error:
            if self.starting and not self._auto:
                raise TooLarge(
                    f"{name} does not fit on {backend.device}; use --device cpu ({error})"
                ) from error
            logger.warning("%s does not fit on %s, so it is served from the CPU", name, backend.device)
            backend = NumbaBackend(columns)
        self._backends[generation.key] = backend
        return with_decoding(backend, generation.columns.encoded)

    def _new_backend(self, name: str, generation: Generation) -> LocalBackend:
        device = self._torch_device
        if self._auto:
            device, reason = _choose_device(generation.latest.nbytes(generation.header))
            logger.info("%s is served from %s: %s", name, device or "cpu", reason)
        if device is None:
            return NumbaBackend(generation.columns.arrays)
        from replayserve._gather.torch_backend import TorchBackend

        return TorchBackend({}, device)

    def allocate(
        self, columns: Mapping[str, Column], rows: int, most_rows: int, replaced: LocalBackend | None = None
    ) -> LocalBackend:
        """Rows for a replay buffer; see `buffers.contents.RowAllocator`."""
        if (device := self._torch_device) is None:
            return NumbaBackend({name: lazy_zeros(column, most_rows) for name, column in columns.items()})
        from replayserve._gather.torch_backend import TorchBackend

        # A GPU's memory is taken at once, so a second set of rows might not fit beside the first.
        backend = replaced or TorchBackend(columns, device)
        try:
            backend.reserve(columns, rows)
        except DeviceFull as error:
            raise TooLarge(f"this capacity does not fit on {device}; lower it ({error})") from error
        return backend

    def release(self, generation: Generation) -> None:
        self._backends.pop(generation.key, None)

    def trouble(self) -> str | None:
        return None

    def gauges(self) -> dict[str, tuple[str, float]]:
        return {}

    def close(self) -> None:
        self._backends.clear()


def lazy_zeros(column: Column, rows: int) -> Array:
    """Zeros that take memory only where they are written."""
    no_reserve = getattr(mmap, "MAP_NORESERVE", 0)
    memory = mmap.mmap(-1, rows * column.row_bytes, flags=mmap.MAP_PRIVATE | no_reserve)
    with suppress(AttributeError, OSError):  # fewer faults when adding, and fewer TLB misses when sampling
        memory.madvise(mmap.MADV_HUGEPAGE)
    return np.ndarray((rows, *column.shape), column.dtype, memory)


def _choose_device(nbytes: int) -> tuple[str | None, str]:
    """Choose the device for "auto". Return a torch device, or None for the CPU, and the reason.

    Replies leave through the host's memory, so rows that are there already are served faster.
    """
    if nbytes <= psutil.virtual_memory().available:
        return None, "it fits in RAM, which serves faster than a GPU"
    if importlib.util.find_spec("torch"):
        import torch

        if torch.cuda.is_available() and nbytes <= torch.cuda.mem_get_info(0)[0] / 2:
            return "cuda:0", "it does not fit in RAM, but does in half of the GPU's free memory"
    return None, "it fits in neither RAM nor a GPU, so rows are read from the disk as needed"


def _torch_device(device: str) -> str | None:
    """The torch device that `device` names, or None for numba."""
    if device == "cpu":
        return None
    if importlib.util.find_spec("torch") is None:
        raise InvalidRequest(f"--device {device} needs torch; install the 'gpu' extra")
    if device == "torch-cpu":
        return "cpu"
    import torch

    index, count = int(device.partition(":")[2] or 0), torch.cuda.device_count()
    if index < count:
        return f"cuda:{index}"
    raise InvalidRequest(f"--device {device}: torch sees {count} CUDA devices; use --device cpu")
