"""Reads an HDF5 file as named arrays, after checking that it refers to no other file."""

from collections.abc import Iterator
from math import prod
from pathlib import Path

import h5py
import numpy as np
from h5py import h5d, h5l, h5o

from replayserve.errors import BadFile

from ...model import Array
from .rows import Read, Rows

# HDF5 decompresses a whole chunk, however little of it is read. Chunked data is therefore read in slabs,
# which are ranges of rows that cover whole chunks. A slab has about MIN_SLAB bytes, or more if its chunks
# need that, and exceeds MAX_SLAB only if a single row does.
MIN_SLAB = 1 << 20
MAX_SLAB = 192 << 20


def open_hdf5(path: Path) -> h5py.File:
    try:
        # Locks fail on some network and read-only mounts, and nothing here writes.
        return h5py.File(path, "r", locking=False)
    except OSError as error:
        cause = "is cut off; copy or download it again" if "truncated" in str(error) else "is damaged"
        raise BadFile(f"is an HDF5 file that {cause} ({error})") from error


def audited_arrays(file: h5py.File) -> dict[str, Rows]:
    """Every HDF5 dataset, by its path. No link is followed until all are known to be hard links."""
    links: list[tuple[bytes, int]] = []
    file.id.links.visit(lambda name, info: links.append((name, info.type)), info=True)
    for name, link_type in links:
        if link_type != h5l.TYPE_HARD:
            raise _refusal(name, "a soft link" if link_type == h5l.TYPE_SOFT else "an external link")
    arrays = {}
    for name, _ in links:
        item = h5o.open(file.id, name)
        if not isinstance(item, h5d.DatasetID):
            continue
        storage = item.get_create_plist()
        if storage.get_layout() == h5d.VIRTUAL:
            raise _refusal(name, "a virtual dataset")
        if storage.get_external_count():
            raise _refusal(name, "a dataset in external storage")
        if item.shape is not None:
            chunk_rows = storage.get_chunk()[0] if storage.get_layout() == h5d.CHUNKED else 0
            arrays[name.decode(errors="replace")] = _rows(file, name, item, chunk_rows)
    return arrays


def _refusal(name: bytes, what: str) -> BadFile:
    return BadFile(
        f"has {what} at {name.decode(errors='replace')!r}, which could reach other files; "
        "save a copy that holds the data itself"
    )


def _rows(file: h5py.File, name: bytes, item: h5d.DatasetID, chunk_rows: int) -> Rows:
    shape, dtype = item.shape, item.dtype

    def open_plain() -> Read:
        dataset = h5py.Dataset(h5d.open(file.id, name), readonly=True)
        return lambda a, b: dataset[a:b] if shape else np.asarray(dataset[()])

    if not chunk_rows or dtype.hasobject or prod(shape) * dtype.itemsize <= MIN_SLAB:
        return Rows(shape, dtype, open_plain)
    row_bytes = prod(shape[1:]) * dtype.itemsize
    aligned = chunk_rows * max(1, MIN_SLAB // (chunk_rows * row_bytes))
    slab = min(aligned, max(1, MAX_SLAB // row_bytes))

    def slabs(start: int) -> Iterator[Array]:
        read = open_plain()
        while start < shape[0]:
            stop = min(shape[0], start + slab, (start // aligned + 1) * aligned)
            yield read(start, stop)
            start = stop

    return Rows.sequential(shape, dtype, slabs)
