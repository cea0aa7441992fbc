"""Makes a Table from batches of Arrow columns. Import this late, as pyarrow is slow to load."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from replayserve.errors import BadFile

from ...model import Array, Column
from ...stopping import check_wanted
from .cells import (
    NotNumbers,
    NumberParser,
    Numbers,
    Unusable,
    flattened,
    has_numbers,
    is_string,
    typed_numbers,
)
from .input import Input
from .rows import TEXT_DTYPE, Rows, as_strings
from .selection import NO_ROW, taken
from .spool import Spool
from .table import Table, not_a_number

# The distinct strings of a text column are held in memory.
MAX_DISTINCT_STRINGS = 500_000


@dataclass
class Batch:
    """Consecutive rows. A column that other batches have and this one lacks is blank here."""

    columns: Mapping[str, Any]  # Each is an Arrow array.
    row_numbers: Array


def read_table(
    file: Input,
    batches: Callable[[], Iterable[Batch]],
    is_parsed: Callable[[str], bool],
    *,
    untyped: bool = False,
    decimal_mark: str = ".",
    unique_text: str | None = None,
) -> Table:
    """Strings are read as numbers where the column's name passes `is_parsed`, unless one of them is none.

    `batches` is called a second time if a column turns out to be text only after its first batch. If the file
    is `untyped`, floats are float32 where that is exact. The column `unique_text` may have any number of
    different strings.
    """
    rules = _Rules(is_parsed, untyped, decimal_mark, unique_text)
    reading = _Reading(file, rules, {})
    reading.add_all(batches())
    if any(column.is_incomplete for column in reading.columns.values()):
        known = {name: column.not_numbers for name, column in reading.columns.items() if column.is_text}
        reading = _Reading(file, rules, known)
        reading.add_all(batches())
    pa.default_memory_pool().release_unused()
    return reading.table()


@dataclass(frozen=True)
class _Rules:
    is_parsed: Callable[[str], bool]
    untyped: bool
    decimal_mark: str
    unique_text: str | None


class _Reading:
    """One pass over a file. `texts` are the columns known to be text, each with its `not_numbers`."""

    def __init__(self, file: Input, rules: _Rules, texts: Mapping[str, str | None]) -> None:
        self.file, self.rules, self._texts = file, rules, texts
        self.spool, self.parser = Spool(file), NumberParser(rules.decimal_mark)
        self.columns: dict[str, _Column] = {}
        self._row_numbers: list[Array] = []
        self.length = 0

    def add_all(self, batches: Iterable[Batch]) -> None:
        with self.spool:
            for batch in (batch for batch in batches if len(batch.row_numbers)):
                check_wanted()
                for outer, nested in batch.columns.items():
                    for name, cells in flattened(outer, nested).items():
                        self._column(name).add(cells, batch.row_numbers)
                self.length += len(batch.row_numbers)
                self._row_numbers.append(
                    batch.row_numbers.astype(np.min_scalar_type(batch.row_numbers.max()))
                )
            for column in self.columns.values():
                column.catch_up()

    def _column(self, name: str) -> "_Column":
        if name not in self.columns:
            column = self.columns[name] = _Column(name, self, self.rules.is_parsed(name))
            column.is_text, column.not_numbers = name in self._texts, self._texts.get(name)
        return self.columns[name]

    def table(self) -> Table:
        if not self.length:
            raise BadFile("has no steps: there are no rows below its header")
        self.parser.refuse_ambiguity()
        table = Table(
            {}, row_numbers=np.concatenate(self._row_numbers), untyped=self.rules.untyped, of_cells=True
        )
        groups = {name.rpartition("/")[0] for name in self.columns}
        for name, column in self.columns.items():
            if column.has_values or column.flaw or name not in groups:  # A null struct has no members.
                column.put_into(table)
        return table


class _Column:
    """What has been read of one column. Its values are in the spool, and for text those are codes."""

    def __init__(self, name: str, reading: _Reading, is_parsed: bool) -> None:
        self._name, self._reading, self._is_parsed = name, reading, is_parsed
        self.is_text = self.is_incomplete = self.has_values = False
        self.flaw: str | None = None
        self.not_numbers: str | None = None
        self._length = 0
        self._blanks: list[tuple[int, int, Array]] = []  # Each is a batch's first row, row count and bits.
        self._lengths: list[Array] = []  # If the cells are lists, these are their lengths.
        self._shape: tuple[int, ...] | None = (
            None  # This is (), or a list's length as 0 and its items' shape.
        )
        self._codes = {"": 0}
        self._fits_float32 = self._is_whole = True
        self._has_integers = self._has_floats = False

    def add(self, cells: Any, row_numbers: Array) -> None:
        if self.flaw or self.is_incomplete:
            return
        try:
            numbers = None if self.is_text else self._numbers(cells, row_numbers)
            if numbers is None and self.has_values and not self.is_text:
                self.is_text = self.is_incomplete = True
            elif numbers is None:
                self.is_text = True
                self._store(self._encoded(cells))
            elif not numbers.blank.all():
                self._store(numbers)
        except Unusable as flaw:
            self.flaw = str(flaw)

    def _numbers(self, cells: Any, row_numbers: Array) -> Numbers | None:
        """None if the cells are text."""
        if not is_string(cells.type):
            return typed_numbers(cells, may_be_quoted=self._is_parsed)
        if not self._is_parsed:
            return None
        try:
            return self._reading.parser.parse(cells, self._name, row_numbers)
        except NotNumbers as error:
            if self.has_values or has_numbers(cells):
                self.not_numbers = not_a_number(
                    cells[error.index].as_py(), row_numbers[error.index], self._name
                )
            return None

    def _encoded(self, cells: Any) -> Numbers:
        if pa.types.is_nested(cells.type):
            raise Unusable("has both text and lists")
        encoded = cells.cast(pa.large_string()).fill_null("").dictionary_encode()
        known = [self._codes.setdefault(text, len(self._codes)) for text in encoded.dictionary.to_pylist()]
        if len(self._codes) > MAX_DISTINCT_STRINGS and self._name != self._reading.rules.unique_text:
            self._codes.clear()
            raise Unusable(f"has more than {MAX_DISTINCT_STRINGS:,} different strings")
        codes = np.array(known, np.int32)[encoded.indices.to_numpy()]
        return Numbers(codes, codes == 0)

    def _store(self, numbers: Numbers) -> None:
        values, lengths = numbers.values, numbers.lengths
        shape = () if lengths is None else (0, *values.shape[1:])
        if self._shape not in (None, shape):
            raise Unusable("has cells of different shapes")
        self._shape, self.has_values = shape, True
        self.catch_up()
        if numbers.blank.any():
            self._blanks.append((self._length, len(numbers.blank), np.packbits(numbers.blank)))
        if lengths is not None:
            is_even = (lengths == lengths[0]).all()
            self._lengths.append(np.broadcast_to(int(lengths[0]), len(lengths)) if is_even else lengths)
        self._length += len(numbers.blank)
        self._reading.spool.append(
            self._name, self._narrowed(values) if self._reading.rules.untyped else values
        )

    def _narrowed(self, values: Array) -> Array:
        self._has_integers |= values.dtype.kind == "i"
        if values.dtype.kind != "f":
            self._fits_float32 &= bool((np.abs(values) <= 2**24).all())
            return values
        self._has_floats = True
        self._is_whole = self._is_whole and bool(((values == np.floor(values)) & (abs(values) < 2**53)).all())
        with np.errstate(over="ignore"):
            narrow = values.astype(np.float32)
        fits = np.array_equal(narrow, values, equal_nan=True)
        self._fits_float32 &= fits
        return narrow if fits else values

    def catch_up(self) -> None:
        """Fill in the rows of the batches in which this column was absent or blank."""
        missing = self._reading.length - self._length
        if missing and self.has_values:
            self._blanks.append((self._length, missing, np.packbits(np.ones(missing, bool))))
            if self._shape:
                self._lengths.append(np.broadcast_to(0, missing))
            else:
                self._reading.spool.append(self._name, np.zeros(missing, bool))
            self._length += missing

    def _dtype(self) -> np.dtype[Any] | None:
        if not self._has_floats:
            return None
        if self._has_integers and self._is_whole and not self._fits_float32:
            return np.dtype(np.int64)
        return np.dtype(np.float32 if self._fits_float32 else np.float64)

    def put_into(self, table: Table) -> None:
        name = self._name
        if self.not_numbers:
            table.not_numbers[name] = self.not_numbers
        if self.flaw or not self.has_values:
            table.unusable[name] = self.flaw or "has only empty cells"
            return
        blank = np.zeros(self._length, bool)
        for start, count, bits in self._blanks:
            blank[start : start + count] = np.unpackbits(bits, count=count)
        if self._blanks:
            table.blanks[name] = np.packbits(blank)
        rows = self._reading.spool.rows(name, self._dtype())
        if self.is_text:
            rows = rows.map(as_strings(self._codes).__getitem__, Column(TEXT_DTYPE, ()))
        elif self._shape:
            sizes = {int(size) for lengths in self._lengths for size in np.unique(lengths)} - {0}
            if len(sizes) > 1:
                table.lengths[name] = np.concatenate(self._lengths)
            else:
                rows = self._in_lists(rows, sizes.pop(), blank)
        table.arrays[name] = rows

    def _in_lists(self, items: Rows, size: int, blank: Array) -> Rows:
        lists = items.in_lists(size)
        if not self._blanks:
            return lists
        return taken(lists, np.where(blank, NO_ROW, np.cumsum(~blank) - 1), self._reading.file.scratch)
