"""What every kind of host tells of its files."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass


class Changed(Exception):
    """A file is no longer the version that was listed."""

    def __init__(self) -> None:
        super().__init__("it changed while it was being downloaded")


class Refused(Exception):
    """The host answered, but not with the file, and asking again would not help."""


@dataclass
class Body:
    chunks: Iterator[bytes]
    start: int = 0  # where the first chunk belongs, which is 0 if the host cannot resume
    shows_cuts: bool = True  # false if a lost connection looks just like the file's end


@dataclass
class RemoteFile:
    name: str  # its path in the folder, as the host gave it, or "" if the URL names this file itself
    size: int | None
    version: str | None  # changes whenever the content does; None if the host gives nothing of the kind
    read: Callable[[int], AbstractContextManager[Body]]  # from an offset; it never gives another version
    can_resume: bool = True


Listing = list[RemoteFile]
