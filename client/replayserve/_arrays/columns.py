"""What one row of a column is, and which columns are observations and images."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from ..frame import Array


@dataclass(frozen=True)
class Column:
    """The dtype and shape of one row."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]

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
    def channels_last(self) -> bool:
        return self.is_image and channels_last(self.shape)

    def describe(self) -> dict[str, Any]:
        return {"dtype": self.dtype.name, "shape": list(self.shape)}

    def __str__(self) -> str:
        return f"{self.dtype.name}{list(self.shape)}"


def parse_columns(described: Mapping[str, Any]) -> dict[str, Column]:
    """The inverse of `Column.describe`, for each column by name."""
    return {name: Column(np.dtype(each["dtype"]), tuple(each["shape"])) for name, each in described.items()}


def channels_last(shape: tuple[int, ...]) -> bool:
    """Whether an image of this shape has its channels on the last axis."""
    return len(shape) == 3 and shape[2] <= 4 < shape[0]


def is_observation(name: str) -> bool:
    return name == "observations" or name.startswith("observations/")


def image_shapes(described: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    """The shape of each observation that is an image, given the `columns` of an info."""
    columns = parse_columns(described).items()
    return {name: column.shape for name, column in columns if is_observation(name) and column.is_image}
