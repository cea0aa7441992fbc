"""Row copies. Columns are flat here; a negative row number gives zeros.

A random row is a cache miss, so each loop asks for the row `_AHEAD` places on while it copies this one.
Unsigned indices spare numba its check for negative ones, which would stop loops from being vectorised.
"""

import numpy as np
from numba import float32, float64, int64, uint8, uint64

from ..frame import Array
from .jit import copy_bytes, helper, kernel, prefetch, reads, writes

_AHEAD = 64
_LINE = 64
_TURN_BYTES = 64 << 10


@helper
def _prefetch_ahead(source: Array, width: int, rows: Array, i: int) -> None:
    if i + _AHEAD < len(rows):
        start = rows[uint64(i + _AHEAD)] * width
        prefetch(source, start)
        prefetch(source, start + width - 1)
        if width * source.itemsize > 2 * _LINE:
            prefetch(source, start + _LINE // source.itemsize)


@helper
def _copy_range(
    source: Array, row_bytes: int, rows: Array, out: Array, offset: int, begin: int, end: int
) -> None:
    first = begin  # where the current run of consecutive rows began; a run, such as a window, is one copy
    for i in range(begin, end):
        _prefetch_ahead(source, row_bytes, rows, i)
        row = rows[uint64(i)]
        if row < 0:
            for byte in range(row_bytes):
                out[uint64(offset + i * row_bytes + byte)] = 0
        elif i + 1 < end and rows[uint64(i + 1)] == row + 1:
            continue
        else:
            start = rows[uint64(first)] * row_bytes
            copy_bytes(out, offset + first * row_bytes, source, start, (i + 1 - first) * row_bytes)
        first = i + 1


@kernel((reads(uint8), int64, reads(int64), writes(uint8), int64))
def copy_rows(source: Array, row_bytes: int, rows: Array, out: Array, offset: int) -> None:
    _copy_range(source, row_bytes, rows, out, offset, 0, len(rows))


@kernel((reads(uint8), int64, reads(int64), writes(uint8), int64, int64))
def copy_lanes(source: Array, row_bytes: int, rows: Array, out: Array, offset: int, lanes: int) -> None:
    """Like `copy_rows`, but in turns of a few rows from each lane. See `Gather.lanes`."""
    length, turn = len(rows) // lanes, max(_TURN_BYTES // row_bytes, 1)
    for begin in range(0, length, turn):
        end = min(begin + turn, length)
        for lane in range(lanes):
            _copy_range(source, row_bytes, rows, out, offset, lane * length + begin, lane * length + end)


@kernel((reads(uint8), int64, reads(int64), writes(uint8)))
def scatter_rows(values: Array, row_bytes: int, rows: Array, column: Array) -> None:
    for i in range(len(rows)):
        copy_bytes(column, rows[i] * row_bytes, values, i * row_bytes, row_bytes)


@helper
def _spread(source: Array, start: int, out: Array, to: int, pixels: int, channels: int, stride: int) -> None:
    for pixel in range(pixels):
        copy_bytes(out, to + pixel * stride, source, start + pixel * channels, channels)


@helper
def _interleave_four(source: Array, pixels: int, rows: Array, first: int, out: Array) -> None:
    a, b = uint64(rows[first] * pixels), uint64(rows[first + 1] * pixels)
    c, d = uint64(rows[first + 2] * pixels), uint64(rows[first + 3] * pixels)
    to = uint64(first * pixels)
    for pixel in range(uint64(pixels)):
        at = to + uint64(4) * pixel
        out[at], out[at + uint64(1)] = source[a + pixel], source[b + pixel]
        out[at + uint64(2)], out[at + uint64(3)] = source[c + pixel], source[d + pixel]


@kernel((reads(uint8), int64, int64, int64, reads(int64), writes(uint8)))
def interleave_images(
    source: Array, row_bytes: int, channels: int, frames: int, rows: Array, out: Array
) -> None:
    pixels, stride = row_bytes // channels, frames * channels
    for i in range(len(rows)):
        # Four grey frames are the usual stack. Written whole, its loop is vectorised.
        if channels == 1 and frames == 4:
            first = i - i % 4
            if min(rows[first], rows[first + 1], rows[first + 2], rows[first + 3]) >= 0:
                if i == first:
                    _interleave_four(source, pixels, rows, first, out)
                continue
        to = i // frames * frames * row_bytes + i % frames * channels
        start = rows[i] * row_bytes
        if start < 0:
            for pixel in range(pixels):
                for channel in range(channels):
                    out[uint64(to + pixel * stride + channel)] = 0
        # With a constant size, a pixel's copy is a move or two and not a call.
        elif channels == 3:
            _spread(source, start, out, to, pixels, 3, stride)
        elif channels == 1:
            _spread(source, start, out, to, pixels, 1, stride)
        else:
            _spread(source, start, out, to, pixels, channels, stride)


@kernel((reads(float64), int64, reads(int64), writes(float32)))
def narrow_rows(source: Array, width: int, rows: Array, out: Array) -> None:
    for i in range(len(rows)):
        _prefetch_ahead(source, width, rows, i)
        start, to = rows[i] * width, i * width
        if start < 0:
            for j in range(width):
                out[uint64(to + j)] = 0
            continue
        for j in range(width):
            value = source[uint64(start + j)]
            out[uint64(to + j)] = value if value == value else np.nan


@kernel(
    (reads(float32), reads(float64, 2), reads(int64), writes(float32)),
    (reads(float64), reads(float64, 2), reads(int64), writes(float32)),
    (reads(float64), reads(float64, 2), reads(int64), writes(float64)),
)
def scale_rows(source: Array, scaling: Array, rows: Array, out: Array) -> None:
    width = scaling.shape[1]
    for i in range(len(rows)):
        _prefetch_ahead(source, width, rows, i)
        start, to = rows[i] * width, i * width
        if start < 0:
            for j in range(width):
                out[uint64(to + j)] = 0
            continue
        for j in range(width):
            value = (source[uint64(start + j)] + scaling[0, j]) * scaling[1, j]
            value = scaling[2, j] if value < scaling[2, j] else value
            value = scaling[3, j] if value > scaling[3, j] else value
            out[uint64(to + j)] = value if value == value else np.nan
