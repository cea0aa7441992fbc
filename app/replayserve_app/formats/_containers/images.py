"""Decodes, resizes and encodes frames. Pillow is imported only when a dataset has images."""

import io
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from replayserve.errors import BadFile

from ...model import Array, Column
from .rows import Rows

# Pillow has many more decoders, and some of them run other programs.
_DECODERS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "TIFF")
MAX_PIXELS = 1 << 25
_MODES = {"L": "L", "1": "L", "RGBA": "RGBA"}  # Any other mode becomes RGB.


def decode(data: bytes, what: str) -> Array:
    """Decode to uint8 of shape (H, W), (H, W, 3) or (H, W, 4). Messages call the image `what`."""
    from PIL import Image

    try:
        with Image.open(io.BytesIO(data), formats=_DECODERS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise BadFile(f"has an image of {image.width}x{image.height} pixels in {what}: too many")
            if image.mode.startswith(("I", "F")):
                raise BadFile(f"has an image with more than 8 bits per channel in {what}")
            return np.asarray(image.convert(_MODES.get(image.mode, "RGB")))
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise BadFile(f"has {what}, which is damaged or not an image") from error


def encode_png(frame: Array) -> bytes:
    """Encode a frame of shape (H, W, C)."""
    from PIL import Image

    buffer = io.BytesIO()
    Image.fromarray(frame[..., 0] if frame.shape[2] == 1 else frame).save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()


def resize_planes(planes: Iterable[Array], size: int) -> Array:
    """Resize to (C, size, size) with bicubic interpolation.

    Each channel is resized by itself, so that Pillow does not take a fourth one for transparency.
    """
    from PIL import Image

    images = (Image.fromarray(plane).resize((size, size), Image.Resampling.BICUBIC) for plane in planes)
    return np.stack([np.asarray(image) for image in images])


def to_planes(frame: Array, column: Column) -> Array:
    """A frame of an image column as (C, H, W)."""
    return frame[None] if frame.ndim == 2 else np.moveaxis(frame, 2, 0) if column.channels_last else frame


def channel_count(column: Column) -> int:
    return len(to_planes(np.broadcast_to(0, column.shape), column))


def from_planes(planes: Array, column: Column) -> Array:
    """The inverse of `to_planes`."""
    if len(column.shape) == 2:
        return planes[0]
    return np.moveaxis(planes, 0, 2) if column.channels_last else planes


def frame_by_frame(rows: Rows, convert: Callable[[Array], Array], shape: tuple[int, ...]) -> Rows:
    """Images of `shape`, each of which `convert` makes from one row.

    Only a few rows are held at once, because a row may be far larger than its image, or far smaller.
    """

    def convert_block(block: Array) -> Array:
        frames = np.empty((len(block), *shape), np.uint8)
        for i, row in enumerate(block):
            frames[i] = convert(row)
        return frames

    step = max(1, (1 << 20) // max(rows.column.row_bytes, int(np.prod(shape)), 1))

    def blocks(start: int) -> Iterator[Array]:
        read = rows.open()
        return (convert_block(read(a, min(a + step, rows.length))) for a in range(start, rows.length, step))

    return Rows.sequential((rows.length, *shape), np.dtype(np.uint8), blocks)


def resized(rows: Rows, size: int) -> Rows:
    """Resize the images of a column, keeping their channels on the same axis."""
    column = rows.column
    shape = from_planes(np.broadcast_to(0, (channel_count(column), size, size)), column).shape
    if shape == column.shape:
        return rows
    return frame_by_frame(
        rows, lambda frame: from_planes(resize_planes(to_planes(frame, column), size), column), shape
    )
