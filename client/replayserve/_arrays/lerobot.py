"""A dataset's columns as LeRobot's features, on which its reader, its writer and its adapter must agree."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..frame import Array
from .columns import Column, channels_last, is_observation

# What LeRobot numbers by itself, with the dtype of each. A dataset that was read from it has these columns.
NUMBERING = {"timestamp": "float32"} | dict.fromkeys(
    ("frame_index", "episode_index", "index", "task_index"), "int64"
)
# The features whose columns have other names, apart from observations and actions.
RENAMED = {
    "next.reward": "rewards",
    "next.done": "done",
    "next.success": "success",
    "next.truncated": "truncated",
}

_SAMPLED_FRAMES, _FRAMES_AT_ONCE, _SAMPLED_SIDE = 128, 16, 150
_OWN_KEYS = {
    "actions": "action",
    "rewards": "next.reward",
    "terminals": "next.done",
    "success": "next.success",
}


@dataclass(frozen=True)
class Feature:
    """One of LeRobot's keys.

    Attributes:
        name: The column that has its values.
        part: Where it lies within a row of joined actions, if it is not the whole row.
        shape: The shape that LeRobot states. A camera's is (H, W, C), and a single number's is (1,).
        recorded_dtype: Its dtype in the LeRobot dataset that the steps were read from, if that had this key.
    """

    name: str
    column: Column
    shape: tuple[int, ...]
    dtype: str
    names: Any = None
    part: slice | None = None
    recorded_dtype: str | None = None

    @property
    def is_recorded(self) -> bool:
        return self.recorded_dtype is not None

    @property
    def is_camera(self) -> bool:
        return self.dtype in ("video", "image")

    def describe(self) -> dict[str, Any]:
        return {"dtype": self.dtype, "shape": self.shape, "names": self.names}

    def rows_of(self, values: Any, axes: int) -> Any:
        """The column's values, which have `axes` leading axes, in the feature's shape. Tensors work too."""
        leading = tuple(values.shape[:axes])
        if self.part:
            values = values[..., self.part]
        if self.is_camera and len(self.column.shape) == 3 and self.column.shape != self.shape:
            values = values.swapaxes(-3, -2).swapaxes(-2, -1)
        return values.reshape(leading + (() if self.shape == (1,) else self.shape))


def features_of(
    columns: Mapping[str, Column], attributes: Mapping[str, Any], action_parts: Mapping[str, Sequence[int]]
) -> dict[str, Feature]:
    """A feature for every column but `task`. Those that were read from LeRobot have their keys again."""
    features, covered = {}, {"task"} if "task" in columns and columns["task"].is_text else set()
    for key, entry in _recorded(attributes).items():
        name, part = entry["column"], None
        if name.startswith("actions/") and name.removeprefix("actions/") in action_parts:
            name, part = "actions", slice(*action_parts[name.removeprefix("actions/")])
        if name in columns:
            features[key] = _feature(name, columns[name], entry, part)
            covered.add(name)
    if "next.done" in features:
        covered.add("terminals")
    if "reward_parts" in covered:
        covered.add("rewards")
    dimensions = attributes.get("names")
    for name, column in columns.items():
        if name not in covered:
            key = _key_of(name, column)
            while key in features or key in NUMBERING or key == "task":
                key = f"source.{key}"
            names = dimensions.get(name) if isinstance(dimensions, dict) else None
            features[key] = _feature(name, column, {"names": names}, None)
    return features


def _recorded(attributes: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The features that the reader noted, each with its `dtype`, `shape`, `names` and `column`."""
    features = attributes.get("features") if "codebase_version" in attributes else None
    entries = features.items() if isinstance(features, dict) else ()
    return {
        key: entry
        for key, entry in entries
        if isinstance(entry, dict) and isinstance(entry.get("column"), str)
    }


def _key_of(name: str, column: Column) -> str:
    if name == "observations":
        return "observation.image" if column.is_image else "observation.state"
    if is_observation(name):
        return name.replace("observations", "observation", 1).replace("/", ".")
    return _OWN_KEYS.get(name) or name.replace("/", ".")


def _feature(name: str, column: Column, entry: Mapping[str, Any], part: slice | None) -> Feature:
    shape, names = column.shape or (1,), entry.get("names")
    dtype = "string" if column.is_text else column.dtype.name
    if part:
        is_as_stated = np.prod(entry["shape"]) == part.stop - part.start
        shape = tuple(entry["shape"]) if is_as_stated else (part.stop - part.start,)
    elif entry.get("dtype") in ("video", "image") or ("dtype" not in entry and _is_camera(name, column)):
        is_last = channels_last(shape) or "dtype" in entry
        shape = (*shape, 1) if len(shape) == 2 else shape if is_last else (*shape[1:], shape[0])
        dtype, names = entry.get("dtype", "image"), ["height", "width", "channels"]
    return Feature(
        name,
        column,
        shape,
        dtype,
        names if isinstance(names, list | dict) else None,
        part,
        entry.get("dtype"),
    )


def _is_camera(name: str, column: Column) -> bool:
    if not column.is_image or name == "actions":
        return False
    return len(column.shape) == 2 or column.shape[2 if column.channels_last else 0] in (1, 3)


def picture_stats(
    read: Callable[[Array], Array], steps: int, most_frames: int | None = None
) -> dict[str, Array]:
    """A camera's statistics, of shape (C, 1, 1), from a sample of its pixels. uint8 is scaled to 0..1.

    `read` gives the frames of the numbered steps as (N, H, W, C).
    """
    numbers, sampled = spaced(steps, most_frames or _SAMPLED_FRAMES), []
    for start in range(0, len(numbers), _FRAMES_AT_ONCE):
        frames = read(numbers[start : start + _FRAMES_AT_ONCE])
        stride = max(1, max(frames.shape[1:3]) // _SAMPLED_SIDE)
        sampled.append(frames[:, ::stride, ::stride].reshape(-1, frames.shape[3]).copy())
    pixels = np.concatenate(sampled) / (255.0 if sampled[0].dtype == np.uint8 else np.float64(1))
    stats = {name: getattr(pixels, name)(axis=0) for name in ("min", "max", "mean", "std")} | quantiles(
        pixels
    )
    return {name: values[:, None, None] for name, values in stats.items()} | {
        "count": np.array([len(numbers)])
    }


def quantiles(values: Array) -> dict[str, Array]:
    """The quantiles that LeRobot keeps, along the first axis."""
    percents = (1, 10, 50, 90, 99)
    values = values.astype(np.float64, copy=False)
    found = (np.nanpercentile if np.isnan(values).any() else np.percentile)(values, percents, axis=0)
    return {f"q{percent:02d}": each for percent, each in zip(percents, found, strict=True)}


def spaced(total: int, most: int) -> Array:
    """At most `most` evenly spaced numbers below `total`."""
    return np.linspace(0, total - 1, min(total, most)).round().astype(np.int64)
