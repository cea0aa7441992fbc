"""The datasets under a data folder, by name. Several processes may share one.

datasets/<name>/    uploaded and created datasets
imports/<key>/      copies of files named on the command line
downloads/<key>/    copies of what URLs name
names.json          which served file has had each name
scratch/, locks/    work in progress
"""

import logging
import os
import re
import tempfile
import threading
import zlib
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path

from replayserve.errors import (
    AlreadyExists,
    BadFile,
    FingerprintMismatch,
    InvalidRequest,
    NotFound,
    ReadOnly,
    TooLarge,
)

from ..model import Recording
from ..refusals import Damaged
from . import writing
from .conforming import conform
from .disk import Stamp, locked, stamp, sync_path
from .generation import Generation
from .manifest import GENERATION_NAME, MANIFEST, Commit, Manifest
from .scratch import Scratch

logger = logging.getLogger("replayserve")

NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}"
_DRAFT = "manifest.draft"
_UNAVAILABLE = "unavailable"  # stands for the fingerprint of a dataset that cannot be opened
_HIDDEN_PREFIXES = ".nfs", ".fuse_hidden"  # NFS and FUSE give these to removed files that are still open
_LOCK_FILES = 256  # names share locks, so that lock files do not pile up


def check_name(name: str) -> str:
    if not re.fullmatch(NAME_PATTERN, name):
        raise InvalidRequest(
            f"the name {name!r:.200} must be 1 to 128 letters, digits, '.', '_' or '-', "
            "and start with a letter or digit"
        )
    return name


@dataclass
class _Opened:
    generation: Generation
    manifest_path: str
    manifest_stamp: Stamp | None  # None after this process has written to the dataset

    def is_current(self) -> bool:
        return self.manifest_stamp is not None and stamp(self.manifest_path) == self.manifest_stamp


