"""Reads like files as one dataset, in which their episodes follow one another."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from replayserve.errors import BadFile, DiskFull, Error

from ...model import Array, Warnings, is_observation
from ...schema import implies_discrete, stored_shape
from .._containers.input import Input
from .._containers.names import listed
from .._containers.rows import Read, Rows
from .attributes import as_attributes
from .base_options import BaseOptions
from .structure import EPISODE_ROWS, FileStructure, Run


def read_merged(
    folder: Input, paths: Sequence[Path], read: Callable[[Input], FileStructure], options: BaseOptions
) -> FileStructure:
    """Join what `read` says of each of `paths`. No HDF5 file stays open until its rows are read."""
    parts: list[FileStructure] = []
    expected: dict[str, Any] = {}
    for path in paths:
        with naming(path.name), folder.visiting(path) as member:
            part = read(member)
            part.attributes = as_attributes(part.attributes)
            traits = _traits(part, options)
            if expected and traits:
                _check_alike(traits, *next(iter(expected.items())))
            elif traits:
                expected[path.name] = traits
        part.runs = [_named_run(run, path.name) for run in part.runs]
        parts.append(part)

    warnings = _all_warnings(parts)
    if cut := [path.name for path, pair in zip(paths, pairwise(parts), strict=False) if _id_goes_on(*pair)]:
        message = f"An episode's id goes on in the next file, but the episode was ended with {listed(cut)}."
        warnings.add("episodes_cut", f"{message} To keep it whole, save the files as one.", count=len(cut))
    sizes = [part.action_size for part in parts if part.action_size is not None]
    shared = parts[0].attributes.items()
    return replace(
        parts[0],
        runs=[run for part in parts for run in part.runs],
        warnings=warnings,
        row_numbering=EPISODE_ROWS,
        action_size=max(sizes) if len(sizes) == len(parts) else None,
        attributes={
            key: value for key, value in shared if all(p.attributes.get(key) == value for p in parts)
        },
        splits=_all_splits(parts),
        first_timesteps=_all_first_timesteps(parts),
    )


def _id_goes_on(first: FileStructure, second: FileStructure) -> bool:
    """Whether a log of several episodes stops within one that the next log continues."""
    runs = first.runs[-1:] + second.runs[:1]
    name = runs[0].mapping.get("episode") if len(runs) == 2 else None
    if not isinstance(name, str) or not all(name in run.extras for run in runs) or runs[0].terminals[-1]:
        return False
    before, after = (run.extras[name].load() for run in runs)
    return np.array_equal(before[-1], after[0]) and not np.array_equal(before[0], after[-1])


def unlike(first: str, difference: str) -> BadFile:
    return BadFile(f"is unlike {first!r}: {difference}. Only like files can be one dataset")


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Make a refusal say which of a folder's files it is about."""
    try:
        yield
    except (MemoryError, DiskFull):
        raise
    except Error as problem:
        raise type(problem)(f"has the file {name!r}, which {problem}") from problem
    except PermissionError as error:
        raise BadFile(f"has the file {name!r}, which cannot be read: permission denied") from error
    except Exception as error:  # Parsers raise nearly any kind of exception on a damaged file.
        if isinstance(error, OSError) and error.errno:
            raise
        cause = f"{type(error).__name__}: {error}"
        raise BadFile(f"has the file {name!r}, which is damaged or malformed ({cause})") from error


def named_rows(rows: Rows, name: str) -> Rows:
    """Rows that name their file if they turn out to be damaged, long after it was opened."""

    def open_named() -> Read:
        with naming(name):
            read = rows.open()

        def read_named(start: int, stop: int) -> Array:
            with naming(name):
                return read(start, stop)

        return read_named

    return replace(rows, open=open_named, source=rows.source and named_rows(rows.source, name))


def _named_run(run: Run, name: str) -> Run:
    def each(arrays: dict[str, Rows]) -> dict[str, Rows]:
        return {key: named_rows(rows, name) for key, rows in arrays.items()}

    columns, extras, successors = each(run.columns), each(run.extras), each(run.successors)
    return replace(run, columns=columns, extras=extras, successors=successors, row_numbers=None)


def _traits(part: FileStructure, options: BaseOptions) -> dict[str, Any]:
    """What like files agree on, under the words that a refusal uses. A file with no rows has no traits."""
    run = next((run for run in part.runs if run.length), None)
    if run is None:
        return {}
    traits: dict[str, Any] = {}
    for name, rows in run.columns.items():
        is_resized = options.image_size is not None and is_observation(name) and rows.column.is_image
        if name != "rewards" and rows.is_numeric:
            shape = list(stored_shape(name, rows.column.shape))
            traits[f"the shape of {name!r}"] = "an image's" if is_resized else shape
    discrete = part.discrete_action if options.discrete_action is None else options.discrete_action
    if discrete is None and "actions" in run.columns:
        discrete = implies_discrete(run.columns["actions"].dtype)
    return traits | {
        "the kind of action": "discrete" if discrete else "continuous",
        "the alignment": part.alignment.words,
        "the time limit": part.time_limit,
        "the end of an episode": "found from flags" if part.split_at_jumps else "marked",
        "a terminal flag inside an episode": "kept" if part.keep_inner_terminals else "cleared",
    }


def _check_alike(traits: dict[str, Any], first: str, expected: dict[str, Any]) -> None:
    for trait in expected | traits:
        if traits.get(trait) != expected.get(trait):
            here, there = (each.get(trait) or "absent" for each in (traits, expected))
            raise unlike(first, f"{trait} is {here} here and {there} there")


def _all_warnings(parts: list[FileStructure]) -> Warnings:
    """The files' warnings without their row numbers, each of which counts within one file."""
    warnings = Warnings()
    for part in parts:
        for code, entry in part.warnings.entries.items():
            warnings.add(code, entry["message"], count=entry["count"])
    return warnings


def _all_splits(parts: list[FileStructure]) -> dict[str, list[int]]:
    splits: dict[str, list[int]] = {}
    first_episode = 0
    for part in parts:
        for name, episodes in part.splits.items():
            splits.setdefault(name, []).extend(first_episode + episode for episode in episodes)
        first_episode += _marked_episodes(part)
    return splits


def _all_first_timesteps(parts: list[FileStructure]) -> dict[int, int]:
    firsts = accumulate(map(_marked_episodes, parts), initial=0)
    return {
        first + episode: timestep
        for first, part in zip(firsts, parts, strict=False)
        for episode, timestep in part.first_timesteps.items()
    }


def _marked_episodes(part: FileStructure) -> int:
    """This leaves out ends at jumps and time limits, but files that have those are unlike any with splits."""
    runs = (run for run in part.runs if run.length)
    lengths = (np.diff([-1, *np.flatnonzero(run.ends[:-1]), run.length - 1]) for run in runs)
    return sum(int((each > part.alignment.final_row).sum()) for each in lengths)
