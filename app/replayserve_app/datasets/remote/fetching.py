"""Fetching listed files into a folder, from where an earlier try stopped."""

import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import xxhash
from tqdm import tqdm

from ...store.disk import sync
from ...store.hashes import digest
from .files import Changed, RemoteFile

_THREADS = 8


def fetch_all(files: dict[str, RemoteFile], folder: Path, label: str) -> dict[str, tuple[Path, str]]:
    """Give each file's place in `folder`, and its version. After a failure, what has arrived stays there."""
    # A part is named by its version, so it is never continued with the bytes of another.
    parts = {name: folder / digest([name, f.version, f.size, f.can_resume]) for name, f in files.items()}
    folder.mkdir(exist_ok=True)
    for outdated in set(folder.iterdir()).difference(parts.values()):
        outdated.unlink()
    sizes = [file.size for file in files.values()]
    total = None if None in sizes else sum(filter(None, sizes))
    stop = threading.Event()
    with (
        tqdm(desc=f"Downloading {label}", total=total, unit="B", unit_scale=True, delay=0.2) as bar,
        ThreadPoolExecutor(_THREADS, "download") as pool,
    ):
        try:
            jobs = {pool.submit(_fetch, file, parts[name], bar, stop): name for name, file in files.items()}
            return {jobs[job]: (parts[jobs[job]], job.result()) for job in as_completed(jobs)}
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)


def _fetch(file: RemoteFile, part: Path, bar: tqdm, stop: threading.Event) -> str:
    """Return the file's version. If the host's cannot be relied on, that is a hash of the content."""
    version, content = file.version, xxhash.xxh3_128()
    with part.open("ab") as out:
        held = out.tell() if file.can_resume and out.tell() <= (file.size or 0) else 0
        if held == file.size:
            bar.update(held)
        else:
            with file.read(held) as body:
                out.truncate(body.start)
                bar.update(held := body.start)
                for chunk in body.chunks:
                    if stop.is_set():
                        raise InterruptedError
                    held += len(chunk)
                    if file.size is not None and held > file.size:
                        out.truncate(0)
                        raise Changed
                    out.write(chunk)
                    content.update(chunk)
                    bar.update(len(chunk))
            if file.size is None and not body.shows_cuts:
                version = None
        if file.size is not None and held < file.size:
            raise ConnectionError(f"it ended after {held:,} of {file.size:,} bytes")
        out.flush()
        sync(out.fileno())
    return version or content.hexdigest()
