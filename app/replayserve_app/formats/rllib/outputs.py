"""Tells RLlib's output files and folders from others, and lists the files in the order of their steps."""

import re
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any

from .._containers.folders import entries, json_files
from .._containers.input import Input
from .._containers.json_lines import is_json
from .._containers.lines import MAX_LINE, open_text
from .._containers.names import natural_order
from .._reading.merging import naming

_JSON_MARK = re.compile(r'"type": *"(SampleBatch|MultiAgentBatch)"|"new_obs": *"BCJNG')
_OLD_STACK_FILE = re.compile(r"output-.*_worker-[0-9]+_[0-9]+\.json")
_WRITE_FOLDER = re.compile(r"run-\w+-[0-9]+")
# Ray Data numbers the files of one write after a prefix of random ids.
_RAY_DATA_FILE = re.compile(r"(?P<write>.+?)(_[0-9]{6})+(-[0-9]+)?\.(parquet|json)")


def is_output_file(file: Input) -> bool:
    if file.container == "parquet":
        from .batches import is_rllib_parquet  # This is imported late, because pyarrow is slow to load.

        return is_rllib_parquet(file.path)
    if file.container != "text" or not is_json(file.path):
        return False
    with open_text(file.path) as text:
        line = text.readline(MAX_LINE)
    return line.lstrip().startswith("{") and bool(_JSON_MARK.search(line))


def is_output_folder(folder: Input) -> bool:
    """Files with unrelated names are separate recordings, though they may still be merged as like files."""
    paths = files_in(folder.path)
    has_rllibs_names = all(
        _OLD_STACK_FILE.fullmatch(path.name) or _RAY_DATA_FILE.fullmatch(path.name) for path in paths
    )
    is_numbered = len(paths) > 1 and len({re.sub("[0-9]+", "", path.name) for path in paths}) == 1
    if not paths or not (has_rllibs_names or is_numbered) or any(path.is_dir() for path in paths):
        return False
    for path in (paths[0], paths[-1]):
        with suppress(Exception):  # If one is damaged, the other decides, and reading names the damage.
            return is_output_file(folder.at(path))
    return False


def files_in(folder: Path) -> list[Path]:
    """The folder's entries, with the files of each `run-<worker>-<number>` in place of that.

    A worker creates its file before it has a batch, so empty files are left out.
    """
    found = [*entries(folder), *(path for path in json_files(folder) if re.search("[0-9]", path.name))]
    if (folder / "params.json").exists():  # With output="logdir", they lie among the other files of a trial.
        found = [path for path in found if _OLD_STACK_FILE.fullmatch(path.name)] or found
    paths = []
    for path in sorted(found, key=lambda path: natural_order(path.name)):
        is_write = path.is_dir() and _WRITE_FOLDER.fullmatch(path.name) and not path.is_symlink()
        paths += files_in(path) if is_write else [path]
    return [path for path in paths if path.is_dir() or path.stat().st_size]


def _first_line(path: Path) -> tuple[int, str]:
    """The number of lines in a file, and the first of them."""
    with open_text(path) as text:
        first = text.readline()
        return 1 + sum(1 for _ in text), first


def without_repeats(paths: list[Path]) -> list[Path]:
    """Unless `output_max_rows_per_file` is set, each write of a worker has all its earlier rows again."""
    from .batches import first_row  # This is imported late, because pyarrow is slow to load.

    def write_of(path: Path) -> tuple[Path, str]:
        name = _RAY_DATA_FILE.fullmatch(path.name)
        return path.parent, name["write"] if name else ""

    kept: list[list[Path]] = []
    previous: tuple[Any, int, Path] | None = None
    for (folder, _), group in groupby(paths, write_of):
        files, start, count = list(group), None, 0
        for path in files if _WRITE_FOLDER.fullmatch(folder.name) else ():
            with naming(path.name):
                rows, first = first_row(path) if path.suffix == ".parquet" else _first_line(path)
            start, count = start or repr(first), count + rows
        # A worker that is stopped may write the same rows once more, into the folder of its last write.
        if start and previous and previous[0] == start and (previous[1] < count or previous[2] == folder):
            kept.pop()
        kept.append(files)
        previous = start, count, folder
    return [path for files in kept for path in files]
