"""Which of a dataset's columns this process has at hand, and where it gets the others from."""

import os
import weakref
from collections import deque
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

from .._http.pool import Interrupter
from .._http.transport import Transport
from .description import Storage
from .mapped import MappedColumns
from .mirror import Mirror
from .store import map_store, store_folders

if TYPE_CHECKING:
    from .._gather.torch_backend import TorchBackend
    from .resident import ResidentColumns

_KEPT_COLUMN_SETS = _KEPT_CALLS = 16

_shared: "weakref.WeakValueDictionary[Hashable, LocalRows]" = weakref.WeakValueDictionary()


def local_rows(transport: Transport, name: str, fingerprint: str) -> "LocalRows":
    """The one object that a client's handles on this content share, so that views share a GPU's copy."""
    return _shared.setdefault((transport, name, fingerprint), LocalRows(transport, name, fingerprint))


class LocalRows:
    """Threads share it without a lock, since a race only maps a file twice.

    Attributes:
        not_found: Keys of requests whose columns `gather="auto"` has looked for in vain.
        small_calls: Keys of single calls that "auto" leaves to the server, as a plan would be slower.
    """

    def __init__(self, transport: Transport, name: str, fingerprint: str):
        self._transport, self._name, self._fingerprint = transport, name, fingerprint
        self._storage: Storage | None = None
        self._mapped: dict[frozenset[str], MappedColumns] = {}
        self._resident: dict[Any, ResidentColumns] = {}
        self._has_looked = self._has_store_failed = False
        self.not_found: set[Hashable] = set()
        self.small_calls: deque[Hashable] = deque(maxlen=_KEPT_CALLS)
        transport.close_with(self)

    def storage(self, interrupter: Interrupter | None = None) -> Storage:
        if (storage := self._storage) is None:
            storage = self._storage = Storage.fetch(
                self._transport, self._name, self._fingerprint, interrupter
            )
        return storage

    def may_be_near(self, storage: Storage) -> bool:
        """A quick look, which spares a trainer with neither a store nor a mirror from asking for a plan."""
        if self._mapped or store_folders(storage, on_any_machine=False):
            return True
        return Mirror(self._transport, storage).exists()

    def near(self, columns: frozenset[str]) -> MappedColumns | None:
        """The columns, if a store on this machine, `REPLAYSERVE_STORE` or a whole mirror has them."""
        if mapped := self._mapped.get(columns) or self._from_store(columns, on_any_machine=False):
            return mapped
        mirror = Mirror(self._transport, storage := self.storage())
        files = mirror.map_if_whole(columns)
        return None if files is None else self._keep(MappedColumns(storage, files, mirror.folder))

    def mapped(self, columns: frozenset[str]) -> MappedColumns:
        """The columns from any store that this process sees, or else from a mirror that it completes."""
        if mapped := self._mapped.get(columns) or self._from_store(columns, on_any_machine=True):
            return mapped
        mirror = Mirror(self._transport, storage := self.storage())
        return self._keep(MappedColumns(storage, mirror.map(columns), mirror.folder))

    def resident(self, columns: frozenset[str], device: Any) -> "TorchBackend":
        """A back end that holds the columns on a torch device."""
        if device not in self._resident:
            from .resident import ResidentColumns

            self._resident.setdefault(device, ResidentColumns(device))
        return self._resident[device].holding(columns, self.storage(), self.mapped)

    def forget_removed(self) -> None:
        """Let go of mirrors that have been dropped or cleared, so that their disk space is freed."""
        for columns, mapped in self._mapped.copy().items():
            if mapped.mirror and not os.path.exists(mapped.mirror):
                self._mapped.pop(columns, None)

    def distrust(self, lost: MappedColumns) -> bool:
        """Have the columns looked for anew, and return False if another thread has seen to that.

        A mirror will then be checked and mended, but the store is not tried again.
        """
        if lost not in self._mapped.copy().values():
            return False
        self._has_store_failed |= lost.mirror is None
        self._storage, self._mapped = None, {}
        return True

    def close(self) -> None:
        """Let go of all files and device memory. Batches that are being gathered keep theirs meanwhile."""
        self._storage, self._mapped, self._resident = None, {}, {}

    def _from_store(self, columns: frozenset[str], *, on_any_machine: bool) -> MappedColumns | None:
        if self._has_looked:  # the same content may have been stored again since, as another generation
            self._storage = None
        storage, self._has_looked = self.storage(), True
        for folder in () if self._has_store_failed else store_folders(storage, on_any_machine=on_any_machine):
            if (files := map_store(folder, storage, columns)) is not None:
                return self._keep(MappedColumns(storage, files, None))
        return None

    def _keep(self, mapped: MappedColumns) -> MappedColumns:
        if len(self._mapped) >= _KEPT_COLUMN_SETS:
            self._mapped = {}
        self._mapped[mapped.columns] = mapped
        self.not_found.clear()
        return mapped
