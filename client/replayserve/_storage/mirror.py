"""A trainer's own copy of some of a dataset's columns.

    mirror.json    the dataset, the latest commit that was fetched, and the stamp of each whole column
    0.bin, ...     a column's bytes, as the server stores them; an encoded column also has a 0.heap
    0.chunks, ...  for each of those files, a line for each chunk received: its start, end and checksum

Only the holder of the mirror's lock writes. A column is trusted while its file has the recorded stamp, and
otherwise each of its chunks is checked again. Files are never shortened, since others may have mapped them.
"""

import errno
import json
import os
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

import xxhash

from .._http.columns import ColumnReader, checksum_of
from .._http.transport import Transport
from .._http.uploads import progress_bar
from ..errors import DiskFull, Error, FingerprintMismatch
from . import cache
from .description import ColumnFile, Storage
from .locks import lock_of, locked
from .mapping import FileMap

_CHUNK_LINE = re.compile(rb"\n(\d{1,18}) (\d{1,18}) ([0-9a-f]{32})")
_MOST_CHUNK_BYTES = 64 << 20  # a longer chunk is a damaged line

Range = tuple[int, int]


@dataclass
class _Record:
    name: str
    url: str
    fingerprint: str  # every byte in the mirror belongs to this commit, or to one before it
    total_rows: int
    # By file name: how many of its bytes are verified, and then its `_stamp` at that time.
    verified: dict[str, list[int]] = field(default_factory=dict)


