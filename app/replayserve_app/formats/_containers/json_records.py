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


def _first_two(path: Path) -> list[tuple[int, str]]:
    with open_text(path) as text:
        return list(islice(((i, line.strip()) for i, line in enumerate(text, 1) if _has_record(line)), 2))


def has_a_record_per_line(path: Path) -> bool:
    lines = [line for _, line in _first_two(path)]
    return len(lines) == 2 and lines[0].startswith("{") and lines[0].endswith("}")


def line_batches(path: Path) -> Iterator[Batch]:
    with open_text(path) as text:
        number, title = 1, _title_line(path)
        while block := text.readlines(_BLOCK_BYTES):
            numbers = [i for i, line in enumerate(block, number) if _has_record(line) and i != title]
            lines = [block[i - number] for i in numbers]
            number += len(block)
            columns = _typed_columns(lines) or _columns(list(map(_record, lines, numbers)))
            yield Batch(columns, np.array(numbers))


def _title_line(path: Path) -> int | None:
    """A first record that has none of the second's keys describes the run."""
    (number, first), (following, second) = _first_two(path)
    return number if _record(first, number).keys().isdisjoint(_record(second, following)) else None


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
    nested: dict[str, Any] = {
        name: value for name, value in document.items() if isinstance(value, list | dict) and value
    }
    lists = [value for value in nested.values() if isinstance(value, list)]
    if len(lists) == 1 and all(isinstance(record, dict) for record in lists[0]):
        return lists[0]
    # pandas writes {column: {row: value}} unless it is told otherwise.
    if nested and all(isinstance(rows, dict) and all(map(str.isdecimal, rows)) for rows in nested.values()):
        rows = dict.fromkeys(row for column in nested.values() for row in column)
        return [{name: column.get(row) for name, column in nested.items()} for row in rows]
    firsts = [value[0] if isinstance(value, list) else value for value in nested.values()]
    if len(firsts) > 1 and all(isinstance(each, dict) and each.keys() == firsts[0].keys() for each in firsts):
        return _records_in(list(nested.values()))  # Each episode or step is under a name of its own.
    has_uneven = any(len({len(each) for each in items if isinstance(each, list)}) > 1 for items in lists)
    if has_uneven and len(lists) == len(nested) and len(set(map(len, lists))) == 1:
        return [dict(zip(nested, episode, strict=True)) for episode in zip(*lists, strict=True)]
    return [document]
