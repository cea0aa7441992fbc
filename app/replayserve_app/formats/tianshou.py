"""Tianshou's `save_hdf5`: one ring buffer, or a ring per environment. Its pickles are never loaded."""

import numpy as np

from replayserve.errors import BadFile

from ..model import Array, Warnings
from ._containers.input import Input
from ._containers.names import branch, by_group, is_under, present, without
from ._containers.rows import Rows, end_to_end, pickle_refusal
from ._reading.base_options import BaseOptions
from ._reading.checks import check_successors, common_length, load_flags, one_per_row, require, skip_column
from ._reading.structure import FileStructure, Format, Run, chosen_alignment

_MAIN = ("obs", "obs_next", "act", "rew", "done", "terminated", "truncated")
_TIME_LIMIT = "info/TimeLimit.truncated"


def _recognises(file: Input) -> bool:
    return "maxsize" in file.hdf5.attrs and any(name.startswith("_meta/") for name in file.arrays)


def _read(file: Input, options: BaseOptions) -> FileStructure:
    warnings = Warnings()
    arrays = _unpickled_only(file, warnings)
    require(arrays, "act", "done", nested="obs", where="`_meta`")
    extras = without(arrays, *_MAIN)
    capacity = common_length(without(arrays, *extras))
    columns = branch(arrays, "obs") | {"actions": arrays["act"]} | branch(arrays, "rew", "rewards")
    successors = branch(arrays, "obs_next")
    check_successors(branch(arrays, "obs"), successors, "obs_next")
    for name in [name for name, rows in extras.items() if rows.length != capacity]:
        skip_column(warnings, name, "does not have a row per step")
        del extras[name]
    done, terminated, truncated = _flags(arrays)

    runs = []
    for first, size, oldest in _rings(file, capacity):
        spans = [(first + oldest, first + size), (first, first + oldest)]
        order = np.concatenate([np.arange(*span) for span in spans])
        main, others, following = (_in_order(group, spans) for group in (columns, extras, successors))
        flags = terminated[order], done[order], truncated[order]
        runs.append(Run(main, others, *flags, following, bool(successors), row_numbers=order))
    settings = ("maxsize", "buffer_num", "stack_num")
    attributes = {name: file.hdf5.attrs[name] for name in settings if name in file.hdf5.attrs}
    alignment, numbering = chosen_alignment(options), "rows of the file's arrays, from 0"
    return FileStructure(
        runs, alignment, warnings, numbering, split_at_jumps=True, may_hide_resets=True, attributes=attributes
    )


def _unpickled_only(file: Input, warnings: Warnings) -> dict[str, Rows]:
    """The arrays in `_meta`, except for those that hold the bytes of a pickle."""
    stored = by_group(file.arrays).get("_meta", {})
    kinds = {name: file.hdf5[f"_meta/{name}"].attrs.get("__data_type__", "ndarray") for name in stored}
    arrays = {name: rows for name, rows in stored.items() if kinds[name] in ("ndarray", "Tensor")}
    for name in without(stored, *arrays):
        if _is_needed(name, arrays):
            raise pickle_refusal(repr(name))
        skip_column(warnings, name, "is a pickle")
    return arrays


def _is_needed(pickled: str, arrays: dict[str, Rows]) -> bool:
    """A member of the observations can go if others remain, and if neither `obs` nor `obs_next` has it."""
    root, _, member = pickled.partition("/")
    if root not in ("obs", "obs_next") or not member:
        return root in _MAIN
    return not branch(arrays, root) or any(
        is_under(name, f"obs/{member}", f"obs_next/{member}") for name in arrays
    )


def _flags(arrays: dict[str, Rows]) -> tuple[Array, Array, Array]:
    done = load_flags("done", arrays["done"])
    if "terminated" in arrays and "truncated" in arrays:
        terminated, truncated = (load_flags(name, arrays[name]) for name in ("terminated", "truncated"))
        return done | terminated | truncated, terminated, truncated | (done & ~terminated)
    # Before release 0.4.10, only the environment's own report tells a time limit from a terminal.
    truncated = done & load_flags(_TIME_LIMIT, arrays[_TIME_LIMIT]) if _TIME_LIMIT in arrays else done & False
    return done, done & ~truncated, truncated


def _rings(file: Input, capacity: int) -> list[tuple[int, int, int]]:
    """For each ring in use: its first row, its number of steps, and the offset of its oldest step."""
    attributes = file.hdf5.attrs
    if "_offset" in file.arrays:
        names = ("_offset", "_lengths", "last_index")
        require(file.arrays, *names)
        common_length(present(file.arrays, *names))
        values = zip(*(one_per_row(name, file.arrays[name]).load() for name in names), strict=True)
        rings = [(int(first), int(size), int(last - first + 1)) for first, size, last in values]
    else:
        oldest = attributes.get("_insertion_idx", attributes.get("_index"))
        if oldest is None or "_size" not in attributes:
            raise BadFile("is missing the attribute '_size', or both '_insertion_idx' and '_index'")
        rings = [(0, int(attributes["_size"]), int(oldest))]
    rings, free = [ring for ring in rings if ring[1]], 0
    for first, size, oldest in rings:
        if first < free or first + size > capacity or not 0 <= oldest <= size:
            raise BadFile(
                f"has a ring of {size} steps at row {first}, written up to step {oldest}, "
                f"which does not fit its {capacity} rows"
            )
        free = first + size
    return rings


def _in_order(arrays: dict[str, Rows], spans: list[tuple[int, int]]) -> dict[str, Rows]:
    return {name: end_to_end([rows.between(*span) for span in spans]) for name, rows in arrays.items()}


FORMAT = Format("tianshou", ("hdf5",), _recognises, _read, ("stored_reward_timing",))
