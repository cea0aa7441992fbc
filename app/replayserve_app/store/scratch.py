"""Folders on their way into the store, and out of it."""

import fcntl
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .disk import locked
from .manifest import EPISODES

# Only folders with these prefixes are ever cleaned up, so that a user's own files are safe.
_WORK_PREFIX, _RETIRED_PREFIX = "replayserve-work-", "replayserve-retired-"


class Scratch:
    """Temporary folders on the store's file system, so that finished work can be renamed into place.

    Each is locked while in use. That tells the remains of a crash from another live server's work.
    """

    def __init__(self, root: Path):
        self.root = root

    @contextmanager
    def folder(self) -> Iterator[Path]:
        self.root.mkdir(parents=True, exist_ok=True)
        holder = None
        try:
            with locked(self.root / "lock"):
                holder = Path(tempfile.mkdtemp(prefix=_WORK_PREFIX, dir=self.root))
                in_use = (holder / "lock").open("ab")
                fcntl.flock(in_use, fcntl.LOCK_EX)
            with in_use:
                (holder / "work").mkdir()
                yield holder / "work"
        finally:
            if holder:
                shutil.rmtree(holder, ignore_errors=True)

    def find(self, name: str) -> Path | None:
        """What has this `name` in a `folder` that any process holds."""
        places = (holder / "work" / name for holder in self.root.glob(f"{_WORK_PREFIX}*"))
        return next(filter(os.path.exists, places), None)

    def retire(self, folder: Path) -> None:
        """Take stored files out of the store, and leave them to `remove_retired`.

        On NFS, removing a file that is still mapped fails on the same host, and crashes a reader on another.
        A rename harms no reader, and needs no free space.
        """
        self.root.mkdir(parents=True, exist_ok=True)
        folder.rename(self.root / f"{_RETIRED_PREFIX}{uuid.uuid4().hex}")

    def remove_retired(self) -> None:
        """Delete retired folders, except those whose episode records a reader still holds a lock on."""
        for folder in self.root.glob(f"{_RETIRED_PREFIX}*"):
            with suppress(OSError):
                for records in folder.rglob(EPISODES):
                    with locked(records, wait=False):
                        pass  # no new reader can find a retired folder, so the lock need not be kept
                shutil.rmtree(folder)

    def remove_abandoned(self) -> None:
        self.root.mkdir(parents=True, exist_ok=True)
        with locked(self.root / "lock"):
            for holder in self.root.glob(f"{_WORK_PREFIX}*"):
                with suppress(OSError):
                    with locked(holder / "lock", wait=False):
                        pass  # release the lock first, since NFS cannot remove a file that is open
                    shutil.rmtree(holder)
        self.remove_retired()
