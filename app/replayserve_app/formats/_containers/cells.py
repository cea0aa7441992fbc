"""Turns a column of Arrow cells into numbers. Import this late, as pyarrow is slow to load."""

import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from replayserve.errors import BadFile

from ...model import Array

_BLANKS = pa.array(["", "None", "null", "NA"])
_TRUE, _FALSE = pa.array(["true", "yes", "1", "1.0"]), pa.array(["false", "no", "0", "0.0"])
_MAY_GROUP_THOUSANDS = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
_SURELY_GROUPED = {
    separator: rf"^[-+]?[1-9][0-9]{{0,2}}({separator}[0-9]{{3}})+{rest}$"
    for separator, rest in (
        (",", r"(,[0-9]{3}|\.[0-9]+)"),
        (r"\.", r"(\.[0-9]{3}|,[0-9]+)"),
        ("[\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]", "([.,][0-9]+)?"),
    )
}
_HAS_ONLY_NUMBERS = r"(?i)^[-+\[\](),\s.e0-9]*[0-9][-+\[\](),\s.e0-9]*$|^(true|false)$"
_LIST_START = re.compile(r"\[|\(.*, |\(.*,\)|(array|tensor)\(")  # An accountant's (0.5) is no tuple.
# What NumPy and torch print around their numbers.
_WRAPPERS = r"\b(array|tensor|np\.[a-z]+[0-9]*)\(|, *(dtype|device|grad_fn|shape)=.*|[()]"
_UNITS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


class NotNumbers(Exception):
    """The cell in the row `index` is no number, nor a list of them."""

    def __init__(self, index: int) -> None:
        self.index = index


class Unusable(Exception):
    """The message has words that can follow the column's name."""


@dataclass
class Numbers:
    """`values` has an item for each cell, or with `lengths`, the items of all the cells' lists end to end.

    A blank cell has a zero, or a list of no items.
    """

    values: Array
    blank: Array
    lengths: Array | None = None


def is_list(kind: Any) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def is_string(kind: Any) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def flattened(name: str, cells: Any) -> dict[str, Any]:
    """Plain columns. Each member of a struct, or of the structs in a list, is one under `name/member`."""
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.combine_chunks()
    kind = cells.type
    if isinstance(kind, pa.FixedShapeTensorType):
        items = cells.storage.flatten()
        for size in reversed(kind.shape[1:]):
            items = pa.FixedSizeListArray.from_arrays(items, size)
        return {name: _relisted(np.where(_nulls(cells), 0, kind.shape[0]), items)}
    if isinstance(kind, pa.BaseExtensionType):
        return flattened(name, cells.storage)
    if pa.types.is_dictionary(kind):
        return flattened(name, cells.dictionary_decode())
    if pa.types.is_struct(kind):
        members = zip(kind, cells.flatten(), strict=True)
        return {
            key: each
            for member, rows in members
            for key, each in flattened(f"{name}/{member.name}", rows).items()
        }
    if is_list(kind) and pa.types.is_struct(kind.value_type):
        return {
            key: _relisted(_lengths(cells), items) for key, items in flattened(name, cells.flatten()).items()
        }
    return {name: cells}


def _relisted(lengths: Array, items: Any) -> Any:
    return pa.LargeListArray.from_arrays(np.append(0, np.cumsum(lengths)), items)


def _nulls(cells: Any) -> Array:
    return _as_numpy(cells.is_null()) if cells.null_count else np.zeros(len(cells), bool)


def _lengths(cells: Any) -> Array:
    return _as_numpy(pc.list_value_length(cells).fill_null(0))


def _as_numpy(cells: Any) -> Array:
    return cells.to_numpy(zero_copy_only=False)


def typed_numbers(cells: Any, *, may_be_quoted: bool) -> Numbers:
    """Cells that the file holds as numbers, times or nested lists of those. Times become seconds."""
    if not is_list(cells.type):
        return Numbers(_scalars(cells, 0), _nulls(cells))
    lengths, items, shape = _lengths(cells), cells.flatten(), []
    count = len(items)
    while is_list(items.type):
        if len(sizes := np.unique(_lengths(items))) > 1:
            raise Unusable("has lists of unequal length inside one cell, or in one place of several")
        shape.append(int(sizes[0]) if len(sizes) else 0)
        items = items.flatten()
    with suppress(pa.ArrowInvalid):
        items = items.cast(pa.float64()) if may_be_quoted and is_string(items.type) else items
    if items.null_count and not pa.types.is_floating(items.type) and not is_string(items.type):
        items = items.cast(pa.float64(), safe=False)  # JSON has no NaN, so writers put null in its place.
    return Numbers(_scalars(items, np.nan).reshape(count, *shape), lengths == 0, lengths)


