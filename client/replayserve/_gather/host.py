"""Which back end gathers in a trainer's own memory."""

import functools
import logging
from collections.abc import Callable, Mapping

from ..frame import Array
from .base import Backend
from .numpy_backend import NumpyBackend

logger = logging.getLogger("replayserve")


@functools.cache
def host_backend() -> Callable[[Mapping[str, Array]], Backend]:
    """numba's back end if numba works here, and otherwise NumPy's. The first call loads the kernels."""
    try:
        from .jit import compile_kernels
        from .numba_backend import NumbaBackend

        compile_kernels()
    except Exception as error:  # it may also be too old, be switched off, or have no folder for its cache
        logger.info("batches are gathered with NumPy, since numba cannot be used: %r", error)
        return NumpyBackend
    return NumbaBackend
