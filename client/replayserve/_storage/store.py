"""Finding a dataset in the server's own store, whose layout `replayserve_app/store/manifest.py` describes."""

import json
import logging
import os
from collections.abc import Collection
from pathlib import Path

from .._arrays.columns import parse_columns
from .description import ColumnFile, Storage
from .mapping import FileMap

logger = logging.getLogger("replayserve")

_FORMAT_VERSIONS = (1, 2, 3)


def store_folders(storage: Storage, *, on_any_machine: bool) -> list[Path]:
    """Where this process might see the dataset's folder.

    Another machine may have the server's path too, on a network mount. Random rows from there can be much
    slower than the server is, so that path counts only with `on_any_machine`.
    """
    folders = []
    if (mounted := os.environ.get("REPLAYSERVE_STORE")) and storage.folder_in_store:
        folders.append(Path(os.path.expanduser(mounted), storage.folder_in_store).absolute())
    if on_any_machine or storage.is_on_this_machine:
        folders.append(Path(storage.folder))
    return [folder for folder in folders if os.path.isfile(folder / "manifest.json")]


def map_store(folder: Path, storage: Storage, columns: Collection[str]) -> dict[ColumnFile, FileMap] | None:
    """Map these columns, or return None unless `folder` is readable and holds what `storage` describes."""
    try:
        manifest = json.loads((folder / "manifest.json").read_bytes())
        stored = parse_columns(manifest["header"]["columns"])
        if manifest["format_version"] not in _FORMAT_VERSIONS:
            raise ValueError("it is in a later format")
        if (manifest["generation"], stored) != (storage.generation, storage.columns):
            raise ValueError("it holds another generation")
        files = folder / storage.generation
        log = (files / "commits.jsonl").read_bytes()[: manifest["log_bytes"]]
        commits = (json.loads(line) for line in log.splitlines() if storage.fingerprint.encode() in line)
        totals = ((commit["fingerprint"], commit["steps"] + commit["episodes"]) for commit in commits)
        if (storage.fingerprint, storage.total_rows) not in totals:
            raise ValueError("it lacks this fingerprint")
        numbers = {name: number for number, name in enumerate(stored)}
        paths = {file: files / file.name(numbers[file.column]) for file in storage.files_of(columns)}
        return {file: FileMap(path, storage.nbytes(file)) for file, path in paths.items()}
    except (
        OSError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        SyntaxError,
        RecursionError,
    ) as error:
        logger.info("%s cannot be read from %s: %r", storage.name, folder, error)
        return None
