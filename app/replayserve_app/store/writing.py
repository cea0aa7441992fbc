"""Creating stored datasets and appending to them."""

import os
import uuid
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from replayserve.errors import InvalidRequest

from ..model import EPISODE, Column, Header, Recording, Warnings
from ..stopping import check_wanted
from .disk import append_to_file, replace_file, sync_path
from .hashes import checksum_of, empty_commit, store_checksum
from .manifest import EPISODES, LOG, MANIFEST, Commit, Manifest, log_line
from .mapping import map_rows
from .places import store_places
from .rows_writer import NEGATIVE_ACTIONS, RowsWriter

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
        writer = RowsWriter(files, header, before, recording.header.first_timesteps)
        for piece in recording.pieces:
            check_wanted()
            writer.write(piece)
            if progress:
                progress(len(piece.columns["rewards"]))
        records, totals = writer.finish()
        if not len(records):
            raise InvalidRequest("there are no steps to store")
        # A copy brings its source's warning about negative actions, which the writer has counted anew.
        brought = {
            code: each for code, each in recording.warnings.entries.items() if code != NEGATIVE_ACTIONS
        }
        added = Warnings(brought | writer.warnings.entries)
        commit = replace(
            totals,
            action_size=_action_size(recording.header, before, writer.largest_action),
            warnings=_merge_warnings(before, added),
            key=key,
        )
        line = log_line(commit)
        append_to_file(files / EPISODES, records.tobytes())
        append_to_file(files / LOG, line)
        store_places(files, before, commit, added)
        manifest_after = replace(manifest, log_bytes=manifest.log_bytes + len(line))
        manifest_after.has_first_timesteps |= bool(commit.first_timesteps)
        text, log = manifest_after.encode(), manifest_after.read_log(folder)
        every_record = map_rows(files / EPISODES, Column(EPISODE, ()), commit.episodes)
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
