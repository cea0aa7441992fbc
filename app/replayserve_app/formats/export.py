"""Writing a dataset in a named format, unless that would lose something."""

from pathlib import Path

from replayserve.errors import InvalidRequest

from ..model import StoredEpisodes
from ..schema import name_flaw
from ._writing import Exporter
from .registry import WRITERS


def file_suffix(format: str) -> str:
    """Empty for a format whose datasets are folders."""
    return _exporter(format).suffix


def write(source: StoredEpisodes, path: Path, format: str, *, lossy: bool = False) -> list[Path]:
    """Returns the top-level paths written, `path` first. A refusal comes before anything is written."""
    exporter = _exporter(format)
    if not len(source.episodes):
        raise InvalidRequest("The dataset has no episodes to write.")
    for name in filter(name_flaw, source.header.columns):  # release 0.1.0 let these in through buffers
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
