"""Reads runs of rows in pieces of bounded size, finds where their episodes end, and warns of oddities."""

from collections.abc import Iterable, Iterator

import numpy as np

from replayserve._gather.encoded import in_threads
from replayserve.errors import BadFile

from ...model import END, Array, Column, Piece, is_observation, rows_per_piece
from ...schema import differing_rows, successor_flaw
from .checks import warn_at
from .places import PlaceFinder
from .resets import interleaved_count, suspected_resets
from .structure import Alignment, FileStructure, Run

_WARNINGS = {
    "non_finite": "Some rows have values that are NaN or infinite.",
    "unflagged_jumps": "The next observation differs from the following row's observation although no flag "
    "is set, so the episode was ended there, as truncated.",
    "short_episodes": "Many rows are not followed by their next observation, so episodes have few steps. "
    "That happens when several environments' rows are interleaved, or when rows are shuffled. Every "
    "transition is right, but windows and returns are short. If a column tells the episodes or environments "
    "apart, give it as 'episode' in the option columns.",
    "resets_suspected": "The observation jumps after these rows as it does at a reset, but no flag is set. "
    "Nothing was changed, so each such jump is served as a transition. Flag the episodes' ends in the file, "
    "or set max_episode_steps if it has no timeouts and they have one length.",
    "inner_terminals": "Terminal flags that are not on an episode's last step were cleared.",
    "terminal_at_limit": "Episodes that reach max_episode_steps have a terminal flag there, which was kept. "
    "If the flag only marks the time limit, clear it in the file.",
    "one_row_episodes": "Episodes of one row have an observation but no step, and were dropped.",
    "unfinished_episodes": "Some episodes stop with neither a terminal nor a timeout. They were kept.",
    "no_transition": "Last steps with no final observation and no terminal flag give no transition.",
}
_INTERLEAVED = (
    "Each observation is far more like the one {count} rows on than like the next, as if {count} "
    "environments took turns. Nothing was changed, so transitions would join them. If a column "
    "tells them apart, give it as 'episode' in the option columns."
)


def cut_pieces(structure: FileStructure, columns: dict[str, Column]) -> Iterator[Piece]:
    size = rows_per_piece(columns.values())
    pieces = _row_pieces(structure, columns, size)
    if structure.alignment.final_row:
        pieces = last_row_as_final(pieces, structure.alignment)
    empty = True
    for piece in merge_small(pieces, size):
        empty = False
        yield piece
    if empty:
        raise BadFile("has no steps: each episode is a single row, which is only a final observation")


def _row_pieces(structure: FileStructure, columns: dict[str, Column], size: int) -> Iterator[Piece]:
    """Yield pieces in which every row counts as a step, even if it is an episode's final row."""
    first_row, places = 0, PlaceFinder(structure)
    for run in structure.runs:
        cutter = _Cutter(run, structure, columns, first_row, places)
        for start in range(0, run.length, size):
            yield cutter.piece(start, min(start + size, run.length))
        first_row += run.length
    places.finish()


