"""What one row of a column is, and which columns are observations and images."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from ..frame import Array

CODECS = ("jpeg", "png", "zstd", "video")


@dataclass(frozen=True)
class Column:
    """The dtype and shape of one row.

    Attributes:
        codec: For an encoded column, one of `CODECS`. Its dtype and shape are those of a decoded row.
        is_text: Whether each row is a string. The dtype is then that of the strings' numbers.
    """

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    codec: str | None = None
    is_text: bool = False

    @classmethod
    def of(cls, rows: Array) -> "Column":
        return cls(rows.dtype, rows.shape[1:])

    @property
    def width(self) -> int:
        return prod(self.shape)

    @property
    def row_bytes(self) -> int:
        return self.width * self.dtype.itemsize

    @property
    def is_image(self) -> bool:
        return self.dtype == np.uint8 and len(self.shape) in (2, 3)

    @property
    def is_picture(self) -> bool:
        """Whether it is an image, or has another dtype but a camera's shape, as depth does."""
        if len(self.shape) == 3:
            *sides, channels = self.shape if channels_last(self.shape) else self.shape[::-1]
            return self.is_image or (channels <= 4 and min(sides) >= 8)
        return self.is_image or (len(self.shape) == 2 and min(self.shape) >= 16)

    @property
    def channels_last(self) -> bool:
        return self.is_image and channels_last(self.shape)

    @property
    def is_array(self) -> bool:
        """Whether it is stored as it is served, being neither text nor encoded."""
        return not (self.codec or self.is_text)

    @property
    def stored(self) -> "Column":
        """What the column's file has for each row."""
        return BYTE_RANGE if self.codec else Column(self.dtype, self.shape)

    def describe(self) -> dict[str, Any]:
        described = {"dtype": "str" if self.is_text else self.dtype.name, "shape": list(self.shape)}
        return described | {"codec": self.codec} if self.codec else described

    def __str__(self) -> str:
        return "text" if self.is_text else f"{self.dtype.name}{list(self.shape)}"


TEXT = Column(np.dtype("<i4"), (), is_text=True)
BYTE_RANGE = Column(np.dtype("<i8"), (2,))  # where an encoded row starts and stops in its column's heap


def parse_columns(described: Mapping[str, Any]) -> dict[str, Column]:
    """The inverse of `Column.describe`, for each column by name."""
    return {
        name: TEXT
        if each["dtype"] == "str"
        else Column(np.dtype(each["dtype"]), tuple(each["shape"]), each.get("codec"))
        for name, each in described.items()
    }


def channels_last(shape: tuple[int, ...]) -> bool:
    """Whether an image of this shape has its channels on the last axis."""
    return len(shape) == 3 and shape[2] <= 4 < shape[0]


def is_observation(name: str) -> bool:
    return name == "observations" or name.startswith("observations/")


def image_shapes(described: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    """The shape of each observation that is an image, given the `columns` of an info."""
    columns = parse_columns(described).items()
    return {name: column.shape for name, column in columns if is_observation(name) and column.is_image}


def has_task(described: Mapping[str, Any]) -> bool:
    """Whether there is an instruction, given the `columns` of an info."""
    return described.get("task") == TEXT.describe()