class Catalog:
    def __init__(
        self,
        root: Path,
        imported: Mapping[str, Path],
        *,
        read_only: bool = False,
        max_columns: int | None = None,
        aliases: Mapping[str, str] | None = None,
    ):
        """`imported` maps names to the stored copies of source files. Those datasets are read-only.

        `aliases` maps further names to those. An alias works wherever a name does, but is not listed.
        """
        self._datasets = root / "datasets"
        self._locks = root / "locks"
        self._read_only, self._max_columns = read_only, max_columns
        self._imported = {name: Generation.open(folder) for name, folder in imported.items()}
        self._aliases = dict(aliases or {})
        self._from_files = self._imported | {
            alias: self._imported[name] for alias, name in self._aliases.items()
        }
        self._opened: dict[str, _Opened] = {}
        # Finding damage can take long, so its cause is remembered for as long as the files' stamps stay.
        self._damaged: dict[str, tuple[str, list[Stamp | None]]] = {}
        self._opening = threading.Lock()
        self.scratch = Scratch(
            Path(tempfile.gettempdir(), f"replayserve-{os.getuid()}") if read_only else root / "scratch"
        )
        self.scratch.remove_abandoned()
        if not read_only:
            self._datasets.mkdir(parents=True, exist_ok=True)
            self._locks.mkdir(exist_ok=True)
            self._remove_remains()
        for name in self._from_files.keys() & self._stored_names():
            logger.warning("the stored dataset %s is hidden while a file is served under that name", name)

    def names(self) -> list[str]:
        return sorted(self._imported.keys() | (self._stored_names() - self._aliases.keys()))

    def listed_name(self, name: str) -> str:
        return self._aliases.get(name, name)

    def other_names(self, name: str) -> list[str]:
        listed = self.listed_name(name)
        return sorted({listed, *(alias for alias, of in self._aliases.items() if of == listed)} - {name})

    def peek(self, name: str) -> Generation | None:
        """The dataset, if it is open and no process has changed it. Costs one stat."""
        if generation := self._from_files.get(name):
            return generation
        opened = self._opened.get(name)
        return opened.generation if opened and opened.is_current() else None

    def get(self, name: str) -> Generation:
        if generation := self.peek(name) or self._open(name):
            return generation
        raise self._not_found(name)

    def readable(self) -> dict[str, Generation]:
        """Every dataset that can be opened, by name."""
        generations = {}
        for name in self.names():
            with suppress(NotFound, BadFile):
                generations[name] = self.get(name)
        return generations

    def live_generations(self) -> set[int]:
        """Close the datasets that were deleted or overwritten, and return the keys of those still open."""
        for name, opened in list(self._opened.items()):
            if not opened.is_current():
                with suppress(BadFile):
                    self._open(name)
        with self._opening:
            generations = [*self._imported.values(), *(opened.generation for opened in self._opened.values())]
        return {generation.key for generation in generations}

    def is_read_only(self, name: str) -> bool:
        return self._read_only or name in self._from_files

    def check_writable(self, name: str) -> None:
        if self._read_only:
            raise ReadOnly("this server is read-only; write to the server that owns the data")
        if name in self._from_files:
            raise ReadOnly(
                f"dataset {name!r} is served from a file and is read-only; copy it under another name"
            )

    def check_creatable(self, name: str, *, overwrite: bool, key: str | None) -> bool:
        """Raise unless `name` may be created. Return False if the write with this `key` is already stored."""
        self.check_writable(check_name(name))
        folder = self._datasets / name
        if not (folder / MANIFEST).exists():
            with suppress(FileNotFoundError):
                if folder.is_file() or not _is_remains(folder):
                    raise AlreadyExists(
                        f"the data folder has other files under {name!r}; choose another name"
                    )
            return True
        with suppress(BadFile, NotFound):
            if key in self.get(name).by_key:
                return False
        if not overwrite:
            raise AlreadyExists(f"dataset {name!r} exists; choose another name or set overwrite")
        return True

    def publish(self, name: str, staged: Path, *, overwrite: bool, key: str | None) -> None:
        """Move a finished dataset from the scratch folder `staged` into the store, under `name`."""
        folder, manifest = self._datasets / name, Manifest.load(staged)
        with self._writing(name):
            if not self.check_creatable(name, overwrite=overwrite, key=key):
                return
            self._check_room(name, len(manifest.header.columns))
            if folder.exists():
                try:
                    (staged / manifest.generation).rename(folder / manifest.generation)
                    sync_path(folder)
                    (staged / MANIFEST).replace(folder / MANIFEST)
                    sync_path(folder)
                finally:
                    with suppress(BadFile, NotFound):  # a damaged manifest may name the wrong generation
                        self._forget_stamp(name)
                        self._retire_other_generations(self.get(name))
            else:
                staged.rename(folder)
                sync_path(self._datasets)

    def append(self, name: str, recording: Recording, *, key: str | None) -> Commit:
        self.check_writable(name)
        with self._writing(name):
            generation = self.get(name)
            if key in generation.by_key:
                return generation.by_key[key]
            fitted = conform(recording, generation.header)
            try:
                manifest = Manifest.load(generation.folder)
                return writing.append(generation.folder, manifest, generation.latest, fitted, key=key)
            finally:
                self._forget_stamp(name)

    def delete(self, name: str, pin: str | None = None) -> None:
        """With a `pin`, delete the dataset only if that names it as it is now."""
        self.check_writable(name)
        folder = self._datasets / name
        with self._writing(name):
            if not re.fullmatch(NAME_PATTERN, name) or not (folder / MANIFEST).exists():
                raise self._not_found(name)
            if pin is not None:
                self._check_unchanged(name, pin)
            # Unlinking needs no free space, so a full disk can be cleared. After a crash at this point, the
            # next start removes the folder, because it has no manifest.
            (folder / MANIFEST).unlink()
            sync_path(folder)
            self._forget_stamp(name)
            self._damaged.pop(name, None)
            self.scratch.retire(folder)

    def _check_unchanged(self, name: str, pin: str) -> None:
        now = _UNAVAILABLE
        with suppress(BadFile):
            generation = self.get(name)
            now = generation.pin_of(generation.latest)
        if pin not in (now, now.partition(".")[0]):
            raise FingerprintMismatch(
                f"dataset {name!r} was not deleted, because it has changed: its fingerprint is {now}, "
                f"not {pin!r}. Look at it again first"
            )

    def _not_found(self, name: str) -> NotFound:
        names = self.names()
        known = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
        hint = f"there are: {known}" if names else "there are none"
        return NotFound(f"there is no dataset {name!r:.200}; {hint}")

    def _check_room(self, name: str, columns: int) -> None:
        """Enforce `max_columns`. Each column is a memory map, and a process may have only so many."""
        others = [opened.generation for other, opened in self._opened.copy().items() if other != name]
        total = columns + sum(len(each.header.columns) for each in [*self._imported.values(), *others])
        if self._max_columns and total > self._max_columns:
            raise TooLarge(
                f"with this dataset the server would hold {total:,} columns, and its max_columns is "
                f"{self._max_columns:,}; join columns, or delete datasets"
            )

    def _forget_stamp(self, name: str) -> None:
        """Force a reload after this process writes, since a coarse clock may give two manifests one stamp."""
        with self._opening:
            if name in self._opened:
                self._opened[name].manifest_stamp = None

    def _stored_names(self) -> set[str]:
        return {path.parent.name for path in self._datasets.glob(f"*/{MANIFEST}")}

    def _writing(self, name: str, *, wait: bool = True) -> AbstractContextManager[None]:
        return locked(self._locks / str(zlib.crc32(name.encode()) % _LOCK_FILES), wait=wait)

    def _open(self, name: str) -> Generation | None:
        if not re.fullmatch(NAME_PATTERN, name):
            return None
        folder = self._datasets / name
        with self._opening:
            old = self._opened.get(name)
            if old and old.is_current():  # another thread was quicker
                return old.generation
            self._opened.pop(name, None)
            cause, stamps = self._damaged.pop(name, (None, []))
            if cause and stamps == _stamps_in(folder):
                self._damaged[name] = cause, stamps
                raise Damaged(cause)
            while manifest_stamp := stamp(folder / MANIFEST):
                try:
                    manifest = Manifest.load(folder)
                    generation = old.generation.follow(manifest) if old else Generation(folder, manifest)
                except BadFile as error:
                    if stamp(folder / MANIFEST) != manifest_stamp:
                        continue  # another process replaced it meanwhile
                    if isinstance(error, Damaged):
                        self._damaged[name] = str(error), _stamps_in(folder)
                        logger.warning("%s", error)
                    raise
                if not self._read_only:
                    generation.store_missing_checksum()
                self._opened[name] = _Opened(generation, str(folder / MANIFEST), manifest_stamp)
                return generation
            return None

    def _remove_remains(self) -> None:
        for name in range(_LOCK_FILES):  # made now, since a full disk might not allow it later
            (self._locks / str(name)).touch()
        for folder in self._datasets.iterdir():
            # Skip a dataset that another server has locked, and leave a damaged one for its owner to inspect.
            with suppress(OSError, BadFile), self._writing(folder.name, wait=False):
                if generation := self._open(folder.name):
                    self._retire_other_generations(generation)
                    writing.discard_uncommitted(folder, Manifest.load(folder), generation.latest)
                elif not (folder / MANIFEST).exists() and any(folder.iterdir()) and _is_remains(folder):
                    self.scratch.retire(folder)
        self.scratch.remove_retired()

    def _retire_other_generations(self, current: Generation) -> None:
        for path in current.folder.iterdir():
            if GENERATION_NAME.fullmatch(path.name) and path.name != current.id:
                self.scratch.retire(path)
        (current.folder / _DRAFT).unlink(missing_ok=True)


def _stamps_in(folder: Path) -> list[Stamp | None]:
    return [stamp(os.path.join(place, name)) for place, _, names in os.walk(folder) for name in sorted(names)]


def _is_remains(folder: Path) -> bool:
    """Whether `folder` holds only what an interrupted deletion leaves behind.

    Anything else must be kept, because --data-dir may be a folder where users have their own `datasets`.
    """
    return all(
        GENERATION_NAME.fullmatch(name) or name in (_DRAFT, MANIFEST) or name.startswith(_HIDDEN_PREFIXES)
        for name in os.listdir(folder)
    )
