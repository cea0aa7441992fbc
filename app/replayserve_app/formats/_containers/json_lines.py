"""Tells JSON from other text, and reads its records as a Table."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from .input import Input
from .lines import open_text
from .table import FILE_LINES, Table

_GLANCE = 1 << 16
_START = re.compile(r'(\s*(#|//|```).*\n)*[\s\[]*\{\s*["}]')
_KEY = re.compile(r'"([^"\\\n]{1,100})"\s*:\s*(.?)')


def _start(path: Path) -> str:
    with open_text(path) as text:
        return text.read(_GLANCE)


def is_json(path: Path) -> bool:
    return _START.match(_start(path)) is not None


def first_keys(path: Path) -> dict[str, str]:
    """The keys near the top of a JSON file, at any depth, each with the first character of a value."""
    return dict(_KEY.findall(_start(path)))


def json_table(file: Input, is_parsed: Callable[[str], bool]) -> Table:
    """A row for each line, or for each record of a single document. `is_parsed` is that of `read_table`."""
    from . import json_records  # These are imported late, because pyarrow is slow to load.
    from .table_reading import read_table

    by_line = json_records.has_a_record_per_line(file.path)
    batches = json_records.line_batches if by_line else json_records.document_batches
    table = read_table(file, lambda: batches(file.path), is_parsed, untyped=True)
    return replace(table, row_numbering=FILE_LINES if by_line else "records of the file, from 1")
