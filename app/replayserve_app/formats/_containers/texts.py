"""Arrays of strings, in whichever of its several dtypes a container keeps them."""

from collections.abc import Iterator

import h5py

from ...model import Array, Column
from ...schema import text_flaw
from .rows import TEXT_DTYPE, Rows, as_strings


def holds_text(rows: Rows) -> bool:
    return rows.is_text or rows.dtype.kind == "U" or h5py.check_string_dtype(rows.dtype) is not None


def flaw_of_text(name: str, rows: Rows, steps: int) -> str | None:
    """Why `rows` cannot be a text column. A container's strings are read for this, as they may be binary."""

    def strings() -> Iterator[str]:
        for block in () if rows.is_text else as_text(rows).blocks():
            yield from block

    try:
        return text_flaw(name, rows.shape, steps, strings())
    except UnicodeDecodeError:
        return "is neither numeric nor text in UTF-8"


def as_text(rows: Rows) -> Rows:
    """Rows that have one string each, as `str`."""

    def convert(block: Array) -> Array:
        values = block.ravel().tolist()
        return as_strings(value.decode() if isinstance(value, bytes) else value or "" for value in values)

    return rows if rows.is_text else rows.map(convert, Column(TEXT_DTYPE, ()))
