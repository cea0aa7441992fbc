"""Commands for a running server."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from replayserve import Client
from replayserve.errors import AlreadyExists, InvalidRequest

from ..text import default_name, format_size, format_table, parse_pairs, printable
from .arguments import FORMAT_HELP, AsJson, Lossy, Overwrite, ReaderPairs, Token, Url


def ls(url: Url = None, token: Token = None, as_json: AsJson = False) -> None:
    """List a server's datasets and replay buffers."""
    client = Client(url, token)
    datasets, buffers, unavailable = client.datasets(), client.buffers(), client.unavailable()
    if as_json:
        print(json.dumps({"datasets": datasets, "buffers": buffers, "unavailable": unavailable}, indent=2))
        return
    tables = []
    if datasets:
        rows = [
            (d.name, d.format, d.total_episodes, d.total_transitions, format_size(d.nbytes), d.device)
            for d in datasets
        ]
        tables.append(
            format_table([("DATASET", "FORMAT", "EPISODES", "TRANSITIONS", "SIZE", "DEVICE"), *rows])
        )
    if buffers:
        rows = [
            (b.name, b.size, b.capacity, b.n_streams, format_size(b.nbytes), b.device or "-") for b in buffers
        ]
        tables.append(format_table([("BUFFER", "STEPS", "CAPACITY", "STREAMS", "SIZE", "DEVICE"), *rows]))
    if unavailable:
        causes = [(entry.name, entry.kind, entry.state, entry.cause) for entry in unavailable]
        tables.append(format_table([("UNAVAILABLE", "KIND", "STATE", "CAUSE"), *causes]))
    print("\n\n".join(tables) or f"{client.url} has no datasets or buffers")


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
    path = Path(arguments[-1])
    name = arguments[0] if len(arguments) == 2 else name or default_name(path)
    options: dict[str, Any] = parse_pairs(option or ())
    info = Client(url, token).upload(name, path, overwrite=overwrite, **options).info
    print(
        f"{info.name}: {info.format}, {info.total_episodes:,} episodes, "
        f"{info.total_transitions:,} transitions"
    )
    for warning in info.warnings:
        print(printable(f"warning: {warning['code']} ({warning['count']:,}): {warning['message']}"))


def download(
    name: str,
    path: Annotated[Path, typer.Argument(help="The file to write, or the folder for Minari.")],
    format: Annotated[str, typer.Option("--format", "--to", help=FORMAT_HELP)] = "d4rl",
    view: Annotated[str | None, typer.Option(help="A view's recipe, as JSON.")] = None,
    lossy: Lossy = False,
    overwrite: Overwrite = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Export a dataset from a server."""
    for written in [path, path.with_suffix(".zip")] if format == "minerva_csv" else [path]:  # its images
        if written.exists() and not overwrite:
            raise AlreadyExists(f"{written} exists; choose another path or give --overwrite")
    try:
        recipe = dict(json.loads(view or "{}"))
    except (ValueError, TypeError) as error:
        raise InvalidRequest(f"--view must be a JSON object: {error}") from None
    print(Client(url, token).dataset(name).view(**recipe).dump(path, format, lossy=lossy))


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
    for name in names:
        if buffer:
            client.delete_buffer(name)
        else:
            client.delete(name)
        print(f"deleted {name}")