def _scalars(cells: Any, blank: float) -> Array:
    kind = cells.type
    if pa.types.is_null(kind):
        return np.zeros(len(cells), bool)
    if pa.types.is_date(kind):
        return _scalars(cells.cast(pa.timestamp("s"), safe=False), blank)
    if hasattr(kind, "unit"):
        ticks = cells.view(pa.int64() if kind.bit_width == 64 else pa.int32())
        return _scalars(ticks, blank) / _UNITS_PER_SECOND[kind.unit]
    if pa.types.is_decimal(kind):
        return _scalars(cells.cast(pa.float64()), blank)
    if pa.types.is_floating(kind):
        return np.where(_nulls(cells), blank, _as_numpy(cells)) if cells.null_count else _as_numpy(cells)
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return _as_numpy(cells.fill_null(pa.scalar(0).cast(kind)))
    raise Unusable("has more than one string in a row" if is_string(kind) else f"is not numeric ({kind})")


def has_numbers(cells: Any) -> bool:
    """Whether any of these strings looks like a number, a flag or a list of numbers."""
    return bool(pc.any(pc.match_substring_regex(cells, _HAS_ONLY_NUMBERS)).as_py())


class NumberParser:
    """Reads the numbers, flags and lists in one file's strings.

    It takes decimal points and decimal commas, and notices where one might group thousands instead.
    """

    def __init__(self, usual_mark: str = ".") -> None:
        self._usual_mark = usual_mark
        # These marks were seen in a cell where they can only mark decimals, such as 0,5.
        self._decimal_marks: set[str] = set()
        # For each mark, this describes the first cell that could be read both ways, such as 1,234.
        self._doubts: dict[str, str] = {}

    def parse(self, cells: Any, name: str, row_numbers: Array) -> Numbers:
        """`name` and `row_numbers` are for messages."""
        with suppress(pa.ArrowInvalid):  # Most columns are clean, and need nothing else.
            values = _exact(cells, _scalars(cells.cast(pa.float64()), 0))
            self._note_marks(".", cells, name, row_numbers)
            return Numbers(values, _nulls(cells))
        cells = pc.utf8_trim(pc.utf8_trim_whitespace(cells.fill_null("")), '"')
        is_blank = pc.is_in(cells, _BLANKS)
        blank = _as_numpy(is_blank)
        if blank.all():
            return Numbers(np.zeros(len(cells), bool), blank)
        if _LIST_START.match(cells[int(np.argmin(blank))].as_py()):
            return _lists(pc.if_else(is_blank, "", cells))
        cells = pc.if_else(is_blank, "0", cells)
        words = pc.ascii_lower(cells)
        is_true = _as_numpy(pc.is_in(words, _TRUE))
        is_flag = is_true | _as_numpy(pc.is_in(words, _FALSE))
        if is_flag.all() and pc.any(pc.ascii_is_alpha(words)).as_py():
            return Numbers(is_true, blank)
        cells = _without_thousands(cells)
        plain = pc.replace_substring(pc.replace_substring(cells, ",", "."), "\N{MINUS SIGN}", "-")
        values = _exact(plain, _floats(plain))
        for mark in ".,":
            self._note_marks(mark, cells, name, row_numbers)
        return Numbers(values, blank)

    def _note_marks(self, mark: str, cells: Any, name: str, row_numbers: Array) -> None:
        if mark in self._decimal_marks or not len(
            marked := pc.indices_nonzero(pc.match_substring(cells, mark))
        ):
            return
        if not pc.all(pc.match_substring_regex(cells.take(marked), _MAY_GROUP_THOUSANDS)).as_py():
            self._decimal_marks.add(mark)
        first = marked[0].as_py()
        self._doubts.setdefault(
            mark, f"{cells[first].as_py()!r} in row {row_numbers[first]}, column {name!r}"
        )

    def refuse_ambiguity(self) -> None:
        """Refuse the file if a point or comma could mark either decimals or thousands.

        Call this after the last block, because any cell of the file can settle what a mark means.
        """
        for mark, cell in sorted(self._doubts.items()):
            if mark not in self._decimal_marks and self._doubts.keys() != {self._usual_mark}:
                raise BadFile(
                    f"has {cell}, where {mark!r} could mark decimals or thousands; save it with decimal "
                    "points, no thousands separators, and commas between cells"
                )


