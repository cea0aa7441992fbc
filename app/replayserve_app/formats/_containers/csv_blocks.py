"""Splits the lines of a CSV file into cells. Import this late, as pyarrow is slow to load."""

import io
import re
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from replayserve.errors import BadFile

from ...model import Array
from .lines import split_rows
from .table_reading import Batch

_TOTALS = re.compile(r"(grand )?(totals?|sum|summe|mean|average):?", re.IGNORECASE)


def parse_block(names: list[str], delimiter: str, lines: list[str], first_number: int) -> Batch:
    """The named columns as strings, without empty rows and repeats of the header."""
    text = "".join(lines)
    if not text.endswith("\n"):
        text += "\n"
    width = len(names)
    trailing = len(lines[0].rstrip("\n")) - len(lines[0].rstrip("\n").rstrip(delimiter))
    columns = (
        _even_columns(text, delimiter, width)
        or (trailing and _even_columns(text, delimiter, width + trailing))
        or _uneven_columns(text, delimiter, width)
    )
    numbers = first_number + np.arange(len(columns[0]))
    if len(numbers) < len(lines):
        inner_lines = sum(pc.count_substring(cells, "\n").to_numpy() for cells in columns)
        numbers[1:] += np.cumsum(inner_lines)[:-1]
    if text.count('"') % 2 and any(cells[-1].as_py().endswith("\n") for cells in columns):
        raise BadFile(f"has a quote in row {numbers[-1]} that is never closed")

    if len(columns) > width and not (fits := _rows_of(columns[width:], [""] * len(columns))).all():
        row = int(np.argmin(fits))
        count = len(next(split_rows(lines[numbers[row] - first_number :], delimiter)))
        problem = f"has {count} cells in row {numbers[row]} but {width} in its header"
        remedy = "; with decimal commas, save it with semicolons between cells"
        raise BadFile(problem + remedy if delimiter == "," else problem)
    columns = columns[:width]
    kept = ~(_rows_of(columns, [""] * width) | _rows_of(columns, names))
    if not kept.all():
        columns, numbers = [cells.filter(pa.array(kept)) for cells in columns], numbers[kept]
    if len(numbers) and _ends_in_totals(columns):
        raise BadFile(f"has totals in row {numbers[-1]}, which are no step; remove that row")
    if 2 * lines[0].count(f"{delimiter} ") >= width:  # A space after each delimiter is no part of the cells.
        columns = [pc.utf8_ltrim(cells, " ") for cells in columns]
    return Batch({name: cells for name, cells in zip(names, columns, strict=True) if name}, numbers)


def _ends_in_totals(columns: list[Any]) -> bool:
    """Whether the last row begins with a word such as Total, which no other row has there."""
    cells = next(cells for cells in columns if cells[-1].as_py().strip() or cells is columns[-1])
    return (
        bool(_TOTALS.fullmatch(cells[-1].as_py().strip())) and pc.sum(pc.equal(cells, cells[-1])).as_py() == 1
    )


def _even_columns(text: str, delimiter: str, width: int) -> list[Any] | None:
    """The columns, if every row has `width` cells. That holds for whatever a program wrote."""
    if f'{delimiter} "' in text:  # To pyarrow, a quote that follows a space opens no quoted cell.
        return None
    data, places = text.encode(), list(map(str, range(width)))
    with suppress(pa.ArrowInvalid):
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=places),
            pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(places, pa.string())),
        )
        return [cells.combine_chunks() for cells in table.columns]
    return None


def _uneven_columns(text: str, delimiter: str, width: int) -> list[Any]:
    """Rows that are short or long, as in a file that was edited by hand. pyarrow could only drop them."""
    rows = list(split_rows(io.StringIO(text), delimiter))
    # What lies past the header's width matters only in that it must be empty, so it is one column.
    cut = [[*cells[:width], *[""] * (width - len(cells)), "".join(cells[width:])] for cells in rows]
    return [pa.array(cells, pa.string()) for cells in zip(*cut, strict=True)]


def _rows_of(columns: list[Any], texts: list[str]) -> Array:
    """Flag the rows whose cells are `texts`, but for spaces."""
    matches = np.ones(len(columns[0]), bool)
    for cells, text in zip(columns, texts, strict=False):
        matches &= pc.equal(pc.utf8_trim_whitespace(cells), text).to_numpy(zero_copy_only=False)
        if not matches.any():
            break
    return matches
