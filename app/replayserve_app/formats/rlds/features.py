"""What `features.json` says of each key of a record, and the conversion of a key's flat values to rows."""

import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from replayserve.errors import BadFile

from ...model import Array, Column, Warnings
from .._containers.names import natural_order
from .._containers.tfrecord import values
from .._reading.checks import skip_column

STEPS = "steps/"
_BYTES = np.dtype(object)
_NUMERIC = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)")


@dataclass(frozen=True)
class Feature:
    """One key of the records.

    `encoding` is "none" for numbers in a list. With "bytes", "zlib", "image" and "text", each row is one byte
    string. An image's shape has -1 for a size that only its files tell.
    """

    key: str
    column: Column
    encoding: str

    def count(self, record: Any) -> int:
        """The number of rows that `record` has."""
        count, left = divmod(
            len(values(record, self.key)), self.column.width if self.encoding == "none" else 1
        )
        if left:
            raise BadFile(f"has values in {self.key!r} that do not fill rows of {list(self.column.shape)}")
        return count

    def stored(self, record: Any) -> Array:
        """Numbers in their dtype and shape, or else an array of byte strings."""
        flat = values(record, self.key)
        if len(flat) and isinstance(flat[0], bytes) == (self.encoding == "none"):
            raise BadFile(f"has another kind of value in {self.key!r} than features.json says")
        if self.encoding != "none":
            return np.fromiter(flat, _BYTES, len(flat))
        # Every integer and bool is an int64, which holds the bits of a uint64, and every float is a float32.
        numbers = np.asarray(flat, np.float32 if self.column.dtype.kind == "f" else np.int64)
        return numbers.astype(self.column.dtype, copy=False).reshape(-1, *self.column.shape)

    def unpacked(self, stored: Array) -> Array:
        """The numbers of rows whose encoding is "none", "bytes" or "zlib"."""
        if self.encoding == "none":
            return stored
        size, rows = self.column.row_bytes, np.empty((len(stored), *self.column.shape), self.column.dtype)
        for i, data in enumerate(stored):
            try:
                data = zlib.decompressobj().decompress(data, size + 1) if self.encoding == "zlib" else data
            except zlib.error as error:
                raise BadFile(f"has damaged zlib data in {self.key!r} ({error})") from error
            if len(data) != size:
                raise BadFile(f"has a row in {self.key!r} that is not the {size:,} bytes of {self.column}")
            rows[i] = np.frombuffer(data, self.column.dtype).reshape(self.column.shape)
        return rows


def parse_features(document: dict[str, Any], warnings: Warnings) -> dict[str, Feature]:
    """The usable features by path, in natural order. Those per step begin with `STEPS`."""
    if "featuresDict" not in document:
        raise BadFile("has a features.json of an unknown version; write it again with a current TFDS")
    members = document["featuresDict"].get("features", {})
    if "sequence" not in members.get("steps", {}):
        raise BadFile("is a TFDS dataset but not RLDS: its features.json has no sequence 'steps'")
    unwrapped = members | {"steps": members["steps"]["sequence"]["feature"]}
    features = {}
    for path, found in _leaves({"featuresDict": {"features": unwrapped}}, ""):
        if isinstance(found, str):
            skip_column(warnings, path, found)
        else:
            features[path] = found
    return features


def _leaves(described: dict[str, Any], path: str) -> Iterator[tuple[str, Feature | str]]:
    """Each path below `path`, with its feature or the reason why it cannot be used."""
    if "featuresDict" in described:
        members = described["featuresDict"].get("features", {})
        for name in sorted(members, key=natural_order):
            yield from _leaves(members[name], f"{path}/{name}" if path else name)
    elif "sequence" in described:
        length = int(described["sequence"].get("length", -1))
        for inner, found in _leaves(described["sequence"]["feature"], path):
            if isinstance(found, str) or length < 1 or found.encoding != "none":
                yield inner, "is a sequence of varying length, or of something other than numbers"
                continue
            # A sequence within the sequence of steps is ragged, even if its length is fixed.
            key = f"{inner}/ragged_flat_values" if inner.startswith(STEPS) else inner
            yield (
                inner,
                replace(found, key=key, column=Column(found.column.dtype, (length, *found.column.shape))),
            )
    else:
        yield path, _leaf(described, path)


def _leaf(described: dict[str, Any], path: str) -> Feature | str:
    if "text" in described:
        return Feature(path, Column(_BYTES, ()), "text")
    if "classLabel" in described:
        return Feature(path, Column(np.dtype(np.int64), ()), "none")
    kind = next((kind for kind in ("tensor", "image", "boundingBox") if kind in described), None)
    if kind is None:
        return f"is a {str(described.get('pythonClassName')).rpartition('.')[2]:.40} feature"
    details = described[kind]
    shape = tuple(int(size) for size in details.get("shape", {}).get("dimensions", ()))
    name, encoding = details.get("dtype", "uint8"), str(details.get("encoding") or "none").lower()
    if encoding not in ("none", "bytes", "zlib"):
        raise BadFile(f"has the unknown encoding {encoding!r:.40} for {path!r} in features.json")
    if name in ("string", "str", "object"):
        return "has several strings in a row" if shape else Feature(path, Column(_BYTES, ()), "text")
    if name == "bfloat16" and encoding == "none":  # NumPy has no such dtype, and the list has float32.
        name = "float32"
    if not _NUMERIC.fullmatch(name):
        return f"has the dtype {name!r:.40}"
    dtype = np.dtype(name)
    if kind == "image":
        return Feature(path, Column(dtype, shape), "image")
    return (
        Feature(path, Column(dtype, shape), encoding) if min(shape, default=1) > 0 else "has no fixed shape"
    )
