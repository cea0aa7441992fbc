"""Refusing a local path that was meant as a URL or an id, without showing the URL's secrets."""

import os
import re
from pathlib import Path

from .._arrays.minari import is_id
from .._urls import MINARI, public_url
from ..errors import BadFile, InvalidRequest
from ..options import PathLike

_URL_START = re.compile(r"(https?|hf|s3|gs):/", re.IGNORECASE)  # a `Path` keeps one of the two slashes


def local_source(source: PathLike) -> Path:
    """The path of a source that is not remote."""
    path = Path(source).expanduser()
    if url := _url_in(path):
        raise BadFile(f"{url} was given as a path; give a URL as a str, with both slashes after its scheme")
    if is_id(str(path)) and not os.path.lexists(path):
        raise BadFile(f"{path} does not exist; for the Minari dataset with that id, give {MINARI}{path}")
    return path


def check_destination(path: Path) -> None:
    if url := _url_in(path):
        raise InvalidRequest(f"{url} cannot be written; export to a local path, and copy that there")


def _url_in(path: Path) -> str | None:
    """The public form of the URL that `path` was made from, if it was."""
    is_url = _URL_START.match(str(path)) and not os.path.lexists(path.parts[0])
    return public_url(str(path).replace(":/", "://", 1)) if is_url else None
