"""Creating stored datasets and appending to them."""

import os
import uuid
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from replayserve._gather.encoded import HeapWriter
from replayserve.errors import InvalidRequest

from ..model import END_FIELDS, EPISODE, Array, Column, Header, Piece, Recording, Warnings, transition_counts
from ..stopping import check_wanted
from .disk import append_to_file, replace_file, sync_path
from .hashes import checksum_of, empty_commit, extend_fingerprint, store_checksum
from .manifest import EPISODES, LOG, MANIFEST, Commit, Manifest, column_files, heap_of, log_line
from .mapping import map_columns, map_rows
from .texts import TextWriter

Progress = Callable[[int], object]  # called after each piece with the number of steps in it
_Heaps = dict[str, TextWriter | HeapWriter]  # by column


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
    manifest.image_storage = recording.image_storage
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
        heaps = _heap_writers(files, header, before)
        records, largest_action = _write_rows(files, header, heaps, recording.pieces, progress)
        if not len(records):
            raise InvalidRequest("there are no steps to store")
        episodes, steps = before.episodes + len(records), before.steps + int(records["length"].sum())
        heap_bytes = {name: heap.nbytes for name, heap in heaps.items()}
        columns = map_columns(files, header, steps + episodes, heap_bytes)
        commit = Commit(
            fingerprint=extend_fingerprint(before, records, columns),
            episodes=episodes,
            steps=steps,
            transitions=before.transitions + int(transition_counts(records).sum()),
            action_size=_action_size(recording.header, before, largest_action),
            warnings=_merge_warnings(before, recording.warnings),
            key=key,
            heap_bytes=heap_bytes,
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


def discard_uncommitted(folder: Path, manifest: Manifest, commit: Commit) -> None:
    """Cut off what an interrupted append left. No reader has mapped those bytes."""
    sizes = commit.file_sizes(manifest.header)
    sizes |= {EPISODES: commit.episodes * EPISODE.itemsize, LOG: manifest.log_bytes}
    for file, size in sizes.items():
        path = folder / manifest.generation / file
        if path.exists() and path.stat().st_size > size:
            os.truncate(path, size)


def _heap_writers(files: Path, header: Header, before: Commit) -> _Heaps:
    heaps: _Heaps = {}
    for name, file in column_files(header).items():
        if header.columns[name].is_text:
            heaps[name] = TextWriter(heap_of(files / file), before.heap_bytes.get(name, 0))
        elif header.columns[name].codec:
            heaps[name] = HeapWriter(before.heap_bytes.get(name, 0))
    return heaps


def _write_rows(
    files: Path, header: Header, heaps: _Heaps, pieces: Iterable[Piece], progress: Progress | None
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
            rows = _with_final_rows(column, piece.columns[name], piece.finals.get(name), is_step)
            if name in heaps:
                rows, added = heaps[name].add(rows)
                with heap_of(paths[name]).open("ab") as output:
                    output.write(added)
            with paths[name].open("ab") as output:  # one at a time, as there may be thousands
                output.write(rows.view(np.uint8).data)
        records.append(_records(piece, open_steps))
        open_steps = steps - int(stops[-1]) if len(stops) else open_steps + steps
        if header.discrete_action:
            largest_action = max(largest_action, int(piece.columns["actions"].max(initial=0)))
        if progress:
            progress(steps)
    for path in [*paths.values(), *(heap_of(paths[name]) for name in heaps)] if len(records) > 1 else ():
        check_wanted()
        sync_path(path)
    assert open_steps == 0, "the last piece ends an episode"
    return np.concatenate(records), largest_action


def _with_final_rows(column: Column, steps: Array, finals: Array | None, is_step: Array) -> Array:
    if not column.is_array:
        rows = np.zeros(len(is_step), object)
        rows[is_step] = steps
        if finals is not None:
            rows[~is_step] = finals
        return rows
    # Treating each row as one opaque item turns a masked assignment into a few long copies.
    row = np.dtype((np.void, column.row_bytes))
    rows = np.zeros(len(is_step), row)
    rows[is_step] = np.ascontiguousarray(steps, column.dtype).reshape(-1).view(row)
    if finals is not None:
        rows[~is_step] = np.ascontiguousarray(finals, column.dtype).reshape(-1).view(row)
    return rows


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
