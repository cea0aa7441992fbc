"""How the server's process manages its memory."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np


@contextmanager
def importing_quickly() -> Iterator[None]:
    """Pause garbage collection, which otherwise keeps walking the objects that libraries make to keep."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def keep_freed_memory() -> None:
    """Have glibc reuse the megabytes that planning needs, since fresh pages would triple its cost.

    glibc returns freed memory to the system once that exceeds twice the largest block that was ever freed.
    """
    np.empty(16 << 20, np.uint8)
