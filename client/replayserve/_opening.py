"""`replayserve.open`: a dataset with no server to run."""

import atexit
import os
import secrets
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from typing_extensions import Unpack

from ._gather.host import host_backend
from ._http.requests import route, to_json
from ._http.transport import Transport
from ._http.uploads import members_of
from ._private_server import PrivateServer
from ._sources.places import client_gather
from ._storage.description import Storage
from ._storage.paths import local_source
from ._urls import is_remote, public_url, source_name
from .client import DEFAULT_TIMEOUT
from .dataset import Dataset
from .errors import BadFile, DiskFull, Error, InvalidRequest
from .options import GatherPlace, PathLike, ReaderOptions

# The servers that this process has started, each with its URL and its token, by all that decides their data.
_started: dict[str, tuple[PrivateServer, str, str]] = {}


def open(source: PathLike, *, gather: GatherPlace | None = None, **options: Unpack[ReaderOptions]) -> Dataset:
    """A file, a dataset's folder or a folder of like files as a `Dataset`, with no server to run.

    It needs the `server` extra, and starts a private server, which ends with this process, and which later
    calls for the same unchanged source use too. The source is read once into the cache folder, where other
    processes find it.

    Args:
        source: A path, `minari:ID`, or an `https://`, `hf://`, `s3://` or `gs://` URL. A download needs the
            `remote` extra.
        gather: Where batches are gathered, as for `Client`.
        **options: Reader options.

    Raises:
        BadFile: The source cannot be read, is in no known format, or is a folder of unlike datasets.
        Unreachable: A download failed on its way, and no earlier copy can stand in for it.
        InvalidRequest: An option is unknown or wrong.
        DiskFull: The cache folder has no room for it.
        Error: The server did not start for another reason. The message has the end of its log.
    """
    from ._storage import cache

    if not isinstance(source, str | os.PathLike):
        raise InvalidRequest(f"the source is {source!r:.100}; give a path, an id or a URL")
    if "path" in options:
        raise InvalidRequest("path is not a reader option; give the path as the first argument")
    gather = client_gather(gather)
    source = str(source if is_remote(source) else local_source(source).absolute())
    cache.cache_bound()  # a bad value is refused now, and not after a long import
    name, given = source_name(source), {key: value for key, value in options.items() if value is not None}
    given.setdefault("merge", True)  # unlike `serve`, this needs one dataset
    variables = {
        "REPLAYSERVE_DATASETS": to_json({name: given}),
        "REPLAYSERVE_IMPORT_DIR": str(cache.cache_folder()),
    }
    start = partial(_start, f"{name}={source}", variables, loads_kernels=gather in ("auto", "trainer"))
    # Only a new server can tell whether a remote source has changed. It is kept only if that is so.
    new = start() if is_remote(source) else None
    key = to_json([source, variables, _generation_on(new, name) if new else _state_of(Path(source))])
    if key not in _started or not _started[key][0].is_running:
        _started[key] = new or start()
    elif new:
        new[0].stop()
    server, url, token = _started[key]
    transport = Transport(url, token, DEFAULT_TIMEOUT, True, False, gather)
    dataset = Dataset(transport, transport.request_json("GET", route("datasets", name)))
    imported = Path(Storage.fetch(transport, name, dataset.fingerprint).folder)
    cache.mark_used(imported)
    try:
        cache.make_room(imported, 0, f"the import of {public_url(source) if new else Path(source).name}")
    except DiskFull:
        _started.pop(key, None)
        server.stop()
        cache.Entry("import", imported, 0, 0).remove()
        raise
    return dataset


def _start(source: str, variables: dict[str, str], *, loads_kernels: bool) -> tuple[PrivateServer, str, str]:
    token = secrets.token_hex(16)  # other users of a shared machine can reach its loopback too
    server = PrivateServer(["--device=cpu"], variables | {"REPLAYSERVE_TOKEN": token}, [source])
    try:
        if loads_kernels:
            host_backend()  # while the server starts, and not after it
        url = server.wait_for_url(show_progress=True)
    except BaseException as error:
        server.stop()
        if isinstance(server.refusal, DiskFull):
            raise DiskFull(
                f"the disk of {variables['REPLAYSERVE_IMPORT_DIR']} has no room for the import; free some "
                "space with `replayserve cache clear`, or set REPLAYSERVE_CACHE_DIR to another folder"
            ) from None
        if isinstance(error, Error) and server.refusal:
            raise server.refusal from None
        raise
    atexit.register(server.stop)
    return server, url, token


def _generation_on(started: tuple[PrivateServer, str, str], name: str) -> str:
    _, url, token = started
    with closing(Transport(url, token, DEFAULT_TIMEOUT, True, False, "server")) as transport:
        fingerprint = transport.request_json("GET", route("datasets", name))["fingerprint"]
        return Storage.fetch(transport, name, fingerprint).generation


def _state_of(path: Path) -> list[Any]:
    """Something that changes whenever one of the source's files does."""
    try:
        path.stat()
        members = members_of(path)
    except OSError as error:
        raise BadFile(f"{path} cannot be read: {error.strerror}") from None
    state = []
    for member in members:
        for file in sorted(member.rglob("*")) if member.is_dir() else [member]:
            with suppress(OSError):  # such as a broken link, which the reader will name if it matters
                status = file.stat()
                state.append([status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns])
    return state
