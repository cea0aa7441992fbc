"""Copies of files named on the command line, made once and again only when the file changes."""

import json
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from tqdm import tqdm

from replayserve._storage.locks import lock_of
from replayserve._urls import source_name
from replayserve.errors import BadFile

from ..formats import ReaderOptions, may_hide_roles, open_recording, source_files
from ..model import Header, Recording
from ..store import writing
from ..store.disk import locked, sync_path
from ..store.generation import Generation
from ..store.hashes import digest
from ..store.manifest import Manifest
from ..store.scratch import Scratch
from ..text import printable
from .downloads import Download

# Raise this when the readers' results change for any file, so that all are read again.
_READERS_VERSION = 1
# A copy has this in its source. One that has `_KEEPS_TEXT` or neither is from an earlier release, and is made
# anew only if its file would now read better.
_READS_LOGS = {"reads_logs": True}
_KEEPS_TEXT = {"keeps_text": True}
# Release 0.1.0 gave these warnings for files that now give more: text, the parts of actions, and LIBERO's
# instruction.
_OUTDATED_WARNINGS = {"columns_skipped", "actions_joined", "observation_after_action"}
# Earlier releases took DreamerV3's chunks and people's own logs for these formats.
_OVERCLAIMED_FORMATS = {"vd4rl", "minerva_csv"}


def store_with_progress(
    folder: Path, recording: Recording, label: str, source: dict[str, Any] | None = None
) -> None:
    if recording.image_storage:
        tqdm.write(printable(f"Importing {label}: {recording.image_storage}"), sys.stderr)
    with tqdm(
        desc=f"Importing {label}", total=recording.expected_steps, unit=" steps", unit_scale=True, delay=0.2
    ) as bar:
        writing.create(folder, recording, source=source, progress=bar.update)


class Imports:
    def __init__(self, root: Path, spare: "Imports | None" = None):
        """If `spare` is given, nothing is written under `root`, and missing copies are made in `spare`."""
        self._spare = spare
        self._folder = root / "imports"
        self._scratch = Scratch(root / "scratch")

    def of_file(self, path: Path, options: ReaderOptions) -> Path:
        """The folder that holds `path` as a stored dataset."""
        whole = path.resolve()
        states = [(str(file), file.stat()) for file in (source_files(whole) if whole.exists() else [])]
        state = [(file, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for file, stat in states]
        identity = {"path": str(whole), "options": options.model_dump(mode="json", exclude_defaults=True)}
        return self.of(
            identity, state, path.name, lambda scratch: open_recording(path, options, scratch=scratch)
        )

    def of_download(self, download: Download, path: Path, options: ReaderOptions) -> Path:
        """Like `of_file`, for a download or a dataset in it. Where the store is mounted does not count."""
        label = download.label(path)
        identity = {
            "name": source_name(label),
            "url": label,
            "download": download.folder.name,
            "options": options.model_dump(mode="json", exclude_defaults=True),
        }
        with download.held():
            versions = download.versions()
            state = [
                (str(file.relative_to(download.folder)), versions.get(file)) for file in source_files(path)
            ]
            return self.of(
                identity,
                state,
                path.name,
                lambda scratch: open_recording(path, options, scratch=scratch, label=label),
            )

    def of(
        self,
        identity: dict[str, Any],
        state: Any,
        label: str,
        read: Callable[[Path], AbstractContextManager[Recording]],
    ) -> Path:
        """The stored copy of what `identity` names, read anew unless it was made in this `state`."""
        folder = self._folder / digest(identity)
        source = {**identity, "state": digest([_READERS_VERSION, state])}
        if _is_current(folder, source):
            return folder
        if self._spare:
            return self._spare.of(identity, state, label, read)
        self._folder.mkdir(parents=True, exist_ok=True)
        # Of twenty jobs that start at once, one reads the source and the others wait for its copy.
        with locked(lock_of(folder)):
            if _is_current(folder, source):
                return folder
            with self._scratch.folder() as scratch:
                (scratch / "unpacked").mkdir()
                with read(scratch / "unpacked") as recording:
                    store_with_progress(scratch / "new", recording, label, source | _READS_LOGS)
                self._put_in_place(scratch / "new", folder, source)
        self._scratch.remove_retired()
        return folder

    def _put_in_place(self, new: Path, folder: Path, source: dict[str, Any]) -> None:
        with locked(self._folder / "lock"):  # a server of release 0.1.0 takes only this lock
            if not _is_current(folder, source):
                with suppress(FileNotFoundError):
                    self._scratch.retire(folder)
                new.rename(folder)
                sync_path(self._folder)

    def originals(self) -> dict[Path, str]:
        """The path of the file or the download that each copy was made from."""
        paths = {}
        for folder in self._folder.glob("*/"):
            with suppress(OSError, BadFile):
                source = Manifest.load(folder).source or {}
                if "download" in source:
                    paths[folder] = str(self._folder.with_name("downloads") / source["download"])
                elif "path" in source:
                    paths[folder] = source["path"]
        return paths

    def remove_orphans(self) -> None:
        """Delete the copies of files that no longer exist, and the remains of imports that were cut off."""
        for folder, path in self.originals().items():
            with suppress(OSError):
                if not Path(path).exists():
                    self._scratch.retire(folder)
        with suppress(OSError):  # a folder that cannot be written has no remains of ours
            self._scratch.remove_abandoned()


def _is_current(folder: Path, source: dict[str, Any]) -> bool:
    """Whether `folder` holds an undamaged copy of `source` in its present state."""
    with suppress(BadFile):
        manifest = Manifest.load(folder)
        if manifest.source in (source, source | _KEEPS_TEXT, source | _READS_LOGS):
            generation = Generation(folder, manifest)
            generation.store_missing_checksum()
            codes = {warning["code"] for warning in generation.latest.warnings}
            lacks_text = manifest.source == source and bool(codes & _OUTDATED_WARNINGS)
            is_earlier = manifest.source != source | _READS_LOGS
            return not (is_earlier and (lacks_text or _may_be_misread(manifest.header)))
    return False


def _may_be_misread(header: Header) -> bool:
    """Whether an earlier release may have taken a near miss for a named format, or cut a space short."""
    spaces = json.dumps([header.attributes.get(f"{name}_space") for name in ("observation", "action")])
    has_lookalikes = may_hide_roles(header.columns)
    return header.format in _OVERCLAIMED_FORMATS or has_lookalikes or '"<' in spaces
