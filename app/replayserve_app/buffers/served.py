"""The server's replay buffers by name, and the memory that they have reserved.

A durable buffer is stored as `buffers/<name>.sqlite` under the data folder. Any other buffer has no file, and
only this server sees it.
"""

import logging
import re
import sqlite3
import threading
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from replayserve.errors import (
    AlreadyExists,
    Error,
    InvalidRequest,
    NotFound,
    OwnedElsewhere,
    ReadOnly,
    TooLarge,
)

from ..refusals import Damaged, unavailable
from ..runtime.settings import Settings
from ..store.catalog import NAME_PATTERN, check_name
from ..store.disk import Stamp, stamp
from .buffer import Buffer
from .contents import RowAllocator
from .durable import DurableBuffer
from .journal import Journal, create_journal, journal_files, reading, remove_journal
from .options import BufferSettings
from .ownership import JournalLock, lock_path, owned_elsewhere
from .shared import SharedBuffer

logger = logging.getLogger("replayserve")


class ServedBuffers:
    """Creates, opens and deletes buffers. All of its methods may block."""

    def __init__(self, settings: Settings, allocator: RowAllocator):
        self.by_name: dict[str, SharedBuffer] = {}
        self._settings, self._allocator = settings, allocator
        self._folder = settings.data_dir / "buffers"
        self._reservations = Reservations(settings.max_buffer_bytes)
        # Why a stored buffer was not opened, and the stamps of its files then.
        self._refusals: dict[str, tuple[Error, list[Stamp | None]]] = {}
        self._changing = threading.Lock()
        names = self._stored_names()
        if names and settings.workers > 1:
            logger.warning("%d stored replay buffers are not served: they need one worker", len(names))
            return
        for name in names:
            try:
                self.open(name)
            except Error as error:
                logger.warning("buffer %s is not served: %s", name, error)

    def open(self, name: str) -> SharedBuffer:
        """Return the buffer, and restore it first if it is stored but could not be served earlier."""
        self._check_one_worker()
        with self._changing:
            if name not in self.by_name:
                self.by_name[name] = self._restore_unless_damaged(self._stored_path(name))
            return self.by_name[name]

    def unavailable(self) -> list[dict[str, str]]:
        """List the stored buffers that are not served. It opens none, as an owner may be restarting."""
        entries = []
        for name in self._stored_names() if self._settings.workers == 1 else ():
            error, _ = self._refusals.get(name, (None, []))
            if name not in self.by_name and not isinstance(error, NotFound):
                entries.append(unavailable(name, error or owned_elsewhere(self._path(name))))
        return entries

    def create(self, name: str, settings: BufferSettings, key: str | None) -> SharedBuffer:
        self._check_one_worker()
        if self._settings.read_only:
            raise ReadOnly("this server is read-only, so it has no replay buffers")
        path = self._path(check_name(name))
        with self._changing:
            if name in self.by_name and key is not None and self.by_name[name].key == key:
                return self.by_name[name]
            self._check_free(name)
            if len(self.by_name) >= self._settings.max_buffers:
                raise TooLarge(f"the server has {len(self.by_name):,} buffers, its max_buffers; delete one")
            with ExitStack() as undo:
                undo.callback(self._reservations.release, name)
                reserve = partial(self._reservations.resize, name)
                buffer = Buffer(settings, self._allocator, reserve)  # refuses a size before any file is made
                if settings.durable:
                    self._folder.mkdir(parents=True, exist_ok=True)
                    lock = self._lock_for_new(path)
                    undo.callback(lock.release)
                    self._check_free(name)  # another server may have made it, and stopped, just now
                    undo.callback(remove_journal, path)
                    create_journal(path, settings, key)
                    journal = Journal(path, lock)
                    undo.callback(journal.disconnect)
                    buffer = DurableBuffer(journal, self._allocator, reserve)
                undo.pop_all()
            self._refusals.pop(name, None)
            self.by_name[name] = SharedBuffer(name, buffer, key)
            return self.by_name[name]

    def delete(self, shared: SharedBuffer) -> None:
        """Delete a buffer and its journal. The caller must hold the buffer's turn."""
        with self._changing:
            shared.deleted = True
            del self.by_name[shared.name]
            self._reservations.release(shared.name)
            shared.buffer.close(remove_journal=True)

    def discard(self, name: str) -> None:
        """Delete a stored buffer that `open` has refused as damaged, unreadable or too large."""
        with self._changing:
            path = self._stored_path(name)
            lock = self._journal_lock(path)
            try:
                remove_journal(path)
            finally:
                lock.release()
            self._refusals.pop(name, None)

    def close(self) -> None:
        """Sync and close every buffer. Call this only once no request is running."""
        for name, shared in self.by_name.items():
            try:
                shared.buffer.close()
            except sqlite3.Error as error:
                logger.error("buffer %s could not be synced: %s", name, error)

    def _check_one_worker(self) -> None:
        if self._settings.workers > 1:
            raise InvalidRequest(
                f"replay buffers need one worker, and this server has {self._settings.workers}"
            )

    def _check_free(self, name: str) -> None:
        if name in self.by_name:
            raise AlreadyExists(f"buffer {name!r} exists; open it, delete it, or choose another name")
        if self._path(name).exists():
            error, _ = self._refusals.get(name, (owned_elsewhere(self._path(name)), []))
            raise AlreadyExists(f"the name {name!r} is taken in the data folder: {error}")

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}.sqlite"

    def _stored_names(self) -> list[str]:
        paths = () if self._settings.read_only else self._folder.glob("*.sqlite")
        return sorted(path.stem for path in paths if re.fullmatch(NAME_PATTERN, path.stem))

    def _stored_path(self, name: str) -> Path:
        if self._settings.read_only or not re.fullmatch(NAME_PATTERN, name) or not self._path(name).exists():
            known = ", ".join(sorted(self.by_name)[:20]) or "none"
            raise NotFound(f"there is no buffer {name!r:.200}; there are: {known}")
        return self._path(name)

    def _journal_lock(self, path: Path) -> JournalLock:
        return JournalLock(path, f"the server at {self._settings.host} port {self._settings.port}")

    def _lock_for_new(self, path: Path) -> JournalLock:
        try:
            lock = self._journal_lock(path)
        except OwnedElsewhere as error:
            raise AlreadyExists(str(error)) from None
        if not path.exists():
            lock.note_progress(0, 0)  # overwrite any progress left by an earlier buffer of this name
        return lock

    def _restore_unless_damaged(self, path: Path) -> SharedBuffer:
        """Finding damage can take long, so a damaged journal is read again only once its files change."""
        name, files = path.stem, [*journal_files(path), lock_path(path)]
        earlier, stamps = self._refusals.pop(name, (None, []))
        try:
            if isinstance(earlier, Damaged) and stamps == list(map(stamp, files)):
                raise Damaged(str(earlier))
            with reading(path):
                return self._restore(path)
        except OwnedElsewhere:
            raise
        except Error as error:
            # Keep a copy, since the original's traceback holds the rows that were restored so far.
            self._refusals[name] = type(error)(str(error)), list(map(stamp, files))
            raise

    def _restore(self, path: Path) -> SharedBuffer:
        with ExitStack() as undo:
            lock = self._journal_lock(path)
            undo.callback(lock.release, keep_progress=True)
            journal = Journal(self._stored_path(path.stem), lock)  # its owner may just have deleted it
            undo.callback(journal.disconnect)
            undo.callback(self._reservations.release, path.stem)
            buffer = DurableBuffer(journal, self._allocator, partial(self._reservations.resize, path.stem))
            shared = SharedBuffer(path.stem, buffer, journal.state()["key"])
            undo.pop_all()
        return shared


class Reservations:
    """Shares the server's `max_buffer_bytes` among its buffers."""

    def __init__(self, max_bytes: int):
        self._free = max_bytes  # below 0 if more is in use than would be granted
        self._by_name: dict[str, int] = {}
        self._lock = threading.Lock()

    def resize(self, name: str, nbytes: int, is_in_use: bool) -> None:
        """Set a buffer's reservation. Growth may be refused, unless the memory `is_in_use` already."""
        with self._lock:
            held = self._by_name.get(name, 0)
            if nbytes - held > max(self._free, 0) and not is_in_use:
                raise TooLarge(
                    f"buffer {name!r} would need {nbytes:,} bytes for its capacity, each episode's final "
                    "observation, its text and any waiting steps, and the server's max_buffer_bytes leaves "
                    f"{max(self._free + held, 0):,}; lower the capacity, end episodes that are waiting, "
                    "or raise that setting"
                )
            self._free -= nbytes - held
            self._by_name[name] = nbytes

    def release(self, name: str) -> None:
        with self._lock:
            self._free += self._by_name.pop(name, 0)
