"""Turns a path, or arrays that a program hands over, into a Recording.

Readers word a refusal without its subject, as in "is missing 'actions'". This module puts the file's name
before it.
"""

import errno
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path

from replayserve._arrays.texts import is_text
from replayserve.errors import BadFile, DiskFull, Error, InvalidRequest, TooLarge

from ..model import Array, Piece, Recording
from ..schema import given_flaw, is_main
from ._containers.archives import unpack
from ._containers.input import Input
from ._containers.names import by_group, listed, without
from ._containers.rows import Rows
from ._containers.unread import is_foreign
from ._reading import flat
from ._reading.assemble import assemble
from ._reading.merging import naming, read_merged, unlike
from ._reading.structure import FileStructure, Format
from .discovery import can_merge, find_datasets, is_dataset, the_only_dataset
from .options import ReaderOptions
from .registry import FORMATS, candidates, recognise, stated_format

_COMMON_OPTIONS = ("format", "discrete_action", "action_size", "image_size", "image_storage", "merge")
_EXTRAS = "extras/"
_CONTAINERS = {
    "folder": "a folder",
    "hdf5": "an HDF5 file",
    "npz": "an .npz file",
    "npy": "an .npy file",
    "parquet": "a Parquet file",
    "text": "a text file",
}


@contextmanager
def open_recording(
    path: Path,
    options: ReaderOptions,
    *,
    scratch: Path,
    untrusted: bool = False,
    max_bytes: int | None = None,
    label: str | None = None,
) -> Iterator[Recording]:
    """Read a file, a dataset's folder, a folder of like files, or a zip that holds one of those.

    `scratch` is an empty folder that the caller removes. `max_bytes` bounds the expanded size. An
    `untrusted` file may not refer to its neighbours. Messages call the file `label`.
    """
    label = label or ("The upload" if untrusted else str(path))
    hidden = [scratch.resolve(), scratch, path.resolve(), path] if untrusted else []
    refusals = partial(_refusals, label, [str(place) for place in hidden if place.is_absolute()])
    with Input(path, scratch, max_bytes, alone=untrusted, untrusted=untrusted) as given:
        with refusals():
            file, like_files = _the_dataset(given, options)
            read = _read_like_files(file, like_files, options) if like_files else _read(file, options)
            recording = assemble(*read, options, _columns_remedy(FORMATS[read[0]]))
            # Containers check only their own size, which leaves out decoded images and the other files.
            step_bytes = sum(column.row_bytes for column in recording.header.columns.values())
            file.check_size(recording.expected_steps * step_bytes)
        recording.pieces = guarded(recording.pieces, refusals)
        yield recording


def from_arrays(arrays: Mapping[str, Array], tuples: list[str], options: ReaderOptions) -> Recording:
    """Read arrays that follow D4RL's names and rules. Every refusal is an InvalidRequest.

    `tuples` names the branches, such as "observations", whose members 0, 1, ... form a tuple.
    """
    with _as_invalid_request():
        if options.format not in (None, "d4rl"):
            raise InvalidRequest(f"is arrays, which cannot be read with format={options.format!r}")
        check_options(options, "arrays", flat.OPTIONS, {})
        given = {name: _rows_of(array) for name, array in arrays.items()}
        others = without(given, "observations", "next_observations", "actions")
        if unknown := [name for name in others if name not in flat.KEYS and not name.startswith(_EXTRAS)]:
            known = ", ".join(flat.KEYS)
            raise InvalidRequest(f"has unknown arrays {listed(unknown)}; use {known} or extras/<name>")
        extras = by_group(given).get("extras", {})
        if taken := [name for name in extras if is_main(name)]:
            raise InvalidRequest(f"has extras named like the main columns: {listed(taken)}; rename them")

        structure = flat.flat_structure(given, extras, options, "rows of the arrays, from 0")
        # A file's unusable extra is skipped with a warning. Here it is refused, since it is easy to fix.
        length = given["terminals"].length  # The run has fewer rows if reset rows were dropped.
        for name, rows in given.items():
            if flaw := given_flaw(name, arrays[name], length):
                shape = list(rows.shape)
                raise InvalidRequest(f"has {length} steps, and {name!r:.300} {flaw}: its shape is {shape}")
        structure.tuples = list(dict.fromkeys(name.removeprefix(_EXTRAS) for name in tuples))
        structure.has_lookalikes = False  # The caller has said which arrays are extras.
        recording = assemble("arrays", structure, options)
    recording.pieces = guarded(recording.pieces, _as_invalid_request)
    return recording


def _columns_remedy(format: Format) -> str | None:
    if "columns" in format.options or format.name == "d4rl":
        return ""
    return "format=logs and " if "folder" not in format.containers else None


def _rows_of(array: Array) -> Rows:
    is_one_string_each = is_text(array) and array.ndim and array.size == len(array)
    return Rows.of_texts(array.flat) if is_one_string_each else Rows.of(array)


