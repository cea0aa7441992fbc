"""Decides which server on a data folder owns a durable buffer: the one that has locked `<name>.lock`.

The file names its owner, which other servers quote in their errors. It also records how far the journal has
come, because SQLite silently drops a damaged end of its write-ahead log. A clean stop removes the file.
"""

import fcntl
import os
import re
import zlib
from contextlib import suppress
from pathlib import Path

import psutil

from replayserve.errors import OwnedElsewhere

_PROGRESS = re.compile(rb"(\d{20}) (\d{20}) (\d{20}) ([0-9a-f]{8})\n")
_PROGRESS_BYTES = 72
# A power cut may rightly lose the last adds, so progress counts only until the machine starts anew.
_BOOT = int(psutil.boot_time())


def lock_path(journal: Path) -> Path:
    return journal.with_suffix(".lock")


def owned_elsewhere(journal: Path) -> OwnedElsewhere:
    owner = ""
    with suppress(OSError):
        owner = lock_path(journal).read_bytes()[_PROGRESS_BYTES:].decode(errors="replace")
    return OwnedElsewhere(
        f"buffer {journal.stem!r} belongs to {owner or 'another server'} on the same data folder; "
        "use that server. Once it has stopped, asking this one for the buffer opens it here"
    )


class JournalLock:
    """Sole use of a journal's files, until `release` or the end of the process."""

    def __init__(self, journal: Path, owner: str):
        self._path = lock_path(journal)
        while not self._lock(journal):
            pass
        with suppress(OSError):  # a full disk must not keep a buffer from being sampled or deleted
            os.ftruncate(self._descriptor, _PROGRESS_BYTES)
            os.pwrite(self._descriptor, owner.encode(), _PROGRESS_BYTES)

    def earlier_progress(self) -> tuple[int, int] | None:
        """Return the ids that a killed owner last passed to `note_progress`, if there are any."""
        found = _PROGRESS.match(os.pread(self._descriptor, _PROGRESS_BYTES, 0))
        if found and found[0] == _progress_line(int(found[2]), int(found[3])):
            return int(found[2]), int(found[3])
        return None

    def note_progress(self, first_id: int, next_id: int) -> None:
        """Record how far the journal has come. Call this only after the journal has committed."""
        try:
            os.pwrite(self._descriptor, _progress_line(first_id, next_id), 0)
        except OSError:  # noting less than was committed does no harm
            return

    def release(self, *, keep_progress: bool = False) -> None:
        if not (keep_progress and self.earlier_progress()):
            self._path.unlink(missing_ok=True)
        os.close(self._descriptor)

    def _lock(self, journal: Path) -> bool:
        """Open and lock the file. Returns False if its last owner removed it between those two steps."""
        self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o644)
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            os.close(self._descriptor)
            raise (owned_elsewhere(journal) if isinstance(error, BlockingIOError) else error) from None
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(self._descriptor), self._path.stat()):
                return True
        os.close(self._descriptor)
        return False


def _progress_line(first_id: int, next_id: int) -> bytes:
    numbers = b"%020d %020d %020d" % (_BOOT, first_id, next_id)
    return b"%b %08x\n" % (numbers, zlib.crc32(numbers))