def _without_thousands(cells: Any) -> Any:
    """Remove separators that can only group thousands, as in 1,234.5 and 1.234.567, or no-break spaces."""
    for separator, pattern in _SURELY_GROUPED.items():
        if pc.any(is_grouped := pc.match_substring_regex(cells, pattern)).as_py():
            cells = pc.if_else(is_grouped, pc.replace_substring_regex(cells, separator, ""), cells)
    return cells


def _floats(cells: Any) -> Array:
    with suppress(pa.ArrowInvalid):
        return _as_numpy(cells.cast(pa.float64()))
    values = np.empty(len(cells))  # Python finds the cell at fault, and knows a few more ways to spell one.
    for index, cell in enumerate(cells.to_pylist()):
        try:
            values[index] = float(cell.replace("_", "?"))  # It would read 1_0 as 10.
        except ValueError:
            raise NotNumbers(index) from None
    return values


def _exact(cells: Any, values: Array) -> Array:
    """Integers that float64 would round, such as ids and times in nanoseconds, are parsed as integers."""
    if (np.abs(values) >= 2.0**53).any():
        with suppress(pa.ArrowInvalid):
            return _scalars(cells.cast(pa.int64()), 0)
    return values


def _lists(cells: Any) -> Numbers:
    """Lists and tuples as JSON, Python, NumPy and torch print them."""
    is_list_or_blank = _as_numpy(pc.match_substring_regex(cells, r"(?s)^$|[\])]$"))
    if not is_list_or_blank.all():
        raise NotNumbers(int(np.argmin(is_list_or_blank)))
    if pc.any(pc.match_substring(cells, "(")).as_py():
        cells = pc.replace_substring_regex(cells, _WRAPPERS, "")
    spaced = cells
    for separator in "[],":
        spaced = pc.replace_substring(spaced, separator, " ")
    spaced = pc.ascii_trim_whitespace(spaced)
    words = pc.ascii_split_whitespace(pc.if_else(pc.equal(spaced, ""), pa.scalar(None, spaced.type), spaced))
    counts, items = _lengths(words), words.flatten()
    if not len(items):
        return Numbers(np.empty(0), counts == 0, counts)
    for word, number in (("true", "1"), ("false", "0")) if pc.any(pc.ascii_is_alpha(items)).as_py() else ():
        items = pc.replace_substring(pc.ascii_lower(items), word, number)
    try:
        values = _floats(items)
    except NotNumbers as error:
        raise NotNumbers(int(np.searchsorted(np.cumsum(counts), error.index, side="right"))) from None
    inner = _inner_shape(cells[int(np.argmax(counts > 0))].as_py())
    lengths, odd = np.divmod(counts, prod(inner))
    brackets = _as_numpy(pc.count_substring(cells, "["))
    if inner:
        odd |= (counts > 0) & (brackets != 1 + lengths * sum(prod(inner[:i]) for i in range(len(inner))))
    else:
        odd |= brackets > 1
    if odd.any():
        raise NotNumbers(int(np.argmax(odd)))
    return Numbers(values.reshape(-1, *inner), counts == 0, lengths)


def _inner_shape(cell: str) -> list[int]:
    """The shape of one item of a nested list, going by how many numbers precede its closing brackets."""
    depth = re.sub(r"[^\[\s].*", "", cell, flags=re.DOTALL).count("[")
    heads = (re.split(r"\]\s*" * level, cell)[0] for level in range(1, depth))
    sizes = [1, *(max(1, len(re.findall(r"[^\[\],\s]+", head))) for head in heads)]
    return [max(1, outer // inner) for inner, outer in pairwise(sizes)][::-1]
