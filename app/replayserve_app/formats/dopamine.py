"""Dopamine's checkpoints, as in DQN Replay: numbered snapshots of a ring buffer, a gzipped .npy per array.

A row's *count* is the number of rows that were added before it. Its place in the ring is that modulo the
capacity.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from replayserve.errors import BadFile

from ..model import Array
from ._containers.folders import entries
from ._containers.input import Input
from ._containers.npz import gzipped_npy
from ._containers.rows import Rows
from ._reading.base_options import BaseOptions
from ._reading.checks import common_length, load_flags, load_scalar
from ._reading.roles import assign_roles
from ._reading.structure import EPISODE_ROWS, SAME_ROW, FileStructure, Format, Run

_STORED = re.compile(r"\$store\$_(.+)_ckpt\.([0-9]+)\.gz")
_SMALL_ARRAYS = ("action", "reward", "terminal")
_USUAL_NAMES = {
    "observations": ("observation",),
    "actions": ("action",),
    "rewards": ("reward",),
    "terminals": ("terminal",),
}
_USUAL_STACK_SIZE = 4


@dataclass
class _Snapshot:
    """The rows of one ring with the counts from `start` up to `stop`."""

    arrays: dict[str, Rows]  # Each has the whole capacity, in the order of the file.
    capacity: int
    start: int
    stop: int
    padding: int  # This many rows of zeros come before each episode.

    def spans(self, start: int, stop: int) -> list[tuple[int, int]]:
        """Where the rows with these counts are: one range of the ring, or two if they wrap."""
        first = start % self.capacity
        last = first + stop - start
        return [(a, b) for a, b in ((first, min(last, self.capacity)), (0, last - self.capacity)) if a < b]

    def blocks(self, name: str, start: int, stop: int) -> Iterator[Array]:
        return (
            block for a, b in self.spans(start, stop) for block in self.arrays[name].between(a, b).blocks()
        )

    def load(self, name: str, start: int, stop: int) -> Array:
        return np.concatenate(list(self.blocks(name, start, stop)))


def _log_folder(folder: Path) -> Path | None:
    paths = entries(folder)
    if any(_STORED.fullmatch(path.name) for path in paths):
        return folder
    return _log_folder(paths[0]) if paths == [folder / "replay_logs"] and paths[0].is_dir() else None


def _read(file: Input, options: BaseOptions) -> FileStructure:
    if (folder := _log_folder(file.path)) is None:
        raise BadFile("has no files like $store$_observation_ckpt.0.gz")
    found = [match for path in entries(folder) if (match := _STORED.fullmatch(path.name))]
    names = list(dict.fromkeys(["observation", *_SMALL_ARRAYS, *(match[1] for match in found)]))
    stretches: list[list[_Snapshot]] = []  # The rows of a stretch's snapshots follow one another with no gap.
    previous, expanded = None, 0
    for number in sorted({match[2] for match in found}, key=int):
        snapshot = _snapshot(file.at(folder), names, number)
        expanded += sum(rows.length * rows.column.row_bytes for rows in snapshot.arrays.values())
        file.check_size(expanded)
        if previous and _continues(previous, snapshot):
            stretches[-1].append(replace(snapshot, start=previous.stop))
        else:
            stretches.append([snapshot])
        previous = snapshot
    runs = [_run(stretch, options) for stretch in stretches]
    return FileStructure(runs, SAME_ROW, row_numbering=EPISODE_ROWS, is_robot_data=True)


def _snapshot(folder: Input, names: list[str], number: str) -> _Snapshot:
    def rows_of(stem: str) -> Rows:
        return gzipped_npy(folder.member(f"{stem}_ckpt.{number}.gz"))

    arrays = {name: rows_of(f"$store$_{name}") for name in names}
    capacity = common_length(arrays, f"checkpoint {number}")
    count = load_scalar(f"add_count_ckpt.{number}.gz", rows_of("add_count"))
    if count < 0 or not capacity:
        raise BadFile(f"has an add_count of {count} and room for {capacity} rows in checkpoint {number}")
    stack_size = _USUAL_STACK_SIZE
    if (folder.path / f"invalid_range_ckpt.{number}.gz").exists():
        # It lists the update horizon's rows before the cursor, and then one stack from the cursor on.
        invalid = rows_of("invalid_range")
        places = invalid.load().ravel() if invalid.length <= capacity else np.empty(0)
        if len(at_cursor := np.flatnonzero(places == count % capacity)) == 1:
            stack_size = len(places) - int(at_cursor[0])
    return _Snapshot(arrays, capacity, max(0, count - capacity), count, stack_size - 1)


def _continues(previous: _Snapshot, snapshot: _Snapshot) -> bool:
    """Whether `snapshot` is a later state of the same ring, with no row lost in between."""
    if not snapshot.start <= previous.stop <= snapshot.stop:
        return False
    if any(rows.column != previous.arrays[name].column for name, rows in snapshot.arrays.items()):
        return False
    # A restarted run counts from 0 again, so counts alone do not prove that the rows are the same.
    shared = max(previous.start, snapshot.start), previous.stop
    return shared[0] == shared[1] or all(
        previous.load(name, *shared).tobytes() == snapshot.load(name, *shared).tobytes()
        for name in _SMALL_ARRAYS
    )


def _run(stretch: list[_Snapshot], options: BaseOptions) -> Run:
    everything = np.ones(stretch[-1].stop - stretch[0].start, bool)
    is_terminal = load_flags("terminal", _kept_rows(stretch, "terminal", everything))
    is_padding = _padding(_blank_rows(stretch), stretch[0].padding)
    is_step = ~is_padding
    is_cut = np.append(is_padding, False)[1:][is_step]  # This flags the steps that padding follows.

    arrays = {name: _kept_rows(stretch, name, is_step) for name in stretch[0].arrays}
    roles = assign_roles(arrays, _USUAL_NAMES, options)
    terminals, timeouts = (roles.flag(role, len(is_cut)) for role in ("terminals", "timeouts"))
    ends = is_cut | is_terminal[is_step]
    truncated = timeouts | (ends & ~terminals)
    ends[-1:] = True
    return Run(roles.columns, roles.extras, terminals, ends, truncated, mapping=roles.mapping)


def _blank_rows(stretch: list[_Snapshot]) -> Array:
    """Flag the rows that are zero in every array."""
    flags = [np.empty(0, bool)]
    for snapshot in stretch:
        # Each file is read in its own order and to its end, where gzip has its checksum.
        is_blank = np.ones(snapshot.capacity, bool)
        for rows in snapshot.arrays.values():
            row = 0
            for block in rows.blocks():
                is_blank[row : row + len(block)] &= ~block.reshape(len(block), -1).any(axis=1)
                row += len(block)
        flags += [is_blank[start:stop] for start, stop in snapshot.spans(snapshot.start, snapshot.stop)]
    return np.concatenate(flags)


def _padding(is_blank: Array, padding: int) -> Array:
    """Flag the blank rows that stand before an episode. Any others are steps with a black screen."""
    is_padding = np.zeros(len(is_blank), bool)
    edges = np.flatnonzero(np.diff(is_blank, prepend=False, append=False)).reshape(-1, 2)
    for start, stop in edges.tolist():
        # The ring may have overwritten part of the oldest padding.
        if stop - start >= padding or start == 0:
            is_padding[start : min(stop, start + padding)] = True
    return is_padding


def _kept_rows(stretch: list[_Snapshot], name: str, is_kept: Array) -> Rows:
    """One array of a stretch, oldest row first. `is_kept` has an entry for each of its rows."""

    def blocks(start: int) -> Iterator[Array]:
        row, kept = 0, 0
        for snapshot in stretch:
            stop = row + snapshot.stop - snapshot.start
            if kept + (here := np.count_nonzero(is_kept[row:stop])) <= start:
                row, kept = stop, kept + int(here)
                continue
            for block in snapshot.blocks(name, snapshot.start, snapshot.stop):
                steps = block[is_kept[row : row + len(block)]]
                wanted = steps[max(0, start - kept) :]
                row, kept = row + len(block), kept + len(steps)
                if len(wanted):
                    yield wanted

    column = stretch[0].arrays[name].column
    return Rows.sequential((int(np.count_nonzero(is_kept)), *column.shape), column.dtype, blocks)


FORMAT = Format(
    "dopamine",
    ("folder",),
    lambda file: _log_folder(file.path) is not None,
    _read,
    ("columns",),
    {"stored_reward_timing": "action"},
)
