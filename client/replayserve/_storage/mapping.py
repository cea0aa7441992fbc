"""Read-only maps of files, which hold no descriptor. This module needs a POSIX system.

Before Python 3.13, `mmap.mmap` keeps a descriptor for as long as its map lives, so a process would need one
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

from .._arrays.columns import Column
from ..frame import Array

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.mmap.restype = ctypes.c_void_p
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_MAP_FAILED = ctypes.c_void_p(-1).value
_MAP_FIXED = 0x10


class FileMap:
    """The start of a file. NumPy keeps this as the base of every array that views it, so it outlives them."""

    def __init__(self, path: Path, nbytes: int, *, mark_in_use: bool = False):
        """Raises ValueError if the file is shorter than `nbytes`, as reading there would be a SIGBUS."""
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            if status.st_size < nbytes:
                raise ValueError(f"{path.name} is cut off")
            if mark_in_use:
                with suppress(OSError):  # a file system with no locks can still be read
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            address = _libc.mmap(None, nbytes, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0)
            if address == _MAP_FAILED:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        weakref.finalize(self, _libc.munmap, address, nbytes).atexit = False
        if hasattr(mmap, "MADV_HUGEPAGE"):  # with huge pages, random rows cost far fewer TLB misses
            _libc.madvise(address, nbytes, mmap.MADV_HUGEPAGE)
        self.path, self.address, self.nbytes = os.fspath(path), address, nbytes
        self._status, self._is_blank = status, False
        data = address, True  # the flag makes the array read-only
        self.__array_interface__ = {"version": 3, "data": data, "shape": (nbytes,), "typestr": "|u1"}

    def rows(self, column: Column) -> Array:
        return np.asarray(self).view(column.dtype).reshape(-1, *column.shape)

    def blank(self) -> bool:
        """Put zeros in the file's place, so that reading cannot fail any more. Return whether that worked."""
        self._is_blank = True  # first, so that whoever has read a zero finds this set
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
        return _libc.mmap(self.address, self.nbytes, mmap.PROT_READ, flags, -1, 0) != _MAP_FAILED

    def is_intact(self, *, only_grows: bool = False) -> bool:
        """Whether all that has been read so far came from the file.

        The size matters because the last page of a file that was cut off reads as zeros, with no fault. A
        file that was renamed, replaced or deleted is still whole in its map. With `only_grows`, a write that
        has not made the file longer counts as damage too.
        """
        try:
            status, earlier = os.stat(self.path), self._status
        except OSError:
            return not self._is_blank
        if status.st_ino != earlier.st_ino:
            return not self._is_blank
        if status.st_size > earlier.st_size:
            self._status = status
        elif only_grows and status.st_ctime_ns != earlier.st_ctime_ns:
            return False
        return not self._is_blank and status.st_size >= self.nbytes
