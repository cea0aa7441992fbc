"""Reads an HDF5 file as named arrays, after checking that it refers to no other file."""

import weakref
from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np
from h5py import h5d, h5l, h5o

from replayserve.errors import BadFile

from .rows import Read, Rows
from .slabs import in_slabs


def open_hdf5(path: Path) -> h5py.File:
    try:
        # Locks fail on some network and read-only mounts, and nothing here writes.
        return h5py.File(path, "r", locking=False)
    except OSError as error:
        cause = "is cut off; copy or download it again" if "truncated" in str(error) else "is damaged"
        raise BadFile(f"is an HDF5 file that {cause} ({error})") from error


def audited_arrays(file: h5py.File) -> dict[str, Rows]:
    """Every HDF5 dataset, by its path. No link is followed until all are known to be hard links.

    Once `file` has been closed, each reader opens it again for as long as that reader lives.
    """
    path, first_opened = Path(file.filename), weakref.ref(file)

    def open_file() -> h5py.File:
        return first_opened() or open_hdf5(path)  # A closed file is false.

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
            arrays[name.decode(errors="replace")] = _rows(open_file, name, item, chunk_rows)
    return arrays


def _refusal(name: bytes, what: str) -> BadFile:
    return BadFile(
        f"has {what} at {name.decode(errors='replace')!r}, which could reach other files; "
        "save a copy that holds the data itself"
    )


def _rows(open_file: Callable[[], h5py.File], name: bytes, item: h5d.DatasetID, chunk_rows: int) -> Rows:
    shape = item.shape

    def open_plain() -> Read:
        file = open_file()
        dataset = h5py.Dataset(h5d.open(file.id, name), readonly=True)  # This keeps the file open.
        return lambda a, b: dataset[a:b] if shape else np.asarray(dataset[()])

    return in_slabs(shape, item.dtype, chunk_rows, open_plain)
