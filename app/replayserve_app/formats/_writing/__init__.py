"""What all exporters share: `episodes` reads the data, and `losses` says what would be lost."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ...model import Header, StoredEpisodes


@dataclass(frozen=True)
class Exporter:
    """How to write a format. A format that can be written defines one under the name `EXPORTER`."""

    suffix: str  # It includes the dot, and is empty if a dataset is a folder.
    # Returns a phrase for each thing in the given steps that the format cannot hold. These need `lossy`.
    losses: Callable[[StoredEpisodes], list[str]]
    # Writes as much as the format holds, and returns the top-level paths that it made.
    write: Callable[[StoredEpisodes, Path], list[Path]]
    # Like `losses`, for what an export is not refused for but warns of, such as attributes and splits.
    minor_losses: Callable[[StoredEpisodes], list[str]] = lambda source: []
    # Returns the name, without the suffix, that the format's library wants the named dataset to have.
    stem: Callable[[str, Header], str] = lambda name, header: name
