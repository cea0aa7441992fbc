"""Running the server: its listening socket, its worker processes, and its shutdown."""

import json
import logging
import os
import resource
import select
import shutil
import signal
import socket
import ssl
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.supervisors import Multiprocess

from replayserve._private_server import REFUSAL_PREFIX
from replayserve.errors import Error, InvalidRequest

from ..datasets.sources import Imported, import_all
from ..runtime.logs import configure_logging
from ..runtime.memory import importing_quickly
from ..runtime.settings import Settings
from ..text import format_size, format_table
from .connections import Connection
from .problems import as_problem

logger = logging.getLogger("replayserve")

_WORKER_VARIABLE = "_REPLAYSERVE_WORKER"
# Longer than clients and proxies keep idle connections, so that they are the ones who close them.
_KEEP_ALIVE_SECONDS = 120
_ACCEPTS_PER_TURN = 64


def serve(settings: Settings, before_exit: Callable[[], None] = lambda: None) -> None:
    """Serve until stopped. With one worker, this calls `before_exit` and then ends the process at once."""
    configure_logging(settings)
    os.environ["PYTHONSAFEPATH"] = "1"  # so that no child process imports files from the working folder
    with suppress(ValueError, OSError):  # every client and every buffer needs descriptors
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    _check_certificate(settings)
    listener = _listen(settings)
    settings = settings.model_copy(update={"port": listener.getsockname()[1]})
    if settings.workers == 1:
        _serve_alone(settings, listener)
        before_exit()
        logging.shutdown()
        os._exit(0)  # an import or an upload may still be running; the next start removes its remains
    elif settings.ray:
        from ..shards.placement import shards_for_workers

        imported = import_all(settings)
        with shards_for_workers(settings, imported) as joined:
            _serve_with_workers(joined, listener, imported)
    else:
        _serve_with_workers(settings, listener, import_all(settings))


def _serve_alone(settings: Settings, listener: socket.socket) -> None:
    """Serve in this process. It listens while loading, so /healthz answers and trainers are told to wait."""
    with importing_quickly():
        from ..runtime.service import Service
        from .app import create_app

    service = Service(settings)
    server = uvicorn.Server(uvicorn.Config(create_app(service), **_uvicorn_options(settings)))
    failures: list[BaseException] = []

    def load() -> None:
        try:
            imported = import_all(settings)
            service.load(imported, imported.aliases)
            print(_banner(settings, service.datasets.listing()["datasets"]), flush=True)
        except BaseException as error:
            failures.append(error)
            server.should_exit = True

    # uvicorn raises the signal again once it has shut down, which must not look like a crash.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    threading.Thread(target=load, name="load", daemon=True).start()
    server.run(sockets=_handles(listener))
    if failures:
        raise failures[0]


def _serve_with_workers(settings: Settings, listener: socket.socket, imported: Imported) -> None:
    values = settings.model_dump(mode="json")
    for name in ("token", "read_token"):
        values[name] = values[name] and getattr(settings, name).get_secret_value()
    if settings.device == "auto" and not settings.ray:
        logger.info("datasets are served from cpu: CUDA needs one worker")
        values["device"] = "cpu"
    inherited = {"settings": values, "imported": imported, "aliases": imported.aliases, "parent": os.getpid()}
    os.environ[_WORKER_VARIABLE] = json.dumps(inherited, default=str)
    with tempfile.TemporaryDirectory(prefix="replayserve-metrics-") as metrics:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = metrics
        print(_banner(settings, _stored_infos(settings, imported)), flush=True)
        options = _uvicorn_options(settings)
        config = uvicorn.Config(f"{__name__}:worker_app", factory=True, workers=settings.workers, **options)
        Multiprocess(config, _handles(listener)).run()  # connections queue until a worker is up


def _stored_infos(settings: Settings, imported: dict[str, Path]) -> list[dict[str, Any]]:
    from ..store.catalog import Catalog

    catalog = Catalog(settings.data_dir, imported, read_only=settings.read_only or bool(settings.ray))
    device = "ray" if settings.ray else "cpu"
    return [
        {"name": name, "device": device, **generation.describe(generation.latest)}
        for name, generation in catalog.readable().items()
    ]


