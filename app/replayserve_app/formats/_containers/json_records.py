"""Turns the records of a JSON file into columns. Import this late, as pyarrow is slow to load."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from replayserve.errors import BadFile

from .lines import open_text
from .table_reading import Batch

_BLOCK_BYTES = 4 << 20
_BLOCK_RECORDS = 10_000


def _has_record(line: str) -> bool:
    return not line.isspace() and not line.lstrip().startswith(("#", "//", "```"))


def has_a_record_per_line(path: Path) -> bool:
    with open_text(path) as text:
        lines = [line.strip() for line in islice(filter(_has_record, text), 2)]
    return len(lines) == 2 and lines[0].startswith("{") and lines[0].endswith("}")


def line_batches(path: Path) -> Iterator[Batch]:
    with open_text(path) as text:
        number = 1
        while block := text.readlines(_BLOCK_BYTES):
            numbers = [i for i, line in enumerate(block, number) if _has_record(line)]
            lines = [block[i - number] for i in numbers]
            number += len(block)
            columns = _typed_columns(lines) or _columns(list(map(_record, lines, numbers)))
            yield Batch(columns, np.array(numbers))


def _typed_columns(lines: list[str]) -> dict[str, Any] | None:
    """None if a line is malformed, or if a key's values are of several types."""
    data = "".join(lines).encode()
    options = pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1)
    with suppress(pa.ArrowInvalid):
        table = pyarrow.json.read_json(pa.BufferReader(data), options)
        if dates := [(each.name, pa.string()) for each in table.schema if pa.types.is_timestamp(each.type)]:
            as_text = pyarrow.json.ParseOptions(explicit_schema=pa.schema(dates))
            table = pyarrow.json.read_json(pa.BufferReader(data), options, as_text)
        if table.num_rows == len(lines):
            return dict(zip(table.column_names, table.columns, strict=True))
    return None


def _record(line: str, number: int) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:
        raise BadFile(f"is not JSON in row {number}, at character {error.pos + 1}: {error.msg}") from None
    if not isinstance(record, dict):
        raise BadFile(f"has {line.strip()[:60]!r} in row {number}, where a JSON object is needed")
    return record


def _columns(records: list[dict[str, Any]], prefix: str = "") -> dict[str, Any]:
    """Values of several types become their JSON text, which is parsed like a CSV file's cells."""
    columns: dict[str, Any] = {}
    for key in dict.fromkeys(key for record in records for key in record):
        values = [record.get(key) for record in records]
        if all(value is None or isinstance(value, dict) for value in values):
            columns |= _columns([value or {} for value in values], f"{prefix}{key}/")
            continue
        try:
            columns[prefix + key] = pa.array(values)
        except (pa.ArrowException, OverflowError, UnicodeError):
            texts = (each if each is None or isinstance(each, str) else json.dumps(each) for each in values)
            columns[prefix + key] = pa.array(
                [text and text.encode(errors="replace") for text in texts], pa.string()
            )
    return columns


def document_batches(path: Path) -> Iterator[Batch]:
    """A file that is one JSON document, which has to fit in memory."""
    try:
        with open_text(path) as text:
            records = _records_in(json.load(text))
    except json.JSONDecodeError as error:
        raise BadFile(f"is not JSON in row {error.lineno}, at character {error.colno}: {error.msg}") from None
    for start in range(0, len(records), _BLOCK_RECORDS):
        block = records[start : start + _BLOCK_RECORDS]
        yield Batch(_columns(block), start + 1 + np.arange(len(block)))


def _records_in(document: Any) -> list[dict[str, Any]]:
    if isinstance(document, list):
        return [record if isinstance(record, dict) else {"steps": record} for record in document]
    lists = [value for value in document.values() if isinstance(value, list) and value]
    if len(lists) == 1 and all(isinstance(record, dict) for record in lists[0]):
        return lists[0]
    # pandas writes {column: {row: value}} unless it is told otherwise.
    if all(isinstance(rows, dict) and all(map(str.isdecimal, rows)) for rows in document.values()):
        rows = dict.fromkeys(row for column in document.values() for row in column)
        return [{name: column.get(row) for name, column in document.items()} for row in rows]
    return [document]
