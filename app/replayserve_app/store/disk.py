"""Durable file operations, and locks that die with their process."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path

from replayserve._storage.locks import locked as locked

Stamp = tuple[int, int, int, int]


def sync(descriptor: int) -> None:
    """Flush a file to the disk. On macOS, fsync alone leaves data in the drive's volatile cache."""
    if hasattr(fcntl, "F_FULLFSYNC"):
        with suppress(OSError):  # network file systems there refuse it
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def sync_path(path: Path) -> None:
    """Flush a file, or a folder's list of entries, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync(descriptor)
    finally:
        os.close(descriptor)


def append_to_file(path: Path, content: bytes) -> None:
    with path.open("ab") as file:
        file.write(content)
        file.flush()
        sync(file.fileno())


def replace_file(path: Path, content: bytes) -> None:
    """Write atomically: after a crash `path` has its old or its new content. The caller must hold a lock."""
    draft = path.with_suffix(".draft")
    try:
        draft.unlink(missing_ok=True)
        append_to_file(draft, content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_path(path.parent)


def stamp(path: Path | str) -> Stamp | None:
    """A value that changes whenever the file is written or replaced, or None if there is no such file."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
