"""The trainer's cache folder, and the bound on its size. This module needs a POSIX system.

    mirrors/<key>/    see mirror.py
    imports/<key>/    files that `replayserve.open` has read, each as a stored dataset
    downloads/<key>/  see replayserve_app/datasets/downloads.py
    locks/<key>       held while an entry is written; never removed, so that all processes lock the same file

An entry's last use is the modification time of its folder.
"""

import json
import os
import re
import shutil
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from ..errors import DiskFull, InvalidRequest
from .locks import lock_of, locked

MIRROR_RECORD, DOWNLOAD_RECORD = "mirror.json", "download.json"
_RECORDS = {"mirror": MIRROR_RECORD, "download": DOWNLOAD_RECORD}
_KEY = re.compile("[0-9a-f]{32}")  # nothing else is ever removed, as the folder may also have a user's files
_SIZE = re.compile(r"\s*(\d+\.?\d*)\s*(?:([kmgtp])(i?))?b?\s*", re.IGNORECASE)


def cache_folder() -> Path:
    named = os.environ.get("REPLAYSERVE_CACHE_DIR")
    return (
        Path(os.path.expanduser(named)).absolute() if named else platformdirs.user_cache_path("replayserve")
    )


def cache_bound() -> int | None:
    """`REPLAYSERVE_CACHE_BYTES`, which is a number, or text such as "20GB" or "512MiB"."""
    if not (text := os.environ.get("REPLAYSERVE_CACHE_BYTES")):
        return None
    if not (size := _SIZE.fullmatch(text)):
        raise InvalidRequest(f"REPLAYSERVE_CACHE_BYTES is {text!r:.100}; give a size such as 20GB or 512MiB")
    power = "kmgtp".index(size[2].lower()) + 1 if size[2] else 0
    return int(float(size[1]) * (1024 if size[3] else 1000) ** power)


def mark_used(folder: Path) -> None:
    with suppress(OSError):  # it may be read-only, or have been cleared
        os.utime(folder)


@dataclass
class Entry:
    """A mirror, an import or a download."""

    kind: str
    folder: Path
    nbytes: int
    last_used: float

    def describe(self) -> tuple[str, str]:
        """Its name, and the URL or the path that it came from. A damaged entry has its key as a name."""
        with suppress(OSError, ValueError, LookupError, TypeError):
            if self.kind in _RECORDS:
                record = json.loads((self.folder / _RECORDS[self.kind]).read_bytes())
                return str(record["name"]), str(record["url"])
            source = json.loads((self.folder / "manifest.json").read_bytes())["source"]
            if "url" in source:
                return str(source["name"]), str(source["url"])
            return Path(source["path"]).name, source["path"]
        return self.folder.name, ""

    def remove(self) -> bool:
        """Delete it, unless it is being written, or is an import that is being served.

        Trainers that have mapped its files go on reading them, and the space is free once they end.
        """
        with suppress(OSError), ExitStack() as held:
            # A server holds a shared lock on the episodes of each dataset that it has open.
            for guard in (lock_of(self.folder), *self.folder.glob("*/episodes.bin")):
                held.enter_context(locked(guard, wait=False))
            shutil.rmtree(self.folder, ignore_errors=True)
        return not self.folder.exists()


def entries() -> list[Entry]:
    """All that the cache holds, the longest unused first."""
    found = (
        each for kinds in ("mirrors", "imports", "downloads") for each in entries_in(cache_folder() / kinds)
    )
    return sorted(found, key=lambda entry: entry.last_used)


def entries_in(parent: Path) -> list[Entry]:
    """The entries of one kind, whose plural is the name of `parent`."""
    found = []
    for folder in parent.glob("*"):
        with suppress(OSError):  # another process may just have removed it
            if _KEY.fullmatch(folder.name):
                nbytes = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
                found.append(Entry(parent.name[:-1], folder, nbytes, folder.stat().st_mtime))
    return found


def make_room(kept: Path, added_bytes: int, subject: str) -> None:
    """Drop the longest unused entries until `kept` can grow by `added_bytes` within the bound.

    Raises `DiskFull`, and drops nothing, if it would exceed the bound by itself.
    """
    if (bound := cache_bound()) is None:
        return
    found = entries()
    own = added_bytes + sum(entry.nbytes for entry in found if entry.folder == kept)
    if own > bound:
        raise DiskFull(
            f"{subject} needs {own:,} bytes in {cache_folder()}, and REPLAYSERVE_CACHE_BYTES is {bound:,}; "
            "raise that"
        )
    total = added_bytes + sum(entry.nbytes for entry in found)
    for entry in found:
        if total > bound and entry.folder != kept and entry.remove():
            total -= entry.nbytes
