"""Named arrays, with what a table knows about them beyond their values."""

from dataclasses import dataclass, field

import numpy as np

from replayserve.errors import BadFile

from ...model import Array
from .rows import Rows

FILE_ROWS = "rows of the file, from 0"
FILE_LINES = "rows of the file, from 1"


@dataclass
class Table:
    """Only `arrays` is needed, so the arrays of an HDF5 or .npz file make a Table too.

    Attributes:
        lengths: For a column whose cells are lists of unequal length, the length of each. Its array then has
            the lists' items end to end.
        blanks: For a column with empty cells, a bit for each row, as `np.packbits` gives them. The array has
            zeros in those rows.
        unusable: The columns that have no array, each with words that can follow its name to say why.
        left_out: The same for arrays that are no columns at all, and so can have no role.
        not_numbers: For a column that has text among its numbers, the refusal that names the first such cell.
        row_numbers: What messages call each row, if that is not its place from 0.
        untyped: Whether the file cannot be trusted to tell integers from floats.
        of_cells: Whether the file has rows and columns, so that several columns may spell one vector.
    """

    arrays: dict[str, Rows]
    lengths: dict[str, Array] = field(default_factory=dict)
    blanks: dict[str, Array] = field(default_factory=dict)
    unusable: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    not_numbers: dict[str, str] = field(default_factory=dict)
    row_numbers: Array | None = None
    row_numbering: str = FILE_ROWS
    untyped: bool = False
    of_cells: bool = False

    @property
    def names(self) -> list[str]:
        return [*self.arrays, *self.unusable]

    def blank(self, name: str) -> Array:
        """Flag the rows of a column whose cell is empty."""
        length = self.arrays[name].length
        if name not in self.blanks or name in self.lengths:
            return np.zeros(length, bool)
        return np.unpackbits(self.blanks[name], count=length).view(bool)

    def numbers(self, rows: Array) -> Array:
        """What messages call these rows."""
        return rows if self.row_numbers is None else self.row_numbers[rows]

    def row_number(self, row: int) -> int:
        return int(self.numbers(np.asarray(row)))

    def require_usable(self, name: str) -> None:
        if name in self.unusable:
            raise BadFile(
                self.not_numbers.get(name) or f"cannot be used: {name!r:.100} {self.unusable[name]}"
            )

    def require_numbers(self, name: str) -> None:
        """Refuse a column that has text or is unusable. Empty cells are for `require_filled`."""
        self.require_usable(name)
        if name in self.not_numbers:
            raise BadFile(self.not_numbers[name])
        if (rows := self.arrays[name]).is_text:
            raise BadFile(not_a_number(rows.open()(0, 1)[0], self.row_number(0), name))

    def require_filled(self, name: str, rows: Array | None = None) -> None:
        """Refuse a column that has an empty cell, in any of `rows` if those are given."""
        if name in self.blanks:
            blank = self.blank(name)
            for row in (np.flatnonzero(blank) if rows is None else rows[blank[rows]])[:1]:
                raise BadFile(not_a_number("", self.row_number(row), name))


def not_a_number(cell: str, row: int, column: str) -> str:
    what = repr(cell[:60]) if cell.strip() else "an empty cell"
    return f"has {what} in row {row}, column {column[:100]!r}, where a plain number is needed"
