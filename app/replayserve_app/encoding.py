"""Encoding frames as rows for the store. `replayserve._gather.codecs` describes the rows and decodes them."""

from functools import partial

import numpy as np
import zstandard

from replayserve._gather.codecs import row_header
from replayserve._gather.encoded import in_threads

from .model import Array, Column

JPEG_QUALITY = 95
LOSSY_WARNING = "lossy_images"

# Halving the resolution of colour makes decoding a third quicker, but would blur what small frames show.
_FULL_COLOUR_PIXELS = 256 * 256


def fits_jpeg(column: Column) -> bool:
    return column.is_image and _as_pixels(np.broadcast_to(0, column.shape), column).shape[2] in (1, 3)


def encode_frames(frames: Array, codec: str) -> Array:
    """An object array with the bytes of each frame, as "zstd" or "jpeg"."""
    column = Column.of(frames)
    encode = _as_zstd if codec == "zstd" else partial(_as_jpeg, column=column)
    return np.fromiter(in_threads(encode, list(frames), column.row_bytes), object, len(frames))


def _as_zstd(frame: Array) -> bytes:
    return row_header("zstd") + zstandard.compress(np.ascontiguousarray(frame).data.cast("B"), 1)


def _as_jpeg(frame: Array, column: Column) -> bytes:
    import simplejpeg

    pixels = np.ascontiguousarray(_as_pixels(frame, column))
    height, width, channels = pixels.shape
    parameters = {"channels_first": True} if _is_channels_first(column) else {}
    colorspace, subsampling = ("GRAY", "Gray") if channels == 1 else ("RGB", "444")
    if channels == 3 and height * width > _FULL_COLOUR_PIXELS:
        # Repeating each colour is quicker than blending them, and is what a video's decoder has done.
        subsampling, parameters["fast_upsampling"] = "420", True
    header = row_header("jpeg", **parameters)
    return header + simplejpeg.encode_jpeg(pixels, JPEG_QUALITY, colorspace, subsampling, fastdct=False)


def _is_channels_first(column: Column) -> bool:
    return len(column.shape) == 3 and not column.channels_last


def _as_pixels(frame: Array, column: Column) -> Array:
    return np.moveaxis(frame, 0, 2) if _is_channels_first(column) else np.atleast_3d(frame)
