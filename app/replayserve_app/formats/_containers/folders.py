"""Lists what in a folder may be data."""

from pathlib import Path

from replayserve._names import is_ignored

from .names import natural_order

IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".tif", ".tiff"}
_NOT_DATA_SUFFIXES = IMAGE_SUFFIXES | {
    *(".md", ".rst", ".txt", ".pdf", ".html", ".log", ".json", ".yaml", ".yml", ".toml", ".ini", ".cfg"),
    *(".py", ".pyc", ".ipynb", ".sh", ".mp4", ".db", ".lock", ".tmp", ".part", ".md5", ".sha256"),
}
_NOT_DATA_NAMES = {"readme", "license", "licence", "copying", "notice", "makefile", "dockerfile"}


def entries(folder: Path) -> list[Path]:
    """The subfolders of `folder`, and those of its files that might be data, in natural order."""
    visible = (path for path in folder.iterdir() if not is_ignored(path.name))
    return sorted(filter(_may_be_data, visible), key=lambda path: natural_order(path.name))


def json_files(folder: Path) -> list[Path]:
    """The .json files of `folder`, which `entries` passes over, in natural order."""
    visible = (path for path in folder.glob("*.json") if not is_ignored(path.name) and path.is_file())
    return sorted(visible, key=lambda path: natural_order(path.name))


def _may_be_data(path: Path) -> bool:
    has_other_purpose = path.suffix.lower() in _NOT_DATA_SUFFIXES or path.name.lower() in _NOT_DATA_NAMES
    return path.is_dir() or not has_other_purpose
