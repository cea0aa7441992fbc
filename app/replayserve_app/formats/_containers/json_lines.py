"""Tells JSON from other text, and reads its records as a Table."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from .input import Input
from .lines import open_text
from .table import FILE_LINES, Table

_GLANCE = 1 << 16
_START = re.compile(r'[\s\[]*\{\s*["}]')
_KEY = re.compile(r'"([^"\\\n]{1,100})"\s*:')


def first_keys(path: Path) -> list[str] | None:
    """The keys near the top of a JSON file, at any depth. It is None for other text."""
    with open_text(path) as text:
        start = text.read(_GLANCE)
    return list(dict.fromkeys(_KEY.findall(start))) if _START.match(start) else None


def is_json(path: Path) -> bool:
    return first_keys(path) is not None


def json_table(file: Input, is_parsed: Callable[[str], bool]) -> Table:
    """A row for each line, or for each record of a single document. `is_parsed` is that of `read_table`."""
    from . import json_records  # These are imported late, because pyarrow is slow to load.
    from .table_reading import read_table

    by_line = json_records.has_a_record_per_line(file.path)
    batches = json_records.line_batches if by_line else json_records.document_batches
    table = read_table(file, lambda: batches(file.path), is_parsed, untyped=True)
    return replace(table, row_numbering=FILE_LINES if by_line else "records of the file, from 1")
