"""Reads CSV files as people save them, with any common delimiter, decimal commas, titles and empty rows."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import numpy as np

from replayserve.errors import BadFile

from ...model import Array

_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 50
_MAX_LINE = 16 << 20
_BLOCK_CELLS = 100_000
_MAY_GROUP_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")


@dataclass(frozen=True)
class CsvFile:
    path: Path
    delimiter: str
    header_row: int  # Rows are counted from 1, as editors show them.
    names: list[str]  # These are as the file has them. An unnamed column has an empty string.

    @classmethod
    def find(cls, path: Path, is_header: Callable[[list[str]], bool]) -> "CsvFile | None":
        """Look near the top of the file for a row and a delimiter that give names which pass `is_header`."""
        with _open(path) as text:
            for row, line in enumerate(islice(_lines(text), _MAX_TITLE_ROWS), 1):
                for delimiter in filter(line.__contains__, _DELIMITERS):
                    try:
                        names = [name.strip() for name in next(_reader([line], delimiter))]
                    except csv.Error:  # With the wrong delimiter, a wide header is one oversized cell.
                        continue
                    if is_header(names):
                        while not names[-1]:
                            names.pop()
                        return cls(path, delimiter, row, names)
        return None

    def blocks(self) -> Iterator[tuple[list[int], list[list[str]]]]:
        """Yield (row numbers, rows) for the rows below the header that are not empty.

        Each row is padded or cut to one cell per name.
        """
        rows = self._rows()
        while block := list(islice(rows, max(1, _BLOCK_CELLS // len(self.names)))):
            yield [number for number, _ in block], [cells for _, cells in block]

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        width = len(self.names)
        with _open(self.path) as text:
            reader = _reader(islice(_lines(text), self.header_row, None), self.delimiter)
            for cells in reader:
                number = self.header_row + reader.line_num  # type: ignore[attr-defined]
                if not any(map(str.strip, cells)):
                    continue
                if len(cells) > width and any(map(str.strip, cells[width:])):
                    problem = f"has {len(cells)} cells in row {number} but {width} in its header"
                    remedy = "; with decimal commas, save it with semicolons between cells"
                    raise BadFile(problem + remedy if self.delimiter == "," else problem)
                yield number, cells if len(cells) == width else (cells + [""] * width)[:width]


def _open(path: Path) -> TextIO:
    return path.open(encoding="utf-8-sig", errors="replace", newline="")


def _lines(text: TextIO) -> Iterator[str]:
    while line := text.readline(_MAX_LINE):
        if len(line) == _MAX_LINE:
            raise BadFile(f"has a line of more than {_MAX_LINE:,} characters")
        yield line


def _reader(lines: Iterator[str] | list[str], delimiter: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


class NumberParser:
    """Reads decimal points and decimal commas, and notices where one might group thousands instead."""

    def __init__(self, csv_file: CsvFile) -> None:
        self._names = csv_file.names
        self._usual_mark = "," if csv_file.delimiter == ";" else "."
        # These marks were seen in a cell where they can only mark decimals, such as 0,5.
        self._decimal_marks: set[str] = set()
        # For each mark, this describes the first cell that could be read both ways, such as 1,234.
        self._doubts: dict[str, str] = {}

    def parse(self, numbers: list[int], rows: list[list[str]], columns: Sequence[int]) -> Array:
        """The given columns as a float64 array of shape (rows, columns). `numbers` are for messages."""
        cells = list(chain.from_iterable([row[column] for column in columns] for row in rows))

        def place(i: int) -> str:
            return f"row {numbers[i // len(columns)]}, column {self._names[columns[i % len(columns)]]!r}"

        joined = "".join(cells)
        plain = cells if joined.isascii() and "," not in joined else [_as_python(cell) for cell in cells]
        try:
            if "_" in joined:  # Python would read 1_0 as 10.
                raise ValueError
            values = np.fromiter(map(float, plain), np.float64, len(cells))
        except ValueError:
            i = next(i for i, cell in enumerate(plain) if not _is_number(cell))
            what = repr(cells[i][:60]) if cells[i].strip() else "an empty cell"
            raise BadFile(f"has {what} in {place(i)}, where a plain number is needed") from None
        for mark in {".", ","} - self._decimal_marks:
            for i, cell in enumerate(cells if mark in joined else ()):
                if mark in cell and not _MAY_GROUP_THOUSANDS.fullmatch(cell.strip()):
                    self._decimal_marks.add(mark)
                    break
                if mark in cell and mark not in self._doubts:
                    self._doubts[mark] = f"{cell.strip()!r} in {place(i)}"
        return values.reshape(len(rows), len(columns))

    def refuse_ambiguity(self) -> None:
        """Refuse the file if a point or comma could mark either decimals or thousands.

        Call this after the last block, because any cell of the file can settle what a mark means.
        """
        seen = self._decimal_marks | self._doubts.keys()
        for mark, cell in sorted(self._doubts.items()):
            if mark not in self._decimal_marks and seen != {self._usual_mark}:
                raise BadFile(
                    f"has {cell}, where {mark!r} could mark decimals or thousands; save it with decimal "
                    "points, no thousands separators, and commas between cells"
                )


def _as_python(cell: str) -> str:
    return cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return "_" not in cell
