"""Finds the episode and the step that each row of a warning becomes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...model import Array, Place, Warnings, locate_steps, place_at
from .structure import FileStructure, Run


@dataclass
class _Case:
    position: int | None  # This counts the rows of all runs from 0. It is None for a row that is in no run.
    is_late: bool = False  # Whether the oddity is in a column that belongs to the step of the row before.


class PlaceFinder:
    """Follows the cutting of a file, since only that settles where episodes end.

    A format names its warnings' rows by their numbers alone, and those are looked up in its runs.
    """

    def __init__(self, structure: FileStructure) -> None:
        self._warnings, self._final_row = structure.warnings, structure.alignment.final_row
        named = {code: entry["rows"] for code, entry in self._warnings.entries.items() if entry["rows"]}
        positions = _positions([row for rows in named.values() for row in rows], structure.runs)
        self._cases = {code: [_Case(positions.get(row)) for row in rows] for code, rows in named.items()}
        self._last_rows: list[Array] = []

    def note_cases(self, code: str, positions: Array, is_late: Array | bool) -> None:
        """Call this whenever rows are added to a warning."""
        cases = self._cases.setdefault(code, [])
        kept = positions[: Warnings.MAX_ROWS - len(cases)].tolist()
        cases += map(_Case, kept, np.broadcast_to(is_late, len(positions)))

    def note_ends(self, positions: Array) -> None:
        self._last_rows.append(positions)

    def finish(self) -> None:
        """Give each warning that has rows its `places`."""
        if not self._cases:
            return
        stops = np.concatenate(self._last_rows) + 1
        rows = np.diff(stops, prepend=0)
        lengths = rows - self._final_row
        numbers = np.cumsum(lengths > 0) - 1  # An episode with no step is not stored.

        def place(case: _Case) -> Place | None:
            if case.position is None:
                return None
            episode, row = locate_steps(rows, stops, np.asarray(case.position))
            step = np.clip(row - case.is_late, 0, lengths[episode] - 1)
            return place_at(numbers[episode], step) if lengths[episode] else None

        for code, cases in self._cases.items():
            self._warnings.entries[code]["places"] = list(map(place, cases))


def _positions(numbers: Sequence[int], runs: list[Run]) -> dict[int, int]:
    """Where the rows with these numbers are in the runs. A final row that is left out is at its last step."""
    positions: dict[int, int] = {}
    first = 0
    for run in runs if numbers else ():
        for number in numbers:
            if run.row_numbers is None:
                found = [number - first] if first <= number < first + run.length else []
            else:
                found = np.flatnonzero(run.row_numbers == number).tolist()
            if not found and run.final_rows is not None:
                found = run.final_rows.ends[run.final_rows.numbers == number].tolist()
            if found:
                positions[number] = first + found[0]
        first += run.length
    return positions
