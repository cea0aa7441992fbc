"""Reusable memory for frames.

Fresh memory costs a page fault per 4 kB, which is more than filling it costs. A block goes back to
the pool only when the last view of it is gone, so nothing that is still in use is ever overwritten.
"""

import functools
import mmap
import os
import weakref
from collections import deque
from contextlib import suppress

import numpy as np

from ..frame import Array

_SMALLEST, _LARGEST = 17, 26  # pooled sizes, as powers of two
_HUGE_PAGE = 2 << 20

# No lock: deque operations are atomic, and a lock could be left held by a fork.
_free: dict[int, deque[mmap.mmap]] = {
    power: deque(maxlen=min(16, max(2, (32 << 20) >> power))) for power in range(_SMALLEST, _LARGEST + 1)
}


@functools.cache
def machine_bytes() -> int:
    """All of this machine's memory."""
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def take_block(nbytes: int) -> Array:
    """Writable uint8[nbytes] with arbitrary content."""
    power = (nbytes - 1).bit_length()
    free = _free.get(power)
    if free is None:
        return np.empty(nbytes, np.uint8)
    try:
        memory = free.pop()
    except IndexError:
        memory = mmap.mmap(-1, 1 << power, access=mmap.ACCESS_COPY)
        if 1 << power >= _HUGE_PAGE:
            with suppress(AttributeError, OSError):  # huge pages are Linux's, and optional there
                memory.madvise(mmap.MADV_HUGEPAGE)
    block = np.frombuffer(memory, np.uint8, nbytes)
    weakref.finalize(block, free.append, memory).atexit = False
    return block
