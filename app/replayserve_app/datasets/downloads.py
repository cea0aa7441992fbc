"""Copies of what URLs name, made once and again only when the source changes.

downloads/<key>/download.json    the public URL, and the version and the size of each file
downloads/<key>/files/<name>     the file or the folder, as it was when a download last finished
downloads/<key>/parts/           files on their way there
"""

import errno
import json
import logging
import shutil
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from replayserve._names import as_name, is_part_of_dataset
from replayserve._storage import cache
from replayserve._storage.locks import lock_of, locked
from replayserve._storage.paths import local_source
from replayserve._urls import is_remote, public_url, scheme_of, source_name, without_secrets
from replayserve.errors import BadFile, DiskFull, Error, InvalidRequest, Unreachable

from ..store.disk import replace_file
from . import remote
from .remote import minari_ids
from .remote.fetching import fetch_all
from .remote.files import Refused, RemoteFile

logger = logging.getLogger("replayserve")

_TRIES = 3  # in a row that get no further
_PAUSE_SECONDS = 0.5
_UNUSED_SECONDS = 30 * 24 * 3600


@dataclass
class _Record:
    name: str
    url: str
    top: str = ""  # the file or folder under files/, or "" until that is whole
    files: dict[str, list] = field(default_factory=dict)  # [version, size] by the path under files/


@dataclass
class Download:
    folder: Path
    url: str  # without its secrets
    path: Path
    is_writable: bool = True

    def versions(self) -> dict[Path, list]:
        """Each file's version and size."""
        files = _load(self.folder).files
        return {self.folder / "files" / name: version for name, version in files.items()}

    def held(self) -> AbstractContextManager[None]:
        """Keeps other processes from replacing or clearing the files."""
        return locked(lock_of(self.folder)) if self.is_writable else nullcontext()

    def label(self, path: Path) -> str:
        """What messages call `path`, which is this download or something in it."""
        return self.url if path == self.path else f"{self.url.rstrip('/')}/{path.relative_to(self.path)}"


class Downloads:
    def __init__(self, root: Path, spare: "Downloads | None" = None):
        """If `spare` is given, nothing is written under `root`, and missing copies are made in `spare`."""
        self._folder, self._spare = root / "downloads", spare

    def locate(self, source: str) -> tuple[Path, Download | None]:
        """Where a path, a URL or an id can be read on this machine, after any download that it needs."""
        if not is_remote(source):
            return local_source(source), None
        url = minari_ids.locate(source) if scheme_of(source) == "minari" else source
        if isinstance(url, Path):
            return url, None
        remote.check_url(url)
        download = self.of(url, source_name(source))
        return download.path, download

    def remove_unused(self) -> None:
        """Delete what no start has asked for in a month. Other servers, with other URLs, may share it."""
        for entry in cache.entries_in(self._folder):
            if time.time() - entry.last_used > _UNUSED_SECONDS:
                entry.remove()

    def of(self, url: str, name: str) -> Download:
        folder, shown = self._folder / remote.key_of(url), public_url(url)
        if self._spare:  # the copy is taken unchecked, so that a replica serves what its writer does
            top = _load(folder).top
            return (
                Download(folder, shown, folder / "files" / top, False) if top else self._spare.of(url, name)
            )
        # Of twenty jobs that start at once, one downloads and the others find its copy up to date.
        with locked(lock_of(folder)):
            try:
                record = _update(folder, url, replace(_load(folder), name=name, url=shown))
            except Exception as error:
                if not any(path.stat().st_size for path in folder.glob("*/*")):
                    shutil.rmtree(folder, ignore_errors=True)
                failure = _failure(shown, folder, error)
            else:
                cache.mark_used(folder)
                return Download(folder, shown, folder / "files" / record.top)
        raise failure  # out here it has no context, in which the libraries quote whole URLs


@contextmanager
def cached(source: str) -> Iterator[tuple[Path, str]]:
    """The path at which a source can be read, and its label. Downloads go to the cache folder."""
    if is_remote(source):
        cache.cache_bound()  # a bad value is refused now, and not after a long download
    path, download = Downloads(cache.cache_folder()).locate(source)
    if not download:
        yield path, str(path)
        return
    try:
        with download.held():
            yield path, download.url
    finally:
        try:
            cache.make_room(download.folder, 0, f"the download of {download.url}")
        except DiskFull as error:
            logger.warning("%s to keep it", error)
            cache.Entry("download", download.folder, 0, 0).remove()


