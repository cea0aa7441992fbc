"""Creating stored datasets and appending to them, which includes fitting new episodes to their columns."""

import os
import uuid
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from replayserve.errors import InvalidRequest

from ..model import END_FIELDS, EPISODE, Array, Column, Header, Piece, Recording, Warnings, transition_counts
from ..schema import check_fit, fitted
from ..stopping import check_wanted
from .disk import append_to_file, replace_file, sync_path
from .hashes import checksum_of, empty_commit, extend_fingerprint, store_checksum
from .manifest import EPISODES, LOG, MANIFEST, Commit, Manifest, column_files, log_line
from .mapping import map_columns, map_rows

Progress = Callable[[int], object]  # called after each piece with the number of steps in it


def create(
    folder: Path,
    recording: Recording,
    *,
    key: str | None = None,
    source: dict[str, Any] | None = None,
    progress: Progress | None = None,
) -> None:
    """Store `recording` as a whole dataset in the new folder `folder`."""
    manifest = Manifest(uuid.uuid4().hex, recording.header, recording.alignment, source=source)
    (folder / manifest.generation).mkdir(parents=True)
    append(folder, manifest, empty_commit(recording.header), recording, key=key, progress=progress)


def append(
    folder: Path,
    manifest: Manifest,
    before: Commit,
    recording: Recording,
    *,
    key: str | None = None,
    progress: Progress | None = None,
) -> Commit:
    """Atomically add `recording` after the commit `before`. It must have the manifest's columns."""
    files, header = folder / manifest.generation, manifest.header
    discard_uncommitted(folder, manifest, before)
    try:
        records, largest_action = _write_rows(files, header, recording.pieces, progress)
        if not len(records):
            raise InvalidRequest("there are no steps to store")
        episodes, steps = before.episodes + len(records), before.steps + int(records["length"].sum())
        commit = Commit(
            fingerprint=extend_fingerprint(before, records, map_columns(files, header, steps + episodes)),
            episodes=episodes,
            steps=steps,
            transitions=before.transitions + int(transition_counts(records).sum()),
            action_size=_action_size(recording.header, before, largest_action),
            warnings=_merge_warnings(before, recording.warnings),
            key=key,
        )
        line = log_line(commit)
        append_to_file(files / EPISODES, records.tobytes())
        append_to_file(files / LOG, line)
        manifest_after = replace(manifest, log_bytes=manifest.log_bytes + len(line))
        text, log = manifest_after.encode(), manifest_after.read_log(folder)
        every_record = map_rows(files / EPISODES, Column(EPISODE, ()), episodes)
        store_checksum(files, len(log), checksum_of(text, log, every_record))
        sync_path(files)
    except BaseException:
        discard_uncommitted(folder, manifest, before)
        raise
    replace_file(folder / MANIFEST, text)
    return commit


def conform(recording: Recording, header: Header) -> Recording:
    """Cast a recording to the columns of a dataset with this `header`, or refuse it if it does not fit.

    The recording keeps its own `action_size`, since the dataset's may have to grow to match it.
    """
    if recording.header.discrete_action != header.discrete_action:
        kind = "discrete" if header.discrete_action else "continuous"
        raise InvalidRequest(f"the dataset's actions are {kind} and the new actions are not")
    check_fit(recording.header.columns, header.columns, "the dataset")

    def fit(columns: dict[str, Array]) -> dict[str, Array]:
        return {name: fitted(name, rows, header.columns[name]) for name, rows in columns.items()}

    pieces = (Piece(fit(piece.columns), piece.ends, fit(piece.finals)) for piece in recording.pieces)
    return replace(recording, header=replace(header, action_size=recording.header.action_size), pieces=pieces)


def discard_uncommitted(folder: Path, manifest: Manifest, commit: Commit) -> None:
    """Cut off what an interrupted append left. No reader has mapped those bytes."""
    columns, file_names = manifest.header.columns, column_files(manifest.header)
    sizes = {file: commit.rows * columns[name].row_bytes for name, file in file_names.items()}
    sizes |= {EPISODES: commit.episodes * EPISODE.itemsize, LOG: manifest.log_bytes}
    for file, size in sizes.items():
        path = folder / manifest.generation / file
        if path.exists() and path.stat().st_size > size:
            os.truncate(path, size)


def _write_rows(
    files: Path, header: Header, pieces: Iterable[Piece], progress: Progress | None
) -> tuple[Array, int]:
    """Append the rows. Return the new episodes' records, and the largest action if actions are discrete."""
    records = [np.zeros(0, EPISODE)]
    open_steps = largest_action = 0
    paths = {name: files / file for name, file in column_files(header).items()}
    for piece in pieces:
        check_wanted()
        steps, stops = len(piece.columns["rewards"]), piece.ends["stop"]
        is_step = np.ones(steps + len(stops), bool)
        is_step[stops + np.arange(len(stops))] = False
        for name, column in header.columns.items():
            with paths[name].open("ab") as output:  # one at a time, as there may be thousands
                output.write(_with_final_rows(column, piece.columns[name], piece.finals.get(name), is_step))
        records.append(_records(piece, open_steps))
        open_steps = steps - int(stops[-1]) if len(stops) else open_steps + steps
        if header.discrete_action:
            largest_action = max(largest_action, int(piece.columns["actions"].max(initial=0)))
        if progress:
            progress(steps)
    for path in paths.values() if len(records) > 1 else ():
        check_wanted()
        sync_path(path)
    assert open_steps == 0, "the last piece ends an episode"
    return np.concatenate(records), largest_action


def _with_final_rows(column: Column, steps: Array, finals: Array | None, is_step: Array) -> memoryview:
    # Treating each row as one opaque item turns a masked assignment into a few long copies.
    row = np.dtype((np.void, column.row_bytes))
    rows = np.zeros(len(is_step), row)
    rows[is_step] = np.ascontiguousarray(steps, column.dtype).reshape(-1).view(row)
    if finals is not None:
        rows[~is_step] = np.ascontiguousarray(finals, column.dtype).reshape(-1).view(row)
    return rows.view(np.uint8).data


def _records(piece: Piece, open_steps: int) -> Array:
    records = np.zeros(len(piece.ends), EPISODE)
    records["length"] = np.diff(piece.ends["stop"], prepend=-open_steps)
    records["terminated"] = piece.columns["terminals"][piece.ends["stop"] - 1]
    records[END_FIELDS] = piece.ends[END_FIELDS]
    return records


def _action_size(added: Header, before: Commit, largest_action: int) -> int:
    """The `action_size` after an append.

    For a single discrete action it can only grow, to what the new episodes declare or to cover their largest
    action. Otherwise the first write fixes it.
    """
    width = added.columns["actions"].width
    if added.discrete_action and width == 1:
        return max(before.action_size, added.action_size or 0, largest_action + 1)
    return before.action_size or added.action_size or width


def _merge_warnings(before: Commit, added: Warnings) -> list[dict[str, Any]]:
    merged = Warnings()
    for entries, first_row in ((before.warnings, 0), (added.as_list(), before.steps)):
        for entry in entries:
            rows = (first_row + row for row in entry["rows"])
            merged.add(entry["code"], entry["message"], rows, entry["count"])
    return merged.as_list()
