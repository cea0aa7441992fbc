"""Takes the rows of a log's episodes from each of its columns."""

from collections.abc import Mapping

import numpy as np

from replayserve.errors import BadFile

from ....model import Array, Column, Warnings
from ..._containers.input import Input
from ..._containers.rows import Read, Rows
from ..._containers.selection import NO_ROW, taken
from ..checks import IS_PICKLE, check_successors, skip_column
from ..roles import with_task
from ..structure import FinalRows, Run
from .axes import Flat
from .cutting import Cut
from .mapping import STEP_ROLES, Chosen
from .ordering import firsts_after


class RunBuilder:
    """Takes the rows of a Cut from each column."""

    def __init__(self, file: Input, flat: Flat, cut: Cut, observed_length: int, chosen: Chosen) -> None:
        self._scratch, self._flat, self._table, self._cut, self._chosen = (
            file.scratch,
            flat,
            flat.table,
            cut,
            chosen,
        )
        self._observed_length = observed_length
        self._observed, self._finals = self._observation_rows()

    def _observation_rows(self) -> tuple[Array, Array | None]:
        """Where each step's observation is, and each final observation that has a row of its own."""
        flat, cut, extra = self._flat, self._cut, self._observed_length - self._flat.length
        if not extra:
            return cut.rows, cut.finals
        is_in_order = len(cut.rows) == flat.length and (cut.rows[1:] > cut.rows[:-1]).all()
        if extra == cut.ends.sum() and is_in_order:
            rows, has_final = cut.rows + np.cumsum(cut.ends) - cut.ends, cut.ends
        elif flat.streams is None and extra == 1 and is_in_order:
            rows, has_final = cut.rows, cut.closes_stream
        elif flat.streams is not None and extra == flat.stream_count:
            rows, has_final = cut.rows + flat.streams[cut.rows] * (flat.stride == 1), cut.closes_stream
        else:
            raise BadFile(
                f"has columns of unequal length: {self._chosen['observations'][0]!r:.100} has "
                f"{self._observed_length} rows, for {flat.length} steps in {cut.ends.sum()} episodes"
            )
        return rows, np.where(has_final, rows + flat.stride, NO_ROW)

    def _taken(self, arrays: Mapping[str, Rows], rows: Array) -> dict[str, Rows]:
        return {name: taken(each, rows, self._scratch) for name, each in arrays.items()}

    def _require_filled(self, role: str, rows: Array) -> None:
        for name in self._chosen.get(role, ()):
            if not self._table.arrays[name].is_text:
                self._table.require_filled(name, rows)

    def run(
        self,
        observations: dict[str, Rows],
        successors: dict[str, Rows],
        others: dict[str, Rows],
        warnings: Warnings,
    ) -> Run:
        cut, table = self._cut, self._table
        self._require_filled("observations", self._observed)
        observed = self._taken(observations, self._observed)
        columns = dict(observed)
        for role in ("actions", "rewards"):
            # With anything late, one row of each episode has only a placeholder.
            is_unused = firsts_after(cut.ends) if role in cut.late else cut.ends & bool(cut.late)
            self._require_filled(role, cut.rows[~is_unused])
            rows = np.where(is_unused, NO_ROW, cut.rows) if cut.late else cut.rows
            columns |= self._taken(
                {name: each for name, each in others.items() if name.startswith(role)}, rows
            )

        per_step, per_observation = self._extras(warnings)
        extras = self._taken(per_step, cut.rows) | self._taken(per_observation, self._observed)
        run = Run(
            columns,
            with_task(extras),
            cut.terminals,
            cut.ends,
            cut.truncated,
            row_numbers=table.numbers(cut.rows),
        )
        if cut.finals is not None:
            ends = np.flatnonzero(cut.finals != NO_ROW)
            run.final_rows = FinalRows(table.numbers(cut.finals[ends]), ends)
        if successors and not cut.late:
            self._require_filled("next_observations", cut.rows[~cut.ends])
            run.successors = self._taken(successors, cut.rows)
            check_successors(observed, run.successors, "next_observations")
            blanks = (
                table.blank(name)
                for name in self._chosen["next_observations"]
                if not table.arrays[name].is_text
            )
            run.has_final = ~np.logical_or.reduce(list(blanks))[cut.rows]
        elif self._finals is not None and not cut.late:
            run.has_final = self._finals != NO_ROW
            self._require_filled("observations", self._finals[run.has_final])
            run.successors = self._taken(observations | per_observation, self._finals)
        return run

    def _extras(self, warnings: Warnings) -> tuple[dict[str, Rows], dict[str, Rows]]:
        """The other columns that have a row per step, and those that have one per observation instead."""
        table = self._table
        used = {name for role in ("observations", *STEP_ROLES) for name in self._chosen.get(role, ())}
        by_length: dict[int, dict[str, Rows]] = {self._observed_length: {}, self._flat.length: {}}
        for name, flaw in (table.unusable | table.left_out).items():
            skip_column(warnings, name, flaw)
        for name, rows in table.arrays.items():
            if name in used or is_single_value(rows):
                continue
            if rows.is_pickle:
                skip_column(warnings, name, IS_PICKLE)
            elif name in table.lengths:
                skip_column(warnings, name, "has lists of unequal length")
            elif rows.length not in by_length:
                skip_column(warnings, name, "does not have a row per step")
            else:
                by_length[rows.length][name] = self._with_nans(name, rows)
        return by_length.pop(self._flat.length), by_length.get(self._observed_length, {})

    def _with_nans(self, name: str, rows: Rows) -> Rows:
        """An empty cell among numbers is NaN. Among flags it is false, and among text it is empty."""
        if name not in self._table.blanks or rows.dtype.kind not in "iuf":
            return rows
        blank = self._table.blank(name)
        if not blank[self._cut.rows].any():
            return rows
        column = Column(np.result_type(rows.dtype, np.float32), rows.column.shape)

        def open_filled() -> Read:
            read = rows.open()
            return lambda a, b: np.where(blank[a:b], np.nan, read(a, b).T).T.astype(column.dtype)

        return Rows(rows.shape, column.dtype, open_filled)


def is_single_value(rows: Rows) -> bool:
    return not rows.shape and not rows.is_pickle
