"""Frame stacks and random crops, for images that have their channels last."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..._arrays.columns import is_observation, parse_columns
from ..._arrays.nesting import first_leaf, map_leaves
from ...errors import InvalidRequest
from ...frame import Array
from ...info import Info

_PADDING = 3


def stacking_options(info: Info, frame_stack: int | None) -> dict[str, Any]:
    """The sampling options that join `frame_stack` frames on the last axis, repeating an episode's first."""
    if frame_stack is None or frame_stack == 1:
        return {}
    for name, column in parse_columns(info.columns).items():
        if is_observation(name) and not column.channels_last:
            raise InvalidRequest(
                f"frame_stack stacks uint8 images that have their channels last, and {name} is {column}"
            )
    return {"n_frames": frame_stack, "frame_padding": "edge"}


def crop_randomly(batch: dict[str, Any], keys: Iterable[str], random: np.random.Generator) -> None:
    """Replace the `(B, H, W, C)` arrays under `keys` by shifted ones. A row shifts alike in all of them."""
    corners = random.integers(0, 2 * _PADDING + 1, (2, len(first_leaf(batch))))
    for key in keys:
        batch[key] = map_leaves(lambda rows: _cropped(rows, corners) if rows.ndim == 4 else rows, batch[key])


def _cropped(images: Array, corners: Array) -> Array:
    count, height, width, channels = images.shape
    sides = (_PADDING, _PADDING)
    # With a line's pixels and channels as one axis, whole lines are copied at once.
    lines = np.pad(images, ((0, 0), sides, sides, (0, 0)), mode="edge").reshape(
        count, height + 2 * _PADDING, -1
    )
    crops = sliding_window_view(lines, (height, width * channels), axis=(1, 2))
    return crops[np.arange(count), corners[0], corners[1] * channels].reshape(images.shape)