def _load(folder: Path) -> _Record:
    """The record, less any files that have since been removed or cut."""
    try:
        record = _Record(**json.loads((folder / cache.DOWNLOAD_RECORD).read_bytes()))
        paths = {name: folder / "files" / name for name in record.files}
        sizes = {name: path.stat().st_size for name, path in paths.items() if path.is_file()}
        whole = {name: entry for name, entry in record.files.items() if entry[1] == sizes.get(name)}
    except (OSError, ValueError, TypeError, LookupError):
        return _Record("", "")
    return record if whole == record.files else replace(record, top="", files=whole)


def _save(folder: Path, record: _Record) -> _Record:
    replace_file(folder / cache.DOWNLOAD_RECORD, json.dumps(asdict(record)).encode())
    return record


def _update(folder: Path, url: str, kept: _Record) -> _Record:
    try:
        files = _list(url)
    except Exception as error:
        if not kept.top or isinstance(error, FileNotFoundError | InvalidRequest):
            raise
        logger.warning("Using the kept copy of %s, which is out of reach: %s", kept.url, _cause(error))
        return kept
    tries = most_bytes = 0
    while True:
        try:
            return _bring_in(folder, files, kept)
        except Exception as error:
            nbytes = sum(part.stat().st_size for part in folder.glob("parts/*"))
            got_further = nbytes > most_bytes and all(file.can_resume for file in files.values())
            tries, most_bytes = 1 if got_further else tries + 1, max(nbytes, most_bytes)
            if tries == _TRIES or not isinstance(_failure(kept.url, folder, error), Unreachable):
                raise
        time.sleep(_PAUSE_SECONDS * tries)
        files = _list(url)


def _list(url: str) -> dict[str, RemoteFile]:
    """The source's files by their paths under files/, which all start with the same part."""
    # The name's end is kept, since readers go by a file's suffix.
    top = as_name(unquote(public_url(url).rstrip("/").rpartition("/")[2])[-100:])
    files = {}
    for file in remote.list_files(url):
        if file.name and ({"", ".", ".."} & set(file.name.split("/")) or "\0" in file.name):
            raise Refused(f"it lists {file.name!r:.200}, which is not a path inside the folder")
        if is_part_of_dataset(PurePosixPath(file.name)):
            files[str(PurePosixPath(top, file.name))] = file
    if not files:
        raise FileNotFoundError("there are no files there")
    return files


def _bring_in(folder: Path, files: dict[str, RemoteFile], kept: _Record) -> _Record:
    """Fetch what is new. The kept copy stays whole until all of that has arrived."""
    same = {
        name: entry
        for name, entry in kept.files.items()
        if (file := files.get(name)) and entry[0] == file.version and file.size in (None, entry[1])
    }
    if kept.top and same.keys() == files.keys() == kept.files.keys():
        return kept
    (root := folder / "files").mkdir(parents=True, exist_ok=True)
    _save(folder, kept)  # so that `replayserve cache` can name an unfinished download
    parts = fetch_all({name: files[name] for name in files if name not in same}, folder / "parts", kept.name)
    _save(folder, replace(kept, top="", files=same))
    for path in sorted(root.rglob("*"), reverse=True):
        if path.is_dir():
            with suppress(OSError):  # unless it still has files
                path.rmdir()
        elif str(path.relative_to(root)) not in same:
            path.unlink()
    for name, (part, version) in parts.items():
        same[name] = [version, part.stat().st_size]
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        part.rename(root / name)
    return _save(folder, replace(kept, top=min(files).partition("/")[0], files=same))


def _failure(url: str, folder: Path, error: Exception) -> Error:
    if isinstance(error, Error):
        return error
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return DiskFull(f"the disk of {folder.parent} has no room for the download of {url}")
    is_final = isinstance(error, Refused | FileNotFoundError | PermissionError)
    return (BadFile if is_final else Unreachable)(f"{url} cannot be downloaded: {_cause(error)}")


def _cause(error: BaseException) -> str:
    """The system's own words, such as "Connection refused", if they lie under the libraries' wrappers."""
    inner: BaseException | None = error
    while inner and not isinstance(error, Refused | FileNotFoundError):
        if isinstance(inner, OSError) and inner.strerror and not inner.filename:
            error = inner
        elif "IncompleteRead" in type(inner).__name__ or "Payload" in type(inner).__name__:
            return "the connection was cut"
        inner = inner.__cause__ or (None if inner.__suppress_context__ else inner.__context__)
    wordless = "the host did not answer in time" if "Timeout" in type(error).__name__ else repr(error)
    return without_secrets(str(error) or wordless)[:300]
