"""Writes a dataset in a named format, and refuses if that would lose data without the caller's consent."""

from pathlib import Path

from replayserve.errors import InvalidRequest

from ..model import StoredEpisodes
from ..schema import name_flaw
from ._writing import Exporter
from .registry import WRITERS


def file_suffix(format: str) -> str:
    """The usual suffix of the format's files, or an empty string if its datasets are folders."""
    return _exporter(format).suffix


def write(source: StoredEpisodes, path: Path, format: str, *, lossy: bool = False) -> list[Path]:
    """Write `source` to `path`, and return the top-level paths that were made, with `path` first.

    A refusal comes before anything is written.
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
    if not lossy and (losses := exporter.losses(source)):
        raise InvalidRequest(
            f"Writing this dataset as {format} would lose: {'; '.join(losses)}. "
            "Set lossy to accept that, or choose d4rl, which keeps everything."
        )
    return exporter.write(source, path)


def _exporter(format: str) -> Exporter:
    if format not in WRITERS:
        raise InvalidRequest(f"The format {format!r} cannot be written; choose from {', '.join(WRITERS)}.")
    return WRITERS[format]