class _Cutter:
    """Cuts one run into pieces, which must be asked for in order.

    In its private methods, row numbers count from the start of the current piece, and `last` lists the rows
    that end an episode.
    """

    def __init__(
        self,
        run: Run,
        structure: FileStructure,
        columns: dict[str, Column],
        first_row: int,
        places: PlaceFinder,
    ) -> None:
        self.run, self.structure, self.columns, self.first_row = run, structure, columns, first_row
        self.places = places
        self.readers = {name: run.columns[name].open() for name in columns if name != "terminals"}
        self.successors = {name: rows.open() for name, rows in run.successors.items() if name in self.readers}
        self.start = 0
        self.open_rows = 0  # Earlier pieces hold this many rows of the current episode.

    def piece(self, start: int, stop: int) -> Piece:
        run, self.start = self.run, start
        block = self._read(start, stop)
        ends, truncated = run.ends[start:stop].copy(), run.truncated[start:stop].copy()
        terminals = run.terminals[start:stop].copy()
        following: dict[str, Array] = {}
        if self.structure.split_at_jumps and self.successors:
            following = {name: read(start, stop) for name, read in self.successors.items()}
            jumps = self._jumps(block, following, ends, stop)
            ends[jumps] = truncated[jumps] = True
        ends[-1] |= stop == run.length
        if self.structure.time_limit is not None:
            limits = self._limits(ends, self.structure.time_limit + self.structure.alignment.final_row)
            terminals[limits] &= not self.structure.terminals_mark_limits
            self._warn("terminal_at_limit", limits[terminals[limits]])
            ends[limits] = truncated[limits] = True
        if self.structure.may_hide_resets and not following:
            self._look_for_resets(block, ends, stop)
        if not self.structure.keep_inner_terminals:
            self._warn(
                "inner_terminals", np.flatnonzero(terminals & ~ends), self.structure.alignment.final_row
            )
            terminals &= ends
        block["terminals"] = terminals

        last = np.flatnonzero(ends)
        columns = {name: block[name] for name in self.columns}
        piece = Piece(columns, self._records(last, truncated), self._finals(last, following))
        self._inspect(piece, last)
        self.places.note_ends(self.first_row + start + last)
        self.open_rows = len(ends) - 1 - int(last[-1]) if len(last) else self.open_rows + len(ends)
        return piece

    def _read(self, start: int, stop: int) -> dict[str, Array]:
        """Cameras whose frames have to be decoded are read side by side."""

        def read(name: str) -> Array:
            return self._cast(name, self.readers[name](start, stop))

        cameras = [name for name in self.readers if self.run.columns[name].source]
        nbytes = max((self.columns[name].row_bytes for name in cameras), default=0) * (stop - start)
        decoded = dict(zip(cameras, in_threads(read, cameras, nbytes), strict=True))
        return {name: decoded[name] if name in decoded else read(name) for name in self.readers}

    def _cast(self, name: str, rows: Array) -> Array:
        column = self.columns[name]
        return np.ascontiguousarray(rows, column.dtype) if column.is_array else rows

    def _cast_final(self, name: str, rows: Array) -> Array:
        column = self.columns[name]
        if is_observation(name) and column.is_array and (flaw := successor_flaw(rows, column.dtype)):
            raise BadFile(f"cannot be used: what follows {name!r} {flaw}")
        return self._cast(name, rows)

    def _jumps(self, block: dict[str, Array], following: dict[str, Array], ends: Array, stop: int) -> Array:
        """The rows that end no episode although their next observation is not in the row that follows."""
        jumped = np.zeros(len(ends), bool)
        for name, successors in following.items():
            if not self.columns[name].is_array:
                continue
            jumped[differing_rows(successors[:-1], block[name][1:], ends[:-1])] = True
            if stop < self.run.length:
                ahead = self.readers[name](stop, stop + 1)
                jumped[-1] |= len(differing_rows(successors[-1:], ahead, ends[-1:])) > 0
        jumps = np.flatnonzero(jumped)
        self._warn("unflagged_jumps", jumps)
        if len(jumps) > max(2, len(ends) / 5):
            self._warn("short_episodes", jumps)
        return jumps

    def _look_for_resets(self, block: dict[str, Array], ends: Array, stop: int) -> None:
        names = [name for name, column in self.columns.items() if is_observation(name) and _is_state(column)]
        if not names:
            return
        states = np.hstack([block[name].reshape(len(ends), -1) for name in names])
        if self.first_row + self.start == 0 and (count := interleaved_count(states)):
            self.structure.warnings.add("interleaving_suspected", _INTERLEAVED.format(count=count))
        if stop < self.run.length:
            ahead = np.hstack([self.readers[name](stop, stop + 1).reshape(1, -1) for name in names])
            states, ends = np.vstack([states, ahead]), np.append(ends, True)
        self._warn("resets_suspected", suspected_resets(states, ends))

    def _limits(self, ends: Array, limit: int) -> Array:
        """The rows on which an episode reaches `limit` rows, counting anew after each of them."""
        rows = np.arange(len(ends))
        starts = np.full(len(ends), -self.open_rows)
        starts[1:][ends[:-1]] = rows[1:][ends[:-1]]
        return np.flatnonzero((rows - np.maximum.accumulate(starts) + 1) % limit == 0)

    def _records(self, last: Array, truncated: Array) -> Array:
        """An END record for each episode that ends in this piece."""
        run, rows = self.run, self.start + last
        records = np.zeros(len(last), END)
        records["stop"], records["truncated"] = last + 1, truncated[last]
        for name, flags in (("has_final", run.has_final), ("has_last_action", run.has_last_action)):
            records[name] = flags[rows] if isinstance(flags, np.ndarray) else flags
        if run.first_rewards is not None and len(last):
            records["first_reward"] = run.first_rewards.open()(rows[0], rows[-1] + 1)[last - last[0]]
        return records

    def _finals(self, last: Array, following: dict[str, Array]) -> dict[str, Array]:
        """The final rows, by column. They come from `following` if the successors have been read already."""
        if following or not len(last):
            return {name: self._cast_final(name, rows[last]) for name, rows in following.items()}
        start, stop = self.start + int(last[0]), self.start + int(last[-1]) + 1
        wanted = ((name, read(start, stop)[last - last[0]]) for name, read in self.successors.items())
        return {name: self._cast_final(name, rows) for name, rows in wanted}

    def _inspect(self, piece: Piece, last: Array) -> None:
        """Warn of values that are not finite, and of episodes that are empty or end oddly."""
        odd, odd_and_late = np.zeros((2, len(piece.columns["terminals"])), bool)
        for name, rows in piece.columns.items():
            (odd_and_late if name in self.structure.alignment.late else odd)[_non_finite_rows(rows)] = True
        for rows in piece.finals.values():
            odd[last[_non_finite_rows(rows)]] = True
        found = np.flatnonzero(odd | odd_and_late)
        self._warn("non_finite", found, is_late=~odd[found])

        unterminated = ~piece.columns["terminals"][last]
        if self.structure.alignment.final_row:
            stepless = np.diff(last, prepend=-1 - self.open_rows) == 1
            self._warn("one_row_episodes", last[stepless])
            unterminated &= ~stepless
        else:
            self._warn("no_transition", last[unterminated & ~piece.ends["has_final"]])
        self._warn("unfinished_episodes", last[unterminated & ~piece.ends["truncated"]])

    def _warn(self, code: str, rows: Array, is_late: Array | bool = False) -> None:
        """`is_late` flags the rows whose oddity belongs to the step of the row before."""
        if len(rows):
            positions, numbers = self.first_row + self.start + rows, self.run.row_numbers
            self.places.note_cases(code, positions, is_late)
            rows = positions if numbers is None else numbers[self.start + rows]
            warn_at(self.structure.warnings, code, _WARNINGS[code], rows, self.structure.row_numbering)


