"""Frames that a dataset holds as the bytes of image files, one for each row."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from replayserve._gather.codecs import row_header
from replayserve._gather.encoded import EncodedRows
from replayserve.errors import BadFile

from ...encoding import encode_frames
from ...model import Array, Column
from .images import MAX_PIXELS
from .rows import BYTES_COLUMN, Rows

JPEG_START, PNG_START = b"\xff\xd8\xff", b"\x89PNG"
_FORMATS = ("JPEG", "PNG", "TIFF")  # LeRobot keeps depth as TIFF


def image_column(file: bytes, what: str) -> Column:
    """The dtype and the shape (H, W, C) of an image file's pixels. Messages call the image `what`."""
    with _opened(file, what) as image:
        dtype = "<f4" if image.mode == "F" else "<u2" if image.mode.startswith("I") else "u1"
        channels = 3 if image.mode in ("P", "CMYK") else len(image.getbands())
        return Column(np.dtype(dtype), (image.height, image.width, channels))


def encoded_images(
    files: Rows, column: Column, what: str, *, fast_dct: bool = False, bgr: bool = False
) -> Rows:
    """The frames of `files`, whose rows are bytes, or uint8 that is padded with zeros. An empty row is zeros.

    `fast_dct` decodes JPEG as TensorFlow does. `bgr` undoes what OpenCV does to frames that are given to it
    as RGB. A float32 `column` takes the four channels of a PNG file for the bytes of each number.
    """
    order = {"bgr": True} if bgr else {}
    jpeg, png = (
        row_header("jpeg", **order, **{"fast_dct": True} if fast_dct else {}),
        row_header("png", **order),
    )

    def as_row(stored: Any) -> bytes:
        file = bytes(stored)
        for start, header in ((JPEG_START, jpeg), (PNG_START, png)):
            if file.startswith(start):
                return header + file.rstrip(b"\0")  # neither kind of file ends with a zero
        if not file:
            return file
        with _opened(file, what) as image:
            return encode_frames(np.asarray(image, column.dtype).reshape(1, *column.shape), "zstd")[0]

    def decode(rows: Array) -> Array:
        try:
            return EncodedRows.of(column, rows).decoded(what)
        except BadFile as error:
            raise BadFile(f"is damaged: {error}") from error

    source = files.map(lambda block: np.fromiter(map(as_row, block), object, len(block)), BYTES_COLUMN)
    return replace(source.map(decode, column), source=source)


@contextmanager
def _opened(file: bytes, what: str) -> Iterator[Any]:
    from PIL import Image

    try:
        with Image.open(io.BytesIO(file), formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise BadFile(f"has an image of {image.width}x{image.height} pixels in {what}: too many")
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise BadFile(f"has a frame in {what} that is damaged, or is not JPEG, PNG or TIFF") from error
