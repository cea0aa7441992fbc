"""Decoders of single frames. Each checks a frame's size before it allocates anything for it."""

import io
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import zstandard

from ...frame import Array

Parameters = Mapping[str, Any]

_PNG_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}  # by the bytes of a pixel


def _pixels(parameters: Parameters, out: Array) -> Array:
    """A view of `out` as (H, W, C)."""
    return np.moveaxis(out, 0, 2) if parameters.get("channels_first") else np.atleast_3d(out)


def _check_size(height: int, width: int, pixels: Array) -> None:
    if (height, width) != pixels.shape[:2]:
        raise ValueError(f"it has {height}x{width} pixels, and not {pixels.shape[0]}x{pixels.shape[1]}")


def _decode_jpeg(parameters: Parameters, payload: memoryview, out: Array) -> None:
    import simplejpeg

    pixels = _pixels(parameters, out)
    height, width, *_ = simplejpeg.decode_jpeg_header(payload, strict=False)
    _check_size(height, width, pixels)
    is_direct = pixels.flags.c_contiguous
    decoded = simplejpeg.decode_jpeg(
        payload,
        colorspace={1: "GRAY", 3: "BGR" if parameters.get("bgr") else "RGB"}[pixels.shape[2]],
        fastdct=bool(parameters.get("fast_dct")),
        fastupsample=bool(parameters.get("fast_upsampling")),
        buffer=pixels if is_direct else None,
    )
    if not is_direct:
        pixels[...] = decoded


def _decode_png(parameters: Parameters, payload: memoryview, out: Array) -> None:
    from PIL import Image

    pixels = _pixels(parameters, out)
    with Image.open(io.BytesIO(payload), formats=["PNG"]) as image:
        _check_size(image.height, image.width, pixels)
        if image.mode.startswith("I"):
            if out.itemsize == 1:
                raise ValueError("it has 16 bits for each pixel, and not 8")
            decoded = np.asarray(image)
        elif out.dtype.kind == "f":  # the four channels are the bytes of a float32
            decoded = np.asarray(image).view(out.dtype)
        else:
            decoded = np.asarray(image.convert(_PNG_MODES[pixels.shape[2]]))
    pixels[...] = decoded.reshape(pixels.shape)[..., :: -1 if parameters.get("bgr") else 1]


def _decode_zstd(parameters: Parameters, payload: memoryview, out: Array) -> None:
    reader = zstandard.ZstdDecompressor().stream_reader(payload)
    if (size := zstandard.frame_content_size(payload)) != out.nbytes:
        raise ValueError(f"it has {size:,} bytes, and not {out.nbytes:,}")
    if reader.readinto(out.reshape(-1).view(np.uint8).data) != out.nbytes:
        raise ValueError("it is cut off")


DECODERS: dict[str, Callable[[Parameters, memoryview, Array], None]] = {
    "jpeg": _decode_jpeg,
    "png": _decode_png,
    "zstd": _decode_zstd,
}
