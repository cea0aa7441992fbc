"""Columns that are mapped into the trainer, from the store or from a mirror."""

from functools import cached_property
from pathlib import Path

import numpy as np

from .._gather.base import Backend
from .._gather.decoding import with_decoding
from .._gather.encoded import EncodedRows
from .._gather.host import host_backend
from . import bus_errors, cache
from .description import ColumnFile, Storage
from .mapping import FileMap


class RowsLost(Exception):
    """A mapped file was damaged or could not be read, so what was just read from it is wrong."""

    def __init__(self, columns: "MappedColumns", path: str):
        super().__init__(f"{path} was damaged or became unreadable while it was in use")
        self.columns = columns


class MappedColumns:
    def __init__(self, storage: Storage, files: dict[ColumnFile, FileMap], mirror: Path | None):
        """`mirror` is the mirror's folder, or None if the files are the store's."""
        self.columns = frozenset(file.column for file in files)
        self.arrays = {
            name: files[ColumnFile(name)].rows(storage.columns[name].stored) for name in self.columns
        }
        self.encoded = {
            name: EncodedRows(storage.columns[name], self.arrays.pop(name), np.asarray(heap))
            for (name, is_heap), heap in files.items()
            if is_heap
        }
        self.mirror, self._files = mirror, files
        for file in files.values():
            bus_errors.watch(file)

    @cached_property
    def backend(self) -> Backend:
        return with_decoding(host_backend()(self.arrays), self.encoded)

    def begin_reading(self) -> None:
        """Call this before reading `arrays`, and `check` after each read."""
        bus_errors.arm()
        if self.mirror:
            cache.mark_used(self.mirror)

    def check(self) -> None:
        """Raise `RowsLost` where the process would otherwise have crashed, or gone on with wrong rows."""
        for file in self._files.values():
            if not file.is_intact(only_grows=self.mirror is not None):
                raise RowsLost(self, file.path)
