"""Options that several commands take, and their checks."""

from pathlib import Path
from typing import Annotated

import typer

from replayserve.errors import AlreadyExists

URL_HELP = "By default REPLAYSERVE_URL, or http://127.0.0.1:8000."
# This lists no formats, because the help must also work without the dependencies that their registry needs.
FORMAT_HELP = "The format to write, such as d4rl. An unknown name is refused with a list of all the choices."

# This is text, because a Path would turn the // of a URL into /.
Source = Annotated[str, typer.Argument(help="A path, minari:ID, or an https://, hf://, s3:// or gs:// URL.")]
Url = Annotated[str | None, typer.Option(help=f"The server. {URL_HELP}")]
Token = Annotated[
    str | None, typer.Option(help="By default REPLAYSERVE_TOKEN, which other users cannot see.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ReaderPairs = Annotated[
    list[str] | None,
    typer.Option(
        "--option", "-o", metavar="KEY=VALUE", help="A reader option, such as episode_ends=timeouts."
    ),
]
Lossy = Annotated[bool, typer.Option("--lossy", help="Write even if the format cannot hold everything.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what is there.")]


def check_free(path: Path, overwrite: bool) -> None:
    """Refuse to replace an existing file unless --overwrite was given."""
    if path.exists() and not overwrite:
        raise AlreadyExists(f"{path} exists; choose another path or give --overwrite")
