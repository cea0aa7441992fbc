"""Reads the tensors of a memory-mapped TensorDict: a folder for each level, described by its meta.json."""

import re
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from replayserve.errors import BadFile

from ...model import Array, Column
from .._containers.input import Input
from .._containers.rows import Rows

META = "meta.json"
_TENSORCLASS = "_tensordict/"  # A tensorclass keeps its fields in this folder.
_MAX_DEPTH = 16
_NUMBERS = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)")
_ESCAPED = re.compile(r'[/<>:"|?*\\ %\x00-\x1f\x7f]')


@dataclass
class Tensors:
    """Arrays whose rows are the cells of `batch`, in C order, and why any other entry has no array."""

    batch: tuple[int, ...]
    time_axis: int | None = None
    arrays: dict[str, Rows] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)


def is_tensordict(file: Input, folder: str = "") -> bool:
    """`folder` is empty or ends in a slash, here and below."""
    meta = file.path / _inside_class(file, folder) / META
    return meta.is_file() and b"<class 'tensordict." in meta.read_bytes()


def read_tensordict(file: Input, folder: str) -> Tensors:
    meta = file.json(_inside_class(file, folder) + META)
    if "_storage_shape" in meta:
        raise BadFile(
            "was saved by TorchRL's FlatStorageCheckpointer or NestedStorageCheckpointer; "
            "load it, and dump it with the default checkpointer"
        )
    if "shape" not in meta:
        raise BadFile("is a lazy stack of TensorDicts; call `contiguous()` or `torch.cat` before saving it")
    names = meta.get("_names") or []
    tensors = Tensors(_shape(meta, META), names.index("time") if "time" in names else None)
    _add_level(tensors, file, folder, "")
    return tensors


def read_pytree(file: Input, folder: str, leaves: dict[str, Any]) -> Tensors:
    """A storage of plain tensors in dicts or tuples. A leaf's name has dots where its path has slashes."""
    tensors = Tensors(next((_shape(entry, name)[:1] for name, entry in leaves.items()), (0,)))
    for dotted, entry in leaves.items():
        name = dotted.replace(".", "/")
        _add_tensor(tensors, file, name, f"{folder}{name}.memmap", entry)
    return tensors


def _inside_class(file: Input, folder: str) -> str:
    return folder + _TENSORCLASS if (file.path / folder / _TENSORCLASS).is_dir() else folder


def _shape(entry: dict[str, Any], name: str) -> tuple[int, ...]:
    shape = entry.get("shape")
    if not isinstance(shape, list) or not all(type(size) is int and size >= 0 for size in shape):
        raise BadFile(f"gives {name!r:.100} the shape {shape!r:.100}, which is no list of sizes")
    return tuple(shape)


def _add_level(tensors: Tensors, file: Input, folder: str, group: str) -> None:
    if group.count("/") > _MAX_DEPTH:
        raise BadFile(f"has TensorDicts nested more than {_MAX_DEPTH} deep, at {group!r:.200}")
    folder = _inside_class(file, folder)
    meta = file.json(folder + META)
    if "NonTensor" in str(meta.get("_type")):
        return _add_values(tensors, group[:-1], meta)
    if "shape" not in meta:
        tensors.skipped[group[:-1]] = "is a lazy stack"
    for key, entry in meta.items():
        if not isinstance(entry, dict) or not entry.keys() & {"dtype", "type"}:
            continue
        suffix = ".memmap" if "dtype" in entry else ""
        # Newer releases escape a key in the name of its file, and older ones do not.
        escaped = _ESCAPED.sub(lambda found: f"%{ord(found[0]):02X}", key)
        path = folder + (escaped if (file.path / folder / (escaped + suffix)).exists() else key) + suffix
        if suffix:
            _add_tensor(tensors, file, group + key, path, entry)
        else:
            _add_level(tensors, file, f"{path}/", f"{group}{key}/")


def _add_values(tensors: Tensors, name: str, meta: dict[str, Any]) -> None:
    """What is no tensor is in meta.json if JSON can hold it, and otherwise in a pickle beside that."""
    data, is_stack = meta.get("data"), "NonTensorStack" in meta["_type"]
    if "data" not in meta or (is_stack and isinstance(data, str)):
        tensors.skipped[name] = "is a pickle, which is never loaded"
        return
    values = np.array(data, object)
    kinds = set(map(type, values.flat))
    if values.shape != (tensors.batch if is_stack else ()) or not (
        kinds == {str} or kinds <= {bool, int, float}
    ):
        tensors.skipped[name] = "is neither a tensor nor a string or number for each step"
    elif not is_stack:
        tensors.arrays[name] = Rows.repeated(data, prod(tensors.batch))
    elif kinds == {str}:
        tensors.arrays[name] = Rows.of_texts(values.flat)
    else:
        tensors.arrays[name] = Rows.of(np.array(data).ravel())


def _add_tensor(tensors: Tensors, file: Input, name: str, member: str, entry: dict[str, Any]) -> None:
    shape, kind = _shape(entry, name), str(entry.get("dtype")).removeprefix("torch.")
    if entry.get("is_nested") or shape[: len(tensors.batch)] != tensors.batch or not prod(shape):
        tensors.skipped[name] = "does not have values of one shape for each step"
    elif kind != "bfloat16" and not _NUMBERS.fullmatch(kind):
        tensors.skipped[name] = f"has the dtype {kind:.40}"
    else:
        path, dtype = file.member(member), np.dtype("uint16" if kind == "bfloat16" else kind)
        if (size := path.stat().st_size) < prod(shape) * dtype.itemsize:
            raise BadFile(
                f"has the file {member!r:.200}, which is cut off: "
                f"{size:,} bytes are too few for {kind}{list(shape)}"
            )
        rows = _raw_rows(path, (prod(tensors.batch), *shape[len(tensors.batch) :]), dtype)
        if kind == "bfloat16":  # It is the upper half of a float32.
            widened = Column(np.dtype("f4"), rows.column.shape)
            rows = rows.map(lambda block: (block.astype("u4") << 16).view("f4"), widened)
        tensors.arrays[name] = rows


def _raw_rows(path: Path, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Rows:
    """Rows are read, not mapped, so that a large buffer's pages do not count as the process's memory."""
    width = prod(shape[1:])

    def read(start: int, stop: int) -> Array:
        values = np.fromfile(path, dtype, (stop - start) * width, offset=start * width * dtype.itemsize)
        # A storage's unwritten rows may hold any byte, and a bool must be 0 or 1.
        return (values.view("u1") != 0 if dtype.kind == "b" else values).reshape(stop - start, *shape[1:])

    return Rows(shape, dtype, lambda: read)
