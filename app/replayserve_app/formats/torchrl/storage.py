"""Finds the steps in the dump of a buffer or of its storage, and puts them in the order they were written."""

from dataclasses import replace
from math import prod
from typing import Any

from replayserve.errors import BadFile

from .._containers.input import Input
from .._containers.rows import end_to_end
from .memmaps import Tensors, is_tensordict, read_pytree, read_tensordict

_METADATA = "storage_metadata.json"
_WRITER = "writer/metadata.json"


def has_tensors(file: Input) -> bool:
    return _storage_folder(file) is not None or is_tensordict(file)


def written_tensors(file: Input) -> Tensors:
    folder = _storage_folder(file)
    if folder is None:
        return read_tensordict(file, "")
    metadata = file.json(folder + _METADATA)
    if not metadata.get("len"):
        raise BadFile("has no steps")
    is_pytree = metadata.get("is_pytree")
    tensors = read_pytree(file, folder, metadata["metadata"]) if is_pytree else read_tensordict(file, folder)
    writer = file.json(_WRITER) if folder and (file.path / _WRITER).exists() else {}
    if "rank_key" in writer:  # This writer keeps the best steps, so its cursor says nothing of their age.
        writer = {}
    filled, width = _filled_rows(tensors.batch, metadata["len"], writer), prod(tensors.batch[1:])
    oldest = writer.get("cursor", 0) if filled == tensors.batch[0] else 0
    if type(oldest) is not int or not 0 <= oldest <= filled:
        raise BadFile(
            f"has a writer whose cursor is {oldest!r:.40}, outside the {filled} rows of its storage"
        )
    arrays = {
        name: end_to_end([rows.between(oldest * width, filled * width), rows.between(0, oldest * width)])
        for name, rows in tensors.arrays.items()
    }
    return replace(tensors, batch=(filled, *tensors.batch[1:]), arrays=arrays)


def _storage_folder(file: Input) -> str | None:
    return next((folder for folder in ("storage/", "") if (file.path / folder / _METADATA).is_file()), None)


def _filled_rows(batch: tuple[int, ...], length: Any, writer: dict[str, Any]) -> int:
    """How far the first axis is filled. `length` counts through `ndim` axes, and `ndim` is not saved."""
    widths = {prod(batch[1:ndim]) for ndim in range(1, len(batch) + 1)} if type(length) is int else set()
    fitting = {length // width for width in widths if 0 < length <= batch[0] * width and not length % width}
    if not fitting:
        raise BadFile(f"says that it has {length!r:.40} steps, which do not fit its shape {list(batch)}")
    if len(fitting) > 1 and "cursor" in writer:
        has_wrapped = writer.get("write_count", 0) >= batch[0] or writer["cursor"] not in fitting
        fitting &= {batch[0] if has_wrapped else writer["cursor"]}
    if len(fitting) != 1:
        raise BadFile(
            f"has a storage of shape {list(batch)} with a length of {length}, which does not show how far it "
            "is filled; give the whole folder that `ReplayBuffer.dumps` wrote"
        )
    return fitting.pop()
