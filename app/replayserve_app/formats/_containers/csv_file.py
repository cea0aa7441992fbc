"""Reads CSV files as people save them, with any common delimiter, decimal commas, titles and empty rows."""

import csv
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from .input import Input
from .lines import MAX_LINE, bounded_lines, open_text, split_rows
from .table import FILE_LINES, Table

_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 50
_BLOCK_BYTES = 4 << 20
_BLOCK_BYTES_PER_COLUMN = 4 << 10  # Each column of each block has a fixed cost, so wide files need more.


@dataclass(frozen=True)
class CsvFile:
    path: Path
    delimiter: str
    header_row: int  # Rows are counted from 1, as editors show them.
    names: list[str]  # These are as the file has them. An unnamed column has an empty string.

    @classmethod
    def candidates(cls, path: Path) -> Iterator["CsvFile"]:
        """Each row near the top of the file as its header, with each delimiter that the row has."""
        with open_text(path) as text:
            for row, line in enumerate(islice(bounded_lines(text), _MAX_TITLE_ROWS), 1):
                for delimiter in filter(line.__contains__, _DELIMITERS):
                    try:
                        names = [name.strip() for name in next(split_rows([line], delimiter))]
                    except csv.Error:  # With the wrong delimiter, a wide header is one oversized cell.
                        continue
                    while names and not names[-1]:
                        names.pop()
                    yield cls(path, delimiter, row, names)

    @classmethod
    def find(cls, path: Path, is_header: Callable[[list[str]], bool]) -> "CsvFile | None":
        return next((each for each in cls.candidates(path) if is_header(each.names)), None)

    def first_rows(self, count: int) -> list[list[str]]:
        """A glance at the rows below the header that are not empty, each with at least a cell per name."""
        with open_text(self.path) as text:
            rows = split_rows(islice(bounded_lines(text), self.header_row, None), self.delimiter)
            stripped = ([cell.strip() for cell in cells] for cells in rows)
            return [
                cells + [""] * (len(self.names) - len(cells))
                for cells in islice(filter(any, stripped), count)
            ]

    def table(self, file: Input, file_names: str | None = None) -> Table:
        """The named columns, as numbers, flags or lists where they can be. One may hold `file_names`."""
        from .csv_blocks import parse_block  # These are imported late, because pyarrow is slow to load.
        from .table_reading import read_table

        table = read_table(
            file,
            lambda: (parse_block(self.names, self.delimiter, *block) for block in self._blocks()),
            lambda name: name != file_names,
            unique_text=file_names,
            untyped=True,
            decimal_mark="," if self.delimiter == ";" else ".",
        )
        for name, count in Counter(filter(None, self.names)).items():
            if count > 1:
                table.arrays.pop(name, None)
                table.unusable[name] = "is in the header twice"
        return replace(table, row_numbering=FILE_LINES)

    def _blocks(self) -> Iterator[tuple[list[str], int]]:
        """Yield lines that hold whole rows, and the number of the first."""
        size = max(_BLOCK_BYTES, min(MAX_LINE, _BLOCK_BYTES_PER_COLUMN * len(self.names)))
        with open_text(self.path) as text:
            number, lines, nbytes, quotes = self.header_row + 1, [], 0, 0
            for line in islice(bounded_lines(text), self.header_row, None):
                lines.append(line)
                nbytes += len(line)
                quotes += line.count('"')
                # A quoted cell may span lines. But a lone quote may also be part of a word, as in 5" nail.
                if nbytes >= size and (quotes % 2 == 0 or nbytes >= size + MAX_LINE):
                    yield lines, number
                    number, lines, nbytes, quotes = number + len(lines), [], 0, 0
            if lines:
                yield lines, number
