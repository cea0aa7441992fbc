"""Commands for a running server."""

import json
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

from replayserve import Client
from replayserve._urls import source_name
from replayserve.errors import InvalidRequest
from replayserve.info import ExportWarning

from ..text import format_size, format_table, format_warning, parse_pairs, printable
from .arguments import FORMAT_HELP, AsJson, Lossy, Overwrite, ReaderPairs, Token, Url, check_free


def ls(url: Url = None, token: Token = None, as_json: AsJson = False) -> None:
    """List a server's datasets and replay buffers."""
    client = Client(url, token)
    datasets, buffers, unavailable = client.datasets(), client.buffers(), client.unavailable()
    if as_json:
        print(json.dumps({"datasets": datasets, "buffers": buffers, "unavailable": unavailable}, indent=2))
        return
    tables: dict[tuple[str, ...], list[Any]] = {
        ("DATASET", "FORMAT", "EPISODES", "TRANSITIONS", "SIZE", "DEVICE"): [
            (d.name, d.format, d.total_episodes, d.total_transitions, format_size(d.nbytes), d.device)
            for d in datasets
        ],
        ("BUFFER", "STEPS", "CAPACITY", "STREAMS", "SIZE", "DEVICE"): [
            (b.name, b.size, b.capacity, b.n_streams, format_size(b.nbytes), b.device or "-") for b in buffers
        ],
        ("UNAVAILABLE", "KIND", "STATE", "CAUSE"): [(u.name, u.kind, u.state, u.cause) for u in unavailable],
    }
    text = "\n\n".join(format_table([headings, *rows]) for headings, rows in tables.items() if rows)
    print(text or f"{client.url} has no datasets or buffers")


def upload(
    arguments: Annotated[
        list[str], typer.Argument(metavar="[NAME] PATH", help="A file, a zip or a dataset's folder.")
    ],
    name: Annotated[str | None, typer.Option(help="By default the file's stem.")] = None,
    option: ReaderPairs = None,
    overwrite: Overwrite = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Store a dataset on a server."""
    if len(arguments) + bool(name) > 2:
        raise InvalidRequest("give one PATH, and at most one name for it")
    path = arguments[-1]
    name = arguments[0] if len(arguments) == 2 else name or source_name(path)
    options: dict[str, Any] = parse_pairs(option or ())
    info = Client(url, token).upload(name, path, overwrite=overwrite, **options).info
    counts = f"{info.total_episodes:,} episodes, {info.total_transitions:,} transitions"
    print(f"{info.name}: {info.format}, {counts}")
    if words := info.get("image_storage"):  # an older server gives none
        print(printable(words))
    for warning in info.warnings:
        print("warning:", format_warning(warning))


def download(
    name: str,
    path: Annotated[Path, typer.Argument(help="The file to write, or the folder for Minari.")],
    format: Annotated[str, typer.Option("--format", "--to", help=FORMAT_HELP)] = "d4rl",
    view: Annotated[str | None, typer.Option(help="A view's recipe, as JSON.")] = None,
    lossy: Lossy = False,
    overwrite: Overwrite = False,
    url: Url = None,
    token: Token = None,
    fingerprint: Annotated[str | None, typer.Option(help="Export it as it was when it had this.")] = None,
) -> None:
    """Export a dataset from a server."""
    check_free(path, overwrite)
    if format == "minerva_csv":  # this format keeps its images in a zip beside the file
        check_free(path.with_suffix(".zip"), overwrite)
    try:
        recipe = dict(json.loads(view or "{}"))
    except (ValueError, TypeError) as error:
        raise InvalidRequest(f"--view must be a JSON object: {error}") from None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ExportWarning)
        dataset = Client(url, token).dataset(name, fingerprint=fingerprint)
        written = dataset.view(**recipe).dump(path, format, lossy=lossy)
    print(written)
    for warning in written.warnings:
        print("warning:", format_warning(warning), file=sys.stderr)


def rm(
    names: list[str],
    buffer: Annotated[
        bool, typer.Option("--buffer", help="Delete replay buffers instead of datasets.")
    ] = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Delete datasets from a server."""
    client = Client(url, token)
    delete = client.delete_buffer if buffer else client.delete
    for name in names:
        delete(name)
        print(f"deleted {name}")
