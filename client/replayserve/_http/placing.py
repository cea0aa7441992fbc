"""Moving a finished export to the path that was asked for, where Minari's must also get the right id."""

import itertools
import json
import os
from pathlib import Path

from .._arrays.minari import SOURCE_ID, id_at, is_id, versioned
from ..info import ExportedPath, export_warning

_METADATA = Path("data", "metadata.json")


def put_in_place(export: Path, path: Path) -> ExportedPath:
    """Move `export` to `path`. A folder there that has files is replaced only if it is a Minari dataset.

    A Minari dataset whose path within Minari's own folder would not be an id is put beside `path` under a
    versioned name, which is returned. `path` is then a link to its data, which Minari passes over.
    """
    if not (export / _METADATA).is_file():
        export.replace(path)
        return ExportedPath(path)
    metadata = json.loads((export / _METADATA).read_bytes())
    source_id, folder = metadata.get(SOURCE_ID), path
    if _is_link_to_data(path):
        folder = path.parent / path.readlink().parent
    elif _within_minari(path) and not is_id(path.name) and not os.path.lexists(path):
        folder = _free_version(path, source_id)
    within = _within_minari(folder)
    metadata["dataset_id"] = within if is_id(within) else id_at(folder.absolute(), source_id)
    (export / _METADATA).write_text(json.dumps(metadata), encoding="utf-8")
    if (folder / _METADATA).is_file():
        (folder / "data").replace(export.with_name(".replaced"))
        (export / "data").replace(folder / "data")
    else:
        export.replace(folder)
    if not os.path.lexists(path):
        path.symlink_to(Path(folder.name, "data"), target_is_directory=True)

    placed = ExportedPath(folder)
    if folder != path:
        message = (
            f"Minari needs a versioned id, so the dataset is {folder}, and {path} is a link to its data."
        )
        placed.warnings = [export_warning("minari_id", message)]
    elif not is_id(within or path.name):
        message = (
            f"Minari cannot list a folder that has {within or path.name!r}. In Minari's folder, "
            f"this one must be at {metadata['dataset_id']!r}; or export to a name such as 'name-v0'."
        )
        placed.warnings = [export_warning("minari_id", message)]
    return placed


def _within_minari(path: Path) -> str | None:
    """The path below the folder in which Minari keeps its datasets, if it is there and is not hidden."""
    root = Path(os.environ.get("MINARI_DATASETS_PATH", os.path.expanduser("~/.minari/datasets"))).resolve()
    parent = path.parent.resolve()
    parts = (parent / path.name).relative_to(root).parts if parent.is_relative_to(root) else ()
    return "/".join(parts) if parts and not any(part.startswith(".") for part in parts) else None


def _is_link_to_data(path: Path) -> bool:
    return path.is_symlink() and path.readlink().parts[1:] == ("data",) and is_id(path.readlink().parts[0])


def _free_version(path: Path, source_id: str | None) -> Path:
    """A versioned name beside `path` that is not taken, since the user asked to replace nothing there."""
    name, _, first = versioned(path.name, source_id).rpartition("-v")
    folders = (path.with_name(f"{name}-v{version}") for version in itertools.count(int(first)))
    return next(folder for folder in folders if not os.path.lexists(folder))
