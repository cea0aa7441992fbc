"""Finds the datasets in a folder, and the files that make up each of them."""

from pathlib import Path

from replayserve._names import is_part_of_dataset

from ._containers.folders import entries, json_files
from ._containers.input import Input
from .registry import candidates, recognise


def is_dataset(path: Path) -> bool:
    """Whether `path` is a folder that is one dataset as a whole."""
    return folder_format(path) is not None


def folder_format(path: Path) -> str | None:
    """The name of the format, if `path` is a folder that is one dataset as a whole."""
    try:
        with Input(path) as folder:
            format = recognise(folder) if path.is_dir() else None
    except Exception:  # Something in it is damaged. The damage is reported when that file is opened.
        return None
    return format.name if format else None


def is_in_known_format(path: Path) -> bool:
    """Whether some format recognises `path` with no options. A zip is given the benefit of the doubt."""
    try:
        with Input(path) as file:
            return file.container == "zip" or (file.container != "npy" and recognise(file) is not None)
    except Exception:  # It is damaged, or of a kind that is not read.
        return False


def find_datasets(folder: Path, merge: bool = False) -> list[Path]:
    """The files and folders below `folder` that may be datasets. Only opening one proves that it is.

    With `merge`, a folder of files that can be merged stands for those files, even if it is `folder` itself.
    """
    return _search(folder, set(), merge)


def can_merge(found: list[Path]) -> bool:
    """Whether these datasets are files in one folder. Only reading them shows whether they are alike."""
    return len({path.parent for path in found}) == 1 and not any(
        path.is_dir() or path.suffix.lower() == ".zip" for path in found
    )


def _search(folder: Path, visited: set[Path], merge: bool) -> list[Path]:
    if folder.resolve() in visited:  # Symbolic links can form a cycle.
        return []
    visited.add(folder.resolve())
    paths = entries(folder)
    companions = {companion for path in paths for companion in _companions(path)}
    found = []
    for path in paths:
        if path not in companions:
            found += _search(path, visited, merge) if path.is_dir() and not is_dataset(path) else [path]
    # JSON is mostly the description of something else, so it counts only where there is nothing else.
    found = found or list(filter(is_in_known_format, json_files(folder)))
    return [folder] if merge and can_merge(found) and found[0].parent == folder else found


def source_files(path: Path) -> list[Path]:
    """Every file that belongs to the dataset at `path`, including those outside it, such as images."""
    roots = [path, *_companions(path)]
    return list(dict.fromkeys(file for root in roots for file in _files_below(root)))


def _files_below(root: Path) -> list[Path]:
    if not root.is_dir():
        return [root]
    files = filter(Path.is_file, root.rglob("*"))
    return sorted(path for path in files if is_part_of_dataset(path.relative_to(root)))


def _companions(path: Path) -> list[Path]:
    try:
        with Input(path) as file:
            return [companion for format in candidates(file) for companion in format.companions(file)]
    except Exception:  # The file is damaged, which is reported when it is opened.
        return []
