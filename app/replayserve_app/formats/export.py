"""Writes a dataset in a named format, and names what that loses. Losing steps' data needs consent."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from replayserve.errors import InvalidRequest
from replayserve.info import export_warning

from ..model import Header, StoredEpisodes
from ..schema import name_flaw
from ._writing import Exporter
from .registry import WRITERS

Warn = Callable[[dict[str, Any]], object]  # takes a warning in the form that a dataset's have


def file_suffix(format: str) -> str:
    """The usual suffix of the format's files, or an empty string if its datasets are folders."""
    return _exporter(format).suffix


def versioned_name(name: str, header: Header, format: str) -> str:
    """A file or folder name for the dataset `name`, with a version if the format's library wants one."""
    exporter = _exporter(format)
    return exporter.stem(name, header) + exporter.suffix


def write(
    source: StoredEpisodes, path: Path, format: str, *, lossy: bool = False, warn: Warn | None = None
) -> list[Path]:
    """Write `source` to `path`, and return the top-level paths that were made, with `path` first.

    A refusal comes before anything is written. Afterwards, `warn` is called for each thing that was lost.
    """
    exporter = _exporter(format)
    if not len(source.episodes):
        raise InvalidRequest("The dataset has no episodes to write.")
    # A dataset that release 0.1.0 made from a replay buffer can have column names that are not valid.
    for name in filter(name_flaw, source.header.columns):
        raise InvalidRequest(
            f"No file can hold the column name {name!r:.100}. Read the episodes, and create a dataset "
            "from them under another column name."
        )
    losses = exporter.losses(source) if warn or not lossy else []
    if losses and not lossy:
        raise InvalidRequest(
            f"Writing this dataset as {format} would lose: {'; '.join(losses)}. "
            "Set lossy to accept that, or choose d4rl, which keeps everything."
        )
    written = exporter.write(source, path)
    if warn:
        for code, phrases in (("accepted_loss", losses), ("not_exported", exporter.minor_losses(source))):
            for phrase in phrases:
                warn(export_warning(code, f"The {format} export loses {phrase}."))
    return written


def _exporter(format: str) -> Exporter:
    if format not in WRITERS:
        raise InvalidRequest(f"The format {format!r} cannot be written; choose from {', '.join(WRITERS)}.")
    return WRITERS[format]