def check_options(
    options: ReaderOptions, format: str, accepted: tuple[str, ...], implied: Mapping[str, str]
) -> None:
    """Refuse any option that the format does not accept, unless its value is what the format does anyway."""
    harmless = {"episode_ends": "flags", **implied}
    for name, value in options.model_dump(exclude_none=True).items():
        if name not in _COMMON_OPTIONS + accepted and harmless.get(name) != value:
            advice = (
                "; set format=logs to choose its columns" if name == "columns" and format != "arrays" else ""
            )
            raise InvalidRequest(
                f"is read as {format}, where the option {name}={value} does not apply{advice}"
            )


def check_stated_format(options: ReaderOptions, label: str) -> None:
    """Refuse what is wrong with the options whatever the file holds. That is known if they name a format."""
    if options.format:
        format = FORMATS[options.format]
        with _refusals(label, []):
            check_options(options, format.name, format.options, format.implied)


def guarded(pieces: Iterator[Piece], guard: Callable[[], AbstractContextManager[None]]) -> Iterator[Piece]:
    """Iterate inside `guard`. Pieces are read lazily, so errors can arise long after the file was opened."""
    with guard():
        yield from pieces


@contextmanager
def _refusals(label: str, hidden: list[str]) -> Iterator[None]:
    """Turn any exception into an Error whose message begins with `label` and shows no `hidden` path.

    Parsers raise nearly any kind of exception on a damaged file, so an unknown kind becomes a BadFile.
    """
    try:
        yield
    except Exception as error:
        kind: type[Error]
        if isinstance(error, Error):
            kind, message = type(error), str(error)
        elif isinstance(error, MemoryError):
            kind, message = TooLarge, "declares more data than fits in memory"
        elif isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            kind, message = DiskFull, "cannot be unpacked: the disk is full"
        elif isinstance(error, PermissionError):
            kind, message = BadFile, "cannot be read: permission denied"
        else:
            kind, message = BadFile, f"is damaged or malformed ({type(error).__name__}: {error})"
        for place in hidden:
            message = message.replace(place, "...")
        raise kind(f"{label} {message[:4000]}".encode(errors="replace").decode()) from error


@contextmanager
def _as_invalid_request() -> Iterator[None]:
    try:
        yield
    except (BadFile, InvalidRequest) as problem:
        raise InvalidRequest(f"The data {problem}") from problem


def _the_dataset(file: Input, options: ReaderOptions) -> tuple[Input, list[Path]]:
    """The file itself, or the one dataset that a zip or a folder holds.

    If that dataset is a folder of files to be merged, they are listed too.
    """
    if file.container == "zip":
        file = file.at(unpack(file))
    if file.container != "folder" or is_dataset(file.path):
        return file, []
    found = find_datasets(file.path)
    merges = len(found) > 1 and options.merge is not False and can_merge(found)
    if merges and any(_may_be_read(path, options) for path in found):
        return file.at(found[0].parent), found
    inner = file.at(the_only_dataset(file.path, found))
    with naming(inner.path.name):
        container = inner.container
    if container == "zip":
        raise BadFile(f"holds only another zip, {inner.path.name!r}; give that one instead")
    return inner, []


def _may_be_read(path: Path, options: ReaderOptions) -> bool:
    """A lone array is not, unless the options say what it is, and neither is a file of a foreign kind."""
    return options.kind is not None if path.suffix == ".npy" else not is_foreign(path)


def _read(file: Input, options: ReaderOptions) -> tuple[str, FileStructure]:
    format = _format_of(file, options)
    check_options(options, format.name, format.options, format.implied)
    return format.name, format.read(file, options)


def _read_like_files(folder: Input, paths: list[Path], options: ReaderOptions) -> tuple[str, FileStructure]:
    first_format = ""

    def read(file: Input) -> FileStructure:
        nonlocal first_format
        if file.container == "zip":
            raise BadFile("is a zip, and so cannot be merged with other files")
        format, structure = _read(file, options)
        first_format = first_format or format
        if format != first_format:
            raise unlike(paths[0].name, f"its format is {format}, not {first_format}")
        return structure

    merged = read_merged(folder, paths, read, options)
    names = listed(path.name for path in paths)
    merged.warnings.add("files_merged", f"These files were read as one dataset: {names}.", count=len(paths))
    return first_format, merged


def _format_of(file: Input, options: ReaderOptions) -> Format:
    what = _CONTAINERS[file.container]
    if options.format is not None:
        format = FORMATS[options.format]
        if file.container not in format.containers:
            needed = " or ".join(_CONTAINERS[container] for container in format.containers)
            raise BadFile(f"is {what}, but format={format.name} needs {needed}")
        return format
    recognised = recognise(file)
    if options.stored_reward_timing and recognised in (None, FORMATS["logs"]) and not options.columns:
        recognised = next((each for each in candidates(file) if each.recognises_aligned(file)), None)
    # D4RL's rules are those of logs, so its files can have their columns chosen too.
    chooses = (
        recognised is FORMATS["d4rl"] and (options.columns or options.layout) and not stated_format(file)
    )
    # If `logs` cannot read a file either, its refusal lists the columns.
    format = FORMATS["logs"] if recognised is None or chooses else recognised
    if file.container not in format.containers:
        raise BadFile(f"is {what} in no known format")
    return format
