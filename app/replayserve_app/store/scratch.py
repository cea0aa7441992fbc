"""Folders on their way into the store, and out of it."""

import fcntl
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .disk import locked
from .manifest import EPISODES

# These prefixes keep anything of a user's from being taken for remains.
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

    def retire(self, folder: Path) -> None:
        """Take stored files out of the store, and leave them to `remove_retired`.

        On NFS, removing a file that is still mapped fails on the same host, and crashes a reader on another.
        A rename harms no reader, and needs no free space.
        """
        self.root.mkdir(parents=True, exist_ok=True)
        folder.rename(self.root / f"{_RETIRED_PREFIX}{uuid.uuid4().hex}")

    def remove_retired(self) -> None:
        """Each reader of a generation has a shared lock on its episode records. Those folders stay."""
        for folder in self.root.glob(f"{_RETIRED_PREFIX}*"):
            with suppress(OSError):
                for records in folder.rglob(EPISODES):
                    with locked(records, wait=False):
                        pass  # at its new place, it can gain no further reader
                shutil.rmtree(folder)

    def remove_abandoned(self) -> None:
        self.root.mkdir(parents=True, exist_ok=True)
        with locked(self.root / "lock"):
            for holder in self.root.glob(f"{_WORK_PREFIX}*"):
                with suppress(OSError):
                    with locked(holder / "lock", wait=False):
                        pass  # NFS could not remove it while it is open
                    shutil.rmtree(holder)
        self.remove_retired()
