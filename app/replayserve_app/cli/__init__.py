"""The command line.

Commands import the server's dependencies only when they run, so that the command line also works in an
install without the `server` extra.
"""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from replayserve.errors import Error

from ..text import printable
from . import bench, cache, local, remote, serve

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
for command in (
    serve.serve,
    local.inspect,
    local.convert,
    local.verify,
    remote.ls,
    remote.upload,
    remote.download,
    remote.rm,
    bench.bench,
    cache.cache,
):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(version("replayserve"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Serve reinforcement-learning datasets and replay buffers to any number of trainers."""


def main() -> None:
    try:
        app(prog_name="replayserve")
    except (Error, OSError) as error:
        sys.exit(f"error: {printable(str(error))}")
    except ModuleNotFoundError as error:
        extra = "ray" if error.name == "ray" else "server"
        sys.exit(
            f"error: this needs {error.name}, from replayserve's '{extra}' extra; in its checkout: "
            f"pip install '.[{extra}]'"
        )
