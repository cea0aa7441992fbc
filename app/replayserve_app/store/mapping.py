"""Read-only maps of stored files, which hold no descriptor.

Before Python 3.13, `mmap.mmap` keeps a descriptor for as long as its map lives, so a server would need one
for each column of each dataset.
"""

import ctypes
import fcntl
import mmap
import os
import weakref
from contextlib import suppress
from pathlib import Path

import numpy as np

from ..model import Array, Column, Header
from .manifest import column_files

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.mmap.restype = ctypes.c_void_p
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_MAP_FAILED = ctypes.c_void_p(-1).value


class _Map:
    """A memory map. NumPy keeps it as the base of every array that views it, so it outlives them all."""

    def __init__(self, descriptor: int, nbytes: int):
        address = _libc.mmap(None, nbytes, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
        if address == _MAP_FAILED:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        weakref.finalize(self, _libc.munmap, address, nbytes).atexit = False
        if hasattr(mmap, "MADV_HUGEPAGE"):  # with huge pages, random rows cost far fewer TLB misses
            _libc.madvise(address, nbytes, mmap.MADV_HUGEPAGE)
        data = address, True  # the flag makes the array read-only
        self.__array_interface__ = {"version": 3, "data": data, "shape": (nbytes,), "typestr": "|u1"}


def map_rows(path: Path, column: Column, rows: int, *, mark_in_use: bool = False) -> Array:
    """Map the file's first `rows`. Raise ValueError if it is shorter, as reading there would be a SIGBUS.

    `mark_in_use` takes a shared lock, which on Linux lasts as long as the map. See `Scratch.retire`.
    """
    nbytes = rows * column.row_bytes
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size < nbytes:
            raise ValueError(f"{path.name} is cut off")
        if mark_in_use:
            with suppress(OSError):  # a file system with no locks can still be read
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        memory = _Map(file.fileno(), nbytes)
    return np.asarray(memory).view(column.dtype).reshape(rows, *column.shape)


def map_columns(files: Path, header: Header, rows: int) -> dict[str, Array]:
    """Map the first `rows` of every column in `files`, which is a generation's folder."""
    file_names = column_files(header)
    return {name: map_rows(files / file, header.columns[name], rows) for name, file in file_names.items()}
