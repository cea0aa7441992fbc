"""How kernels are compiled, and the two machine instructions that numba lacks.

Kernels are serial and release the GIL, so request threads can run them side by side.
"""

import hashlib
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import platformdirs
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, is_jitted

CACHE_ROOT = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("replayserve")

_uncompiled: list[tuple[Any, tuple[tuple[Any, ...], ...]]] = []

helper: Any = numba.njit(inline="always", error_model="numpy")


def reads(dtype: Any, ndim: int = 1) -> Any:
    """The type of an array argument that is only read, and so may be a read-only map."""
    return types.Array(dtype, ndim, "C", readonly=True)


def writes(dtype: Any, ndim: int = 1) -> Any:
    return types.Array(dtype, ndim, "C")


def kernel(*signatures: tuple[Any, ...]) -> Callable[[Callable[..., Any]], Any]:
    """Declare a kernel with every signature it is called with, for `compile_kernels`."""

    def declare(function: Callable[..., Any]) -> Any:
        # Kernels allocate nothing. With numba's runtime, each helper call would count references atomically.
        options: dict[str, Any] = {"nogil": True, "cache": True, "error_model": "numpy", "_nrt": False}
        # numba reads this setting only when a kernel is declared, so a trainer's own kernels never see it.
        config: Any = numba.config
        earlier, config.CACHE_DIR = config.CACHE_DIR, _cache_folder(function)
        try:
            dispatcher = numba.njit(**options)(function)
        finally:
            config.CACHE_DIR = earlier
        _uncompiled.append((dispatcher, signatures))
        return dispatcher

    return declare


def _cache_folder(function: Callable[..., Any]) -> str:
    """Name a cache folder after the files that a kernel inlines, since numba watches only its own file."""
    helpers = [value.py_func for value in function.__globals__.values() if is_jitted(value)]
    inlined = {__file__, *map(inspect.getfile, helpers)} - {inspect.getfile(function)}
    content = b"".join(Path(file).read_bytes() for file in sorted(inlined))
    return os.path.join(CACHE_ROOT, hashlib.sha256(content).hexdigest()[:12])


def compile_kernels() -> None:
    """Compile, or load from the cache, all kernels imported so far. No request compiles after this."""
    while _uncompiled:
        dispatcher, signatures = _uncompiled.pop()
        for signature in signatures:
            dispatcher.compile(signature)
        dispatcher.disable_compile()


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), cgutils.voidptr_t)


@intrinsic
def _prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        int32 = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], function_type)
        address = _address(context, builder, array, *arguments)
        builder.call(function, [address, int32(0), int32(3), int32(1)])  # read, keep close, data

    return types.void(array, types.int64), generate


@intrinsic
def _copy_bytes(typing_context: Any, target: Any, to: Any, source: Any, start: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target_address = _address(context, builder, target, *arguments[:2])
        source_address = _address(context, builder, source, *arguments[2:4])
        cgutils.raw_memcpy(builder, target_address, source_address, arguments[4], 1)

    return types.void(target, types.int64, source, types.int64, types.int64), generate


# prefetch(array, i) starts loading flat element i. It never faults, whatever i is.
prefetch: Any = _prefetch
# copy_bytes(target, to, source, start, count) is memcpy between uint8 arrays, unchecked.
copy_bytes: Any = _copy_bytes
