"""Columns that are held on a torch device, for `gather="device"`. Importing this module loads torch."""

import threading
from collections.abc import Callable

import torch

from .._arrays.blocks import machine_bytes
from .._forks import per_process
from .._gather.base import DeviceFull
from .._gather.torch_backend import TorchBackend
from ..errors import TooLarge
from .description import ColumnFile, Storage
from .mapped import MappedColumns


def free_bytes(device: torch.device) -> int:
    if device.type == "cpu":
        return machine_bytes()
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


class ResidentColumns:
    def __init__(self, device: torch.device):
        self._device, self._backend = device, TorchBackend({}, str(device))
        self._held: frozenset[str] = frozenset()

    @per_process
    def _uploading(self) -> threading.Lock:
        return threading.Lock()

    def holding(
        self, columns: frozenset[str], storage: Storage, mapped: Callable[[frozenset[str]], MappedColumns]
    ) -> TorchBackend:
        """The back end, once it has these columns. If they do not fit, nothing is downloaded or kept."""
        with self._uploading:
            if not (missing := columns - self._held):
                return self._backend
            if sum(map(storage.nbytes, storage.files_of(missing))) > free_bytes(self._device):
                raise self._refusal(missing, storage)
            source = mapped(missing)
            try:
                source.begin_reading()
                self._backend.extend(source.arrays)
                source.check()
            except BaseException as error:
                self._backend.drop(missing)
                if isinstance(error, DeviceFull):
                    raise self._refusal(missing, storage) from None
                raise
            self._held |= missing
        return self._backend

    def _refusal(self, columns: frozenset[str], storage: Storage) -> TooLarge:
        sizes = sorted(((storage.nbytes(ColumnFile(name)), name) for name in columns), reverse=True)
        listed = ", ".join(f"{name} {nbytes:,}" for nbytes, name in sizes)
        return TooLarge(
            f"{storage.name} does not fit on {self._device}: its columns need "
            f"{sum(nbytes for nbytes, _ in sizes):,} bytes ({listed:.500}), and "
            f"{free_bytes(self._device):,} are free; ask for fewer fields, or use gather='trainer'"
        )
