"""The name that a dataset gets from its file, and the names in its folder that are no part of it."""

import re
from pathlib import Path, PurePath

_ZARR_METADATA = (".zarray", ".zattrs", ".zgroup", ".zmetadata")


def default_name(path: Path) -> str:
    """A dataset's name from its file's stem, or from its folder."""
    if path.is_dir():
        path = path.resolve()
        stem = path.parent.name if _is_inner_folder(path) else path.name
    else:
        stem = path.stem
    return as_name(stem)


def as_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]", "-", text).lstrip("._-")[:128] or "dataset"


def _is_inner_folder(folder: Path) -> bool:
    """Whether a folder's name is its format's: Minari's `data`, Dopamine's logs, or a version of RLDS."""
    if folder.name == "replay_logs":
        return any(folder.glob("$store$_*"))
    is_version = re.fullmatch(r"[0-9]+\.[0-9]+\.[0-9]+", folder.name) and (folder / "features.json").exists()
    return folder.name == "data" or bool(is_version)


def is_ignored(name: str) -> bool:
    """Whether a file or folder is hidden, or was left behind by an operating system or a tool."""
    return name.startswith(".") or name in ("__MACOSX", "__pycache__", "lost+found")


def is_part_of_dataset(file: PurePath) -> bool:
    """Whether a file counts, given its path within the dataset's folder. Zarr 2 hides its metadata."""
    return not any(map(is_ignored, file.parent.parts if file.name in _ZARR_METADATA else file.parts))