def worker_app() -> ASGIApp:
    from ..runtime.service import Service
    from .app import create_app

    inherited = json.loads(os.environ.pop(_WORKER_VARIABLE))
    settings = Settings(**inherited["settings"])
    configure_logging(settings)
    service = Service(settings, parent=inherited["parent"])
    service.load({name: Path(folder) for name, folder in inherited["imported"].items()}, inherited["aliases"])
    return create_app(service)


def _uvicorn_options(settings: Settings) -> dict[str, Any]:
    return {
        "host": settings.host,
        "port": settings.port,
        "http": Connection,
        "loop": "uvloop",
        "ws": "none",
        "lifespan": "on",
        "log_config": None,
        "access_log": False,
        "proxy_headers": False,
        "server_header": False,
        "timeout_keep_alive": _KEEP_ALIVE_SECONDS,
        "timeout_graceful_shutdown": settings.shutdown_seconds,
        "timeout_worker_healthcheck": 60,  # compiling kernels holds the GIL
        "ssl_certfile": settings.ssl_certfile,
        "ssl_keyfile": settings.ssl_keyfile,
    }


def _check_certificate(settings: Settings) -> None:
    if certificate := settings.ssl_certfile:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, settings.ssl_keyfile)
        except OSError as error:
            raise InvalidRequest(f"cannot load the certificate {certificate} and its key: {error}") from None


def _listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise InvalidRequest(
            f"cannot listen on {settings.host} port {settings.port}: {error.strerror}; "
            "choose another --host or --port"
        ) from None


def _handles(listener: socket.socket) -> list[socket.socket]:
    """Return many descriptors of one listening socket.

    uvloop accepts one connection per descriptor in each turn of the loop, and a busy loop turns slowly. With
    only one descriptor, a health probe would wait about a second behind a burst of new trainers.
    """
    return [listener, *(listener.dup() for _ in range(_ACCEPTS_PER_TURN - 1))]


def _banner(settings: Settings, infos: list[dict[str, Any]]) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    scheme = "https" if settings.ssl_certfile else "http"
    url = f"{scheme}://{f'[{host}]' if ':' in host else host}:{settings.port}"
    heading = f"replayserve is serving on {url} (dashboard at /, API at /docs)"
    if not infos:
        return f"{heading}\n\nThere are no datasets yet. Add one:\n  replayserve upload FILE --url {url}"
    table = format_table(map(_banner_row, infos), "  ")
    call = f'replayserve.Client("{url}").dataset("{infos[0]["name"]}").sample(256)'
    return f"{heading}\n\n{table}\n\nPaste into Python:\n  import replayserve; batch = {call}"


def _banner_row(info: dict[str, Any]) -> tuple[str, ...]:
    counts = f"{info['total_episodes']:,} episodes", f"{info['total_transitions']:,} transitions"
    warnings = " ".join(f"[{warning['code']}]" for warning in info["warnings"])
    return info["name"], info["format"], *counts, format_size(info["nbytes"]), info["device"], warnings


def serve_from_temporary(settings: Settings, folder: Path) -> None:
    """Serve with a new `folder` that is removed at the end, as the starting process may be gone by then."""
    remove = partial(shutil.rmtree, folder, ignore_errors=True)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # until the server has its own handler
    folder.mkdir(mode=0o700)  # this fails if it exists, so a user's own folder is never removed
    try:
        serve(settings, remove)
    except (Error, OSError) as error:
        if refusal := as_problem(error):
            print(REFUSAL_PREFIX + json.dumps([refusal.code, str(refusal)]), flush=True)
        raise
    finally:
        remove()


def stop_when_stdin_closes() -> None:
    """Shut down when standard input closes, which happens when the process at its other end exits.

    That process may leave a forked child that still holds the pipe, so its own end counts too.
    """
    parent = os.getppid()

    def watch() -> None:
        while not select.select([sys.stdin], [], [], 0.5)[0] and os.getppid() == parent:
            pass
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, name="stdin", daemon=True).start()