class Mirror:
    def __init__(self, transport: Transport, storage: Storage):
        self._transport, self._storage = transport, storage
        # Appends keep the key, and so do other replicas and a repeated import of the same file.
        key = xxhash.xxh3_128_hexdigest(json.dumps([storage.name, storage.first_fingerprint]).encode())
        self.folder = cache.cache_folder() / "mirrors" / key

    def exists(self) -> bool:
        return os.path.exists(self.folder / cache.MIRROR_RECORD)

    def map_if_whole(self, columns: Collection[str]) -> dict[ColumnFile, FileMap] | None:
        """Map these columns if that needs no download and no wait for another process."""
        with suppress(OSError, ValueError):
            if (record := self._load()) is None or record.total_rows < self._storage.total_rows:
                return None
            if unverified := self._unverified(record, columns):
                if not all(self._path(file).exists() for file in unverified):
                    return None
                with locked(lock_of(self.folder), wait=False):
                    if self._load() != record or any(self._gaps(record, file) for file in unverified):
                        return None
                    self._seal(record, unverified)
            maps = self._map(columns)
            if not self._unverified(record, columns):  # or the mirror was replaced while it was being mapped
                return maps
        return None

    def map(self, columns: Collection[str]) -> dict[ColumnFile, FileMap]:
        """Map these columns, after fetching whatever is missing or damaged."""
        if (maps := self.map_if_whole(columns)) is not None:
            return maps
        storage = self._storage
        with self._writing(), locked(lock_of(self.folder)):
            record = self._load()
            if record is None:
                shutil.rmtree(self.folder, ignore_errors=True)
                record = _Record(storage.name, self._transport.url, storage.fingerprint, storage.total_rows)
            elif record.total_rows < storage.total_rows:
                record.fingerprint, record.total_rows = storage.fingerprint, storage.total_rows
            gaps = {file: self._gaps(record, file) for file in self._unverified(record, columns)}
            self._make_room(gaps)
            self.folder.mkdir(parents=True, exist_ok=True)
            self._save(record)
            total = sum(stop - start for ranges in gaps.values() for start, stop in ranges)
            with progress_bar(f"Mirroring {storage.name}", total, True, delay=0.5) as bar:
                for file, ranges in gaps.items():
                    for nbytes in self._fetch(file, ranges):
                        bar.update(nbytes)
                    self._seal(record, [file])
            with suppress(DiskFull):  # again, now with its checksums and what others have added meanwhile
                cache.make_room(self.folder, 0, storage.name)
            return self._map(columns)

    def _path(self, file: ColumnFile) -> Path:
        return self.folder / file.name(self._storage.column_numbers[file.column])

    def _map(self, columns: Collection[str]) -> dict[ColumnFile, FileMap]:
        files = self._storage.files_of(columns)
        return {file: FileMap(self._path(file), self._storage.nbytes(file)) for file in files}

    def _load(self) -> _Record | None:
        """The record, unless it is missing or damaged, or its commit is not one of this dataset's."""
        storage = self._storage
        try:
            content = json.loads((self.folder / cache.MIRROR_RECORD).read_bytes())
            if content.pop("checksum") != checksum_of(json.dumps(content).encode()):
                return None
            record = _Record(**content)
        except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
            return None
        if record.fingerprint != storage.fingerprint:
            try:  # if the dataset has both commits, then the rows of the one begin with those of the other
                Storage.fetch(self._transport, storage.name, record.fingerprint)
            except FingerprintMismatch:
                return None
        return record

    def _save(self, record: _Record) -> None:
        draft, content = self.folder / "mirror.draft", asdict(record)
        draft.write_text(json.dumps(content | {"checksum": checksum_of(json.dumps(content).encode())}))
        draft.replace(self.folder / cache.MIRROR_RECORD)

    def _unverified(self, record: _Record, columns: Collection[str]) -> list[ColumnFile]:
        files = self._storage.files_of(columns)
        return [file for file in files if self._verified_bytes(record, file) < self._storage.nbytes(file)]

    def _verified_bytes(self, record: _Record, file: ColumnFile) -> int:
        path = self._path(file)
        nbytes, *stamp = record.verified.get(path.name, [0])
        return nbytes if stamp == _stamp(path) else 0

    def _gaps(self, record: _Record, file: ColumnFile) -> list[Range]:
        """The byte ranges of a file that are missing or damaged."""
        path, end, gaps = self._path(file), self._storage.nbytes(file), []
        reached = self._verified_bytes(record, file)
        with suppress(FileNotFoundError), path.open("rb") as opened:
            lines = _CHUNK_LINE.findall(_chunks_of(path).read_bytes())
            for start, stop, checksum in sorted({(int(a), int(b), c.decode()) for a, b, c in lines}):
                is_useful = start < end and reached < stop and 0 < stop - start <= _MOST_CHUNK_BYTES
                if is_useful and checksum_of(os.pread(opened.fileno(), stop - start, start)) == checksum:
                    gaps += [(reached, start)] if start > reached else []
                    reached = stop
        return gaps + [(reached, end)] * (reached < end)

    def _make_room(self, files: Collection[ColumnFile]) -> None:
        storage = self._storage
        sizes = {file: (_stamp(self._path(file)) or [0])[0] for file in files}
        added = sum(max(0, storage.nbytes(file) - size) for file, size in sizes.items())
        cache.make_room(self.folder, added, f"the mirror of {storage.name}")
        if added > (free := shutil.disk_usage(cache.cache_folder()).free):
            raise OSError(errno.ENOSPC, f"it needs {added:,} more bytes, and the disk has {free:,} free")

    def _fetch(self, file: ColumnFile, ranges: list[Range]) -> Iterator[int]:
        """Fetch these ranges, and yield the size of each chunk."""
        path, storage = self._path(file), self._storage
        reader = ColumnReader(
            self._transport, storage.name, storage.fingerprint, file.column, heap=file.is_heap
        )
        path.touch()
        with path.open("r+b") as opened, _chunks_of(path).open("ab", buffering=0) as chunks:
            for start, end in ranges:
                while start < end:
                    content, checksum = reader.read(start, end)
                    opened.seek(start)
                    opened.write(content)
                    opened.flush()
                    chunks.write(f"\n{start} {start + len(content)} {checksum}".encode())
                    start += len(content)
                    yield len(content)

    def _seal(self, record: _Record, files: Collection[ColumnFile]) -> None:
        """Record that these files are whole."""
        for file in files:
            path = self._path(file)
            with path.open("rb") as opened:
                os.fsync(opened.fileno())  # or a crash could leave the stamp without the bytes
            record.verified[path.name] = [self._storage.nbytes(file), *(_stamp(path) or ())]
        self._save(record)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except Error:  # one of these is also an OSError
            raise
        except (OSError, ValueError) as error:
            is_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            raise (DiskFull if is_full else Error)(
                f"the mirror of {self._storage.name} cannot be written to {cache.cache_folder()}: "
                f"{getattr(error, 'strerror', None) or error}; "
                + "free some space with `replayserve cache clear`, " * is_full
                + "set REPLAYSERVE_CACHE_DIR to another folder, or use gather='server'"
            ) from error


def _chunks_of(path: Path) -> Path:
    return path.with_suffix(".chunks" if path.suffix == ".bin" else ".heap-chunks")


def _stamp(path: Path) -> list[int] | None:
    """The file's size, and then what else changes whenever it is written or replaced."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return [status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns]
