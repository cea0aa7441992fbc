"""Finds the datasets in a folder, and the files that make up each of them."""

from pathlib import Path

from replayserve._names import is_part_of_dataset
from replayserve.errors import BadFile

from ._containers.folders import entries, json_files
from ._containers.input import Input
from ._containers.names import listed
from ._containers.unread import advice_on_folder
from .registry import candidates, recognise

_MAX_DESCRIBED = 200


def is_dataset(path: Path) -> bool:
    """Whether `path` is a folder that is one dataset as a whole."""
    return folder_format(path) is not None


def folder_format(path: Path) -> str | None:
    """The name of the format, if `path` is a folder that is one dataset as a whole."""
    return _format_name(path) if path.is_dir() else None


def _format_name(path: Path) -> str | None:
    """The format that recognises `path` with no options. A zip is given the benefit of the doubt."""
    try:
        with Input(path) as file:
            if file.container in ("zip", "npy"):
                return "zip" if file.container == "zip" else None
            format = recognise(file)
    except Exception:  # It is damaged, or of a kind that is not read. Opening it reports that.
        return None
    return format.name if format else None


def are_datasets(found: list[Path]) -> bool:
    """Whether there are some, and they are in known formats. Of very many, only the first are looked at."""
    return bool(found) and all(map(_format_name, found[:_MAX_DESCRIBED]))


def the_only_dataset(folder: Path, found: list[Path]) -> Path:
    """The one that was `found`, or the one folder among files in no format, as a run's logs and models are.

    Otherwise the refusal describes `folder`.
    """
    if len(found) == 1:
        return found[0]
    known = list(filter(_format_name, found[:_MAX_DESCRIBED]))
    if len(known) == 1 and known[0].is_dir() and len(found) <= _MAX_DESCRIBED:
        return known[0]
    if not known:
        raise BadFile(advice_on_folder([path.relative_to(folder) for path in _files_below(folder)]))
    names = listed(str(path.relative_to(folder)) for path in known)
    if all(path.suffix == ".parquet" and "=" in str(path.relative_to(folder).parent) for path in found):
        raise BadFile(
            f"is a Parquet table in partitions, such as {str(known[0].relative_to(folder).parent)!r}, which "
            "are not joined. Save it as one file, as with pandas.read_parquet(folder).to_parquet(file)"
        )
    if len(known) == len(found[:_MAX_DESCRIBED]):
        raise BadFile(f"holds {len(found)} datasets where one is needed: {names}")
    others = listed((str(path.relative_to(folder)) for path in found if path not in known), 3)
    raise BadFile(
        f"holds {names} among files in no known format, such as {others}; give the path of one dataset"
    )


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
    # JSON mostly describes other data, so beside that it counts only in a library's own format.
    formats = {path: _format_name(path) for path in json_files(folder)}
    found += [path for path, format in formats.items() if format and not (format == "logs" and found)]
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
