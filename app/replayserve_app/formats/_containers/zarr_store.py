"""Reads a zarr 2 or 3 folder as named arrays, after checking that each codec is a harmless one.

A store names its own codecs, and one that numcodecs offers unpickles. So the library is never left to find
metadata: it is handed each array's document after that has been checked here.
"""

import sys
import warnings
from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from replayserve._names import is_ignored
from replayserve.errors import BadFile

from ...model import Array
from .input import Input
from .names import natural_order
from .rows import TEXT_DTYPE, Rows
from .slabs import in_slabs

_IMAGE_CODECS = {f"imagecodecs_{name}" for name in ("jpegxl", "jpeg2k", "jpeg", "png", "webp")}
_CODECS = _IMAGE_CODECS | {
    *("blosc", "zstd", "lz4", "zlib", "gzip", "bz2", "lzma"),
    *("bytes", "transpose", "sharding_indexed", "vlen-utf8", "vlen-bytes"),
    *("shuffle", "delta", "fixedscaleoffset", "quantize", "bitround", "packbits"),
    *("crc32", "crc32c", "adler32", "fletcher32"),
}
_CODEC_KEYS = ("compressor", "filters", "codecs", "index_codecs")
_MAX_DEPTH = 16


def is_store(folder: Path) -> bool:
    return (folder / ".zgroup").is_file() or (folder / "zarr.json").is_file()


def group_attributes(store: Input, group: str) -> dict[str, Any]:
    """The attributes of a group, or of the root if `group` is empty."""
    prefix = f"{group}/" if group else ""
    if (store.path / f"{prefix}zarr.json").exists():
        return dict(store.json(f"{prefix}zarr.json").get("attributes") or {})
    return store.json(f"{prefix}.zattrs") if (store.path / f"{prefix}.zattrs").exists() else {}


def check_consolidated(store: Input) -> None:
    """Refuse harmful codecs in the root's copy of all metadata, which other programs would obey."""
    if (store.path / ".zmetadata").exists():
        for name, document in store.json(".zmetadata").get("metadata", {}).items():
            if name.endswith(".zarray"):
                _checked_codecs(document, ".zmetadata")
    if (store.path / "zarr.json").exists():
        copies = store.json("zarr.json").get("consolidated_metadata") or {}
        for document in copies.get("metadata", {}).values():
            _checked_codecs(document, "zarr.json")


def group_arrays(store: Input, group: str) -> dict[str, Rows]:
    """Every array below `group`, by its path from there. No chunk is read yet."""
    return {
        path.removeprefix(f"{group}/"): _rows(store, path, document)
        for path, document in _array_documents(store, group)
    }


def _array_documents(store: Input, path: str) -> Iterator[tuple[str, dict[str, Any]]]:
    if path.count("/") > _MAX_DEPTH:  # Symbolic links can form a cycle.
        raise BadFile(f"has groups that are nested too deeply, at {path!r:.200}")
    folder = store.path / path
    name = next((f"{path}/{name}" for name in (".zarray", "zarr.json") if (folder / name).exists()), None)
    document = store.json(name) if name else {}
    if name and document.get("zarr_format") != (2 if name.endswith(".zarray") else 3):
        version = document.get("zarr_format")
        raise BadFile(f"has the unknown zarr version {version!r:.40} in {name!r}; 2 and 3 can be read")
    if name and document.get("node_type", "array") == "array":
        if _checked_codecs(document, name) & _IMAGE_CODECS:
            _library("imagecodecs.numcodecs").register_codecs(_IMAGE_CODECS, verbose=False)
        yield path, document
        return
    members = sorted((m.name for m in folder.iterdir() if not is_ignored(m.name)), key=natural_order)
    if not name and any(member[0].isdigit() and (folder / member).is_file() for member in members):
        raise BadFile(
            f"has chunks in {path!r}, but neither .zarray nor zarr.json there; "
            "if it is a copy, hidden files may have been left out"
        )
    for member in members:
        if (folder / member).is_dir():
            yield from _array_documents(store, f"{path}/{member}")


def _checked_codecs(document: dict[str, Any], file_name: str) -> set[str]:
    names = set(_codec_names(document))
    for name in sorted(names - _CODECS):
        cause = "unpickles, and is never run" if "pickle" in name else "is not one that can be read"
        raise BadFile(f"has the codec {name!r:.80} in {file_name!r}, which {cause}")
    return names


def _codec_names(holder: dict[str, Any]) -> Iterator[str]:
    """The codecs of an array's document, with those in the configuration of another, as in sharding."""
    for key in _CODEC_KEYS:
        listed = holder.get(key) or []
        for codec in listed if isinstance(listed, list) else [listed]:
            if not isinstance(codec, dict):
                yield str(codec)
                continue
            configuration = codec.get("configuration") or {}
            # Zarr 2 has `id` and zarr 3 has `name`, but a numcodecs codec in zarr 3 may have both.
            for name in (codec.get("id"), codec.get("name"), configuration.get("id")):
                if name is not None:
                    yield str(name).removeprefix("numcodecs.")
            yield from _codec_names(configuration)


def _library(module: str) -> Any:
    if sys.version_info < (3, 11):
        raise BadFile("is a zarr store, and the zarr library needs Python 3.11 or later")
    try:
        return __import__(module, fromlist=["_"])
    except ImportError as error:
        raise BadFile(
            f"is a zarr store, which needs the `robots` extra: pip install 'replayserve[robots]' ({error})"
        ) from error


def _rows(store: Input, path: str, document: dict[str, Any]) -> Rows:
    zarr, storage = _library("zarr"), _library("zarr.storage")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # These are advice to whoever wrote the store.
            place = storage.StorePath(storage.LocalStore(store.path, read_only=True), path)
            array = zarr.Array.from_dict(place, document)
    except (ValueError, TypeError, KeyError) as error:
        raise BadFile(f"has metadata in {path!r} that zarr cannot use ({error})") from error
    # NumPy's own strings become objects. Strings of bytes, which the vlen-bytes codec gives, are not text.
    dtype = TEXT_DTYPE if array.dtype.kind == "T" else array.dtype
    store.check_size(max(prod(array.shape), prod(array.chunks)) * dtype.itemsize)

    def read(start: int, stop: int) -> Array:
        try:
            return np.asarray(array[start:stop] if array.shape else array[()], dtype)
        except MemoryError:
            raise
        except Exception as error:  # Each codec has exceptions of its own.
            for chunk in filter(Path.is_file, (store.path / path).rglob("*")):
                store.member(chunk.relative_to(store.path).as_posix())  # This refuses an LFS pointer.
            raise BadFile(
                f"has a damaged chunk in {path!r}, in rows {start} to {stop - 1} ({error})"
            ) from error

    return in_slabs(array.shape, dtype, array.chunks[0] if array.shape else 0, lambda: read)