def _is_state(column: Column) -> bool:
    return column.is_array and column.dtype.kind in "fi" and len(column.shape) < 2


def _non_finite_rows(rows: Array) -> Array:
    if rows.dtype.kind != "f" or (finite := np.isfinite(rows)).all():
        return np.empty(0, np.intp)
    return np.flatnonzero(~finite.reshape(len(rows), -1).all(axis=1))


def last_row_as_final(pieces: Iterable[Piece], alignment: Alignment) -> Iterator[Piece]:
    """Turn episodes of T + 1 rows into T steps and a final row. Episodes of one row vanish."""
    late = alignment.late | {"terminals"}
    waiting: dict[str, Array] = {}  # This is a step whose next row is in the next piece.
    open_first_reward = 0.0
    for piece in pieces:
        held = 1 if waiting else 0
        rejoined = {name: np.concatenate([waiting[name], piece.columns[name]]) for name in waiting}
        rows = rejoined or piece.columns
        count = len(rows["rewards"])
        last = piece.ends["stop"] - 1 + held
        firsts = np.concatenate([[0], last + 1])  # The last entry is for the episode that has not ended.
        first_rewards = rows["rewards"][np.minimum(firsts, count - 1)].astype(np.float64)
        if held:
            first_rewards[0] = open_first_reward
        open_first_reward = first_rewards[-1]
        waiting = {name: block[-1:].copy() for name, block in rows.items()} if firsts[-1] < count else {}

        is_step = np.ones(count, bool)
        is_step[last] = is_step[-1] = False
        steps = np.flatnonzero(is_step)
        if not len(steps):
            continue
        kept = last > firsts[:-1]
        ends = piece.ends[kept]
        ends["stop"] = np.searchsorted(steps, last[kept])
        ends["first_reward"] = first_rewards[:-1][kept] if "rewards" in late else 0
        ends["has_final"], ends["has_last_action"] = True, alignment.has_last_action
        columns = {name: block[steps + (name in late)] for name, block in rows.items()}
        finals = {name: block[last[kept]] for name, block in rows.items() if name not in late}
        yield Piece(columns, ends, finals)


def merge_small(pieces: Iterable[Piece], size: int) -> Iterator[Piece]:
    """Join pieces up to `size` steps, so that a file of many short episodes costs the store few writes."""
    group: list[Piece] = []
    steps = 0
    for piece in pieces:
        # Each piece takes a few KB however few steps it has, so the number of pieces is limited too.
        if group and (steps + _steps(piece) > size or len(group) == 1024):
            yield _joined(group)
            group, steps = [], 0
        group.append(piece)
        steps += _steps(piece)
    if group:
        yield _joined(group)


def _steps(piece: Piece) -> int:
    return len(piece.columns["rewards"])


def _final_rows(piece: Piece, name: str) -> Array:
    rows = piece.columns[name]
    return piece.finals.get(name, np.zeros((len(piece.ends), *rows.shape[1:]), rows.dtype))


def _joined(group: list[Piece]) -> Piece:
    if len(group) == 1:
        return group[0]
    columns = {name: np.concatenate([piece.columns[name] for piece in group]) for name in group[0].columns}
    ends = np.concatenate([piece.ends for piece in group])
    starts = np.cumsum([0, *map(_steps, group[:-1])])
    ends["stop"] += np.repeat(starts, [len(piece.ends) for piece in group])
    with_finals = [name for name in columns if any(name in piece.finals for piece in group)]
    finals = {name: np.concatenate([_final_rows(piece, name) for piece in group]) for name in with_finals}
    return Piece(columns, ends, finals)
