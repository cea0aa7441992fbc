"""Reads NumPy's .npy and .npz files. Nothing is unpickled, and no member is held in memory whole."""

import gzip
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from replayserve.errors import BadFile

from ...model import Array
from .rows import Read, Rows, pickle_refusal

BLOCK_BYTES = 1 << 20
_MANY_MEMBERS = 64
_MAX_DEFLATE_RATIO = 1032


def map_npy(path: Path) -> Array:
    with path.open("rb") as handle:
        shape, order, dtype = _header(handle, "its array", path.stat().st_size)
        return _mapped(handle, shape, order, dtype)


def npz_arrays(path: Path, scratch: Path | None) -> dict[str, Rows]:
    """Readers reopen the archive, so that the thousands of files in a folder are not all open at once.

    But opening it reads its whole directory, so one with many members stays open while its arrays live.
    """
    archive = zipfile.ZipFile(path)
    stays_open = len(archive.infolist()) > _MANY_MEMBERS

    def reopen() -> AbstractContextManager[zipfile.ZipFile]:
        return nullcontext(archive) if stays_open else zipfile.ZipFile(path)

    with nullcontext() if stays_open else archive:
        return {
            member.filename.removesuffix(".npy"): _member_rows(archive, member, reopen, scratch)
            for member in archive.infolist()
        }


def gzipped_npy(path: Path) -> Rows:
    """The array in a gzipped .npy file. Refusals name the file, which is one of a dataset's many."""

    @contextmanager
    def opened() -> Iterator[Any]:
        try:
            with gzip.open(path) as handle:
                yield handle
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise BadFile(f"has the file {path.name!r}, which is cut off or damaged ({error})") from error

    with opened() as handle:
        if handle.read(len(npy.MAGIC_PREFIX)) != npy.MAGIC_PREFIX:
            raise BadFile(f"has the file {path.name!r}, which is not a gzipped .npy file")
        handle.seek(0)
        shape, order, dtype = _header(handle, repr(path.name), path.stat().st_size * _MAX_DEFLATE_RATIO)
        offset = handle.tell()
    length, row_bytes = shape[0] if shape else 1, prod(shape[1:]) * dtype.itemsize
    if order == "F" or not row_bytes:
        raise BadFile(f"has the file {path.name!r}, whose rows are empty or in Fortran order")

    def blocks(start: int) -> Iterator[Array]:
        size = max(1, BLOCK_BYTES // row_bytes)
        with opened() as handle:
            handle.seek(offset + start * row_bytes)
            for row in range(start, length, size):
                count = min(size, length - row)
                # Reading past the last row makes gzip verify its checksum.
                data = handle.read(count * row_bytes + (row + count == length))
                if len(data) < count * row_bytes:
                    raise EOFError(f"it is shorter than its shape {list(shape)}")
                yield np.frombuffer(data, dtype, count * prod(shape[1:])).reshape(count, *shape[1:])

    return Rows.sequential((length, *shape[1:]), dtype, blocks)


def _header(
    handle: IO[bytes], what: str, size: int, *, may_be_pickle: bool = False
) -> tuple[tuple[int, ...], Any, np.dtype[Any]]:
    """Read the shape, memory order and dtype, and leave `handle` at the start of the data."""
    read_header = npy.read_array_header_1_0 if npy.read_magic(handle) == (1, 0) else npy.read_array_header_2_0
    shape, fortran_order, dtype = read_header(handle)
    if dtype.hasobject and not may_be_pickle:
        raise pickle_refusal(what)
    needed = 0 if dtype.hasobject else prod(shape) * dtype.itemsize
    if min(shape, default=0) < 0 or size - handle.tell() < needed:
        raise BadFile(f"is cut off: {what} is shorter than its shape {list(shape)}")
    return shape, "F" if fortran_order else "C", dtype


def _mapped(handle: IO[bytes], shape: tuple[int, ...], order: Any, dtype: np.dtype[Any]) -> Array:
    if not prod(shape):
        return np.empty(shape, dtype)
    return np.asarray(np.memmap(handle, dtype, "r", handle.tell(), shape, order))


def _member_rows(
    archive: zipfile.ZipFile,
    member: zipfile.ZipInfo,
    reopen: Callable[[], AbstractContextManager[zipfile.ZipFile]],
    scratch: Path | None,
) -> Rows:
    with archive.open(member) as handle:
        shape, order, dtype = _header(handle, repr(member.filename), member.file_size, may_be_pickle=True)
        offset = handle.tell()
    if dtype.hasobject:
        return Rows.pickled(member.filename.removesuffix(".npy"), shape)
    row_bytes = prod(shape[1:]) * dtype.itemsize

    def blocks(start: int) -> Iterator[Array]:
        size = max(1, BLOCK_BYTES // row_bytes)
        with reopen() as archive, archive.open(member) as handle:
            handle.seek(offset + start * row_bytes)
            for row in range(start, shape[0], size):
                count = min(size, shape[0] - row)
                yield np.frombuffer(handle.read(count * row_bytes), dtype).reshape(count, *shape[1:])

    def open_unpacked() -> Read:
        with (
            reopen() as archive,
            archive.open(member) as handle,
            tempfile.TemporaryFile(dir=scratch) as unpacked,
        ):
            shutil.copyfileobj(handle, unpacked)
            unpacked.seek(offset)
            return Rows.of(_mapped(unpacked, shape, order, dtype)).open()

    # In Fortran order a row is spread over the whole member, so the member must be unpacked first.
    if order == "F" or not shape or not row_bytes:
        return Rows(shape, dtype, open_unpacked)
    return Rows.sequential(shape, dtype, blocks)
