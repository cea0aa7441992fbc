"""File locks that die with their process. This module needs a POSIX system."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[None]:
    """Lock a file against other threads and processes. Without `wait`, a held lock is a BlockingIOError."""
    with path.open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # closing is not enough if a forked child has the descriptor


def lock_of(folder: Path) -> Path:
    """The lock file of an entry of the cache. It lies apart from the folder, since that may be replaced."""
    locks = folder.parent.with_name("locks")
    locks.mkdir(parents=True, exist_ok=True)
    return locks / folder.name
