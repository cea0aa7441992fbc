"""The lines of a text file, and the cells of a line."""

import csv
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TextIO

from replayserve.errors import BadFile

MAX_LINE = 16 << 20


def open_text(path: Path) -> TextIO:
    return path.open(encoding="utf-8-sig", errors="replace")


def bounded_lines(text: TextIO) -> Iterator[str]:
    while line := text.readline(MAX_LINE):
        if len(line) == MAX_LINE:
            raise BadFile(f"has a line of more than {MAX_LINE:,} characters")
        yield line


def split_rows(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
