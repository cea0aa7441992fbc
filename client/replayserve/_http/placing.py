"""Moving a finished export to the path that was asked for, where Minari's must also get the right id."""

import json
import os
from pathlib import Path, PurePosixPath
from typing import Any

from .._arrays.minari import ID_WARNING, SOURCE_ID, id_at, is_id, versioned
from ..info import ExportedPath, export_warning

_METADATA = Path("data", "metadata.json")


def put_in_place(export: Path, path: Path) -> ExportedPath:
    """Move `export` to `path`. A folder there that has files is replaced only if it is a Minari dataset."""
    placed = ExportedPath(path)
    if is_minari := (export / _METADATA).is_file():
        placed.warnings = _give_id(export / _METADATA, path)
    if is_minari and (path / _METADATA).is_file():
        (path / "data").replace(export.with_name(".replaced"))
        (export / "data").replace(path / "data")
    else:
        export.replace(path)
    return placed


def _give_id(metadata_file: Path, path: Path) -> list[dict[str, Any]]:
    """Write the id for a dataset at `path`, and return a warning if that path is not one.

    Such a path is not changed, because Minari loads from it. No layout lets Minari both load and list it:
    it loads `door` only if `door/data` exists, and then fails to sort `door` among the ids.
    """
    metadata = json.loads(metadata_file.read_bytes())
    source_id, within = metadata.get(SOURCE_ID), _within_minari(path)
    nearest = within and str(PurePosixPath(within).with_name(versioned(path.name, source_id)))
    metadata["dataset_id"] = dataset_id = nearest if is_id(nearest) else id_at(path.absolute(), source_id)
    metadata_file.write_text(json.dumps(metadata), encoding="utf-8")
    if is_id(within or path.name):
        return []
    message = (
        f"`minari list local` fails while Minari's folder has {within or path.name!r}, which is not an id. "
        f"There, move this dataset to {dataset_id!r}, or export to a name such as 'name-v0'."
    )
    return [export_warning(ID_WARNING, message)]


def _within_minari(path: Path) -> str | None:
    """The path below the folder in which Minari keeps its datasets, if it is there and is not hidden."""
    root = Path(os.environ.get("MINARI_DATASETS_PATH", os.path.expanduser("~/.minari/datasets"))).resolve()
    parent = path.parent.resolve()
    parts = (parent / path.name).relative_to(root).parts if parent.is_relative_to(root) else ()
    return "/".join(parts) if parts and not any(part.startswith(".") for part in parts) else None
