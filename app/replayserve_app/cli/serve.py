"""`replayserve serve`."""

import json
import os
from pathlib import Path
from typing import Annotated, Any

import typer

from replayserve._private_server import SOURCES_VARIABLE

from ..runtime.memory import importing_quickly
from ..text import parse_pairs
from .arguments import ReaderPairs


def _flag(name: str, help: str) -> Any:
    return typer.Option(name, help=help, show_default=False)


def serve(
    paths: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[[NAME=]SOURCE]...",
            help="Files, datasets' folders or folders of datasets, each as a path, minari:ID or a URL.",
        ),
    ] = None,
    demo: Annotated[bool, _flag("--demo", "Also serve two simulated Pendulum datasets.")] = False,
    host: Annotated[
        str | None, _flag("--host", "127.0.0.1 by default. Any other needs a token or --no-auth.")
    ] = None,
    port: Annotated[int | None, _flag("--port", "8000 by default; 0 takes a free one.")] = None,
    data_dir: Annotated[
        Path | None, _flag("--data-dir", "The store: imports, uploads and replay buffers.")
    ] = None,
    device: Annotated[str | None, _flag("--device", "Where rows are held: auto, cpu or cuda[:N].")] = None,
    workers: Annotated[int | None, _flag("--workers", "Processes that share one copy of the data.")] = None,
    option: ReaderPairs = None,
    config: Annotated[
        Path | None, _flag("--config", "A TOML file of settings and per-dataset options.")
    ] = None,
    no_auth: Annotated[bool, _flag("--no-auth", "Allow a host other than loopback with no token.")] = False,
    read_only: Annotated[bool, _flag("--read-only", "Refuse all writes, as a replica does.")] = False,
    ray: Annotated[
        str | None, _flag("--ray", "Hold rows on this Ray cluster; 'local' starts a private one.")
    ] = None,
    shards: Annotated[int | None, _flag("--shards", "Ray actors per dataset.")] = None,
    ssl_certfile: Annotated[
        Path | None, _flag("--ssl-certfile", "Serve HTTPS with this certificate.")
    ] = None,
    ssl_keyfile: Annotated[Path | None, _flag("--ssl-keyfile", "The certificate's key.")] = None,
    log_json: Annotated[bool, _flag("--log-json", "Log one JSON object per line.")] = False,
    log_level: Annotated[str | None, _flag("--log-level", "debug, info, warning or error.")] = None,
    others: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Any other setting, such as cache_bytes=1GiB."),
    ] = None,
    stop_with_stdin: Annotated[bool, typer.Option("--stop-with-stdin", hidden=True)] = False,
    temporary_folder: Annotated[Path | None, typer.Option("--temporary-folder", hidden=True)] = None,
) -> None:
    """Serve datasets and replay buffers. Every setting is also a variable, REPLAYSERVE_<NAME>."""
    paths = [*(paths or ()), *json.loads(os.environ.pop(SOURCES_VARIABLE, "[]"))]
    given = dict(locals())
    with importing_quickly():
        from ..api import server
    from ..runtime.settings import Settings, load_settings

    flags = {
        name: value
        for name, value in given.items()
        if name in Settings.model_fields and value is not None and value is not False and value != []
    }
    settings = load_settings(parse_pairs(others or ()) | flags, config)
    if stop_with_stdin:
        server.stop_when_stdin_closes()
    if temporary_folder:
        server.serve_from_temporary(settings, temporary_folder)
    else:
        server.serve(settings)
