"""What LeRobot's policies and training loops read from a dataset's `meta`."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from .._arrays.columns import channels_last, has_task, parse_columns
from .._arrays.lerobot import NUMBERING, Feature, features_of, picture_stats
from .._arrays.nesting import first_leaf
from ..dataset import Dataset
from ..errors import InvalidRequest
from ._iterators import frozen

_PAGE_STEPS = 4096
_STATISTICS = ("min", "max", "mean", "std", "q01", "q99")
# A window has fields of these names, so it gives a user's column of the same name under `extras/`.
_WINDOW_FIELDS = (
    "next_observations",
    "returns_to_go",
    "timesteps",
    "masks",
    "indices",
    "episode_ids",
    "extras",
)


def field_of(feature: Feature) -> str:
    """The field of a window that has the feature's column."""
    return f"extras/{feature.name}" if feature.name.partition("/")[0] in _WINDOW_FIELDS else feature.name


class LeRobotDatasetMetadata:
    """A dataset's features and statistics, as `make_policy` and LeRobot's processors take them.

    Attributes:
        features: Each key's `dtype`, `shape` and `names`.
        served: Where each of those keys is in the dataset.
    """

    def __init__(
        self,
        dataset: Dataset,
        *,
        keys: Iterable[str] | None = None,
        rename: Mapping[str, str] | None = None,
        fps: float | None = None,
    ):
        """The arguments are those of `LeRobotDataset`."""
        self._dataset, info = frozen(dataset), dataset.info
        self.repo_id, self.robot_type = dataset.name, info.attributes.get("robot_type")
        recorded_fps = info.attributes.get("fps")
        self.fps: float | None = fps or (recorded_fps if isinstance(recorded_fps, int | float) else None)
        self.total_episodes, self.total_frames = info.total_episodes, info.total_steps
        features = features_of(parse_columns(info.columns), info.attributes, info.get("action_parts", {}))
        if any(feature.is_recorded for feature in features.values()):  # what the import filled in is left out
            features = {key: each for key, each in features.items() if each.is_recorded}
        _check_keys("rename", rename or (), features)
        self.served = {(rename or {}).get(key, key): feature for key, feature in features.items()}
        if len(self.served) < len(features):
            raise InvalidRequest(f"rename gives two features the same key: {rename!r:.300}")
        if keys is not None:
            _check_keys("keys", wanted := list(keys), self.served)
            self.served = {
                key: each for key, each in self.served.items() if key in wanted or key in NUMBERING
            }
        self.features = {key: feature.describe() for key, feature in self.served.items()}

    @property
    def camera_keys(self) -> list[str]:
        """The keys of all cameras."""
        return [key for key, feature in self.served.items() if feature.is_camera]

    @property
    def video_keys(self) -> list[str]:
        """The cameras that LeRobot kept as video."""
        return [key for key, feature in self.served.items() if feature.dtype == "video"]

    @property
    def image_keys(self) -> list[str]:
        """The other cameras."""
        return [key for key, feature in self.served.items() if feature.dtype == "image"]

    @property
    def names(self) -> dict[str, Any]:
        """The names of each key's dimensions."""
        return {key: feature.names for key, feature in self.served.items()}

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Each key's shape. A camera's is (H, W, C), although its tensors are (C, H, W)."""
        return {key: feature.shape for key, feature in self.served.items()}

    @cached_property
    def stats(self) -> dict[str, dict[str, Any]]:
        """Each numeric key's `min`, `max`, `mean`, `std`, `q01`, `q99` and `count`, as NumPy arrays.

        A camera has a number in 0..1 for each channel, of shape (C, 1, 1), from a sample of its frames.
        """
        numeric = {key: each for key, each in self.served.items() if not each.column.is_text}
        names = list(dict.fromkeys(each.name for each in numeric.values() if not each.is_camera))
        report = self._dataset.compute_stats(names) if names else {}
        return {
            key: self._camera_stats(each) if each.is_camera else self._array_stats(each, report)
            for key, each in numeric.items()
        }

    @cached_property
    def episodes(self) -> dict[str, list[int]]:
        """Each episode's `episode_index`, `length`, `dataset_from_index` and `dataset_to_index`, by name."""
        lengths = np.array([episode.length for episode in self._dataset])
        firsts, numbers = lengths.cumsum() - lengths, np.arange(len(lengths))
        return {
            "episode_index": self._at(firsts, "episode_index")
            if "episode_index" in self.served
            else numbers.tolist(),
            "length": lengths.tolist(),
            "dataset_from_index": firsts.tolist(),
            "dataset_to_index": lengths.cumsum().tolist(),
        }

    @cached_property
    def tasks(self) -> Any:
        """A pandas table of each `task_index`, whose index is the instructions."""
        import pandas

        return pandas.DataFrame(
            {"task_index": list(self._task_numbers.values())}, index=list(self._task_numbers)
        )

    @property
    def total_tasks(self) -> int:
        """The number of distinct instructions."""
        return len(self._task_numbers)

    def get_task_index(self, task: str) -> int | None:
        """The number of this instruction, or None if no step has it."""
        return self._task_numbers.get(task)

    @cached_property
    def _task_numbers(self) -> dict[str, int]:
        if not has_task(self._dataset.info.columns):
            return {}
        if "task_index" not in self.served:
            tasks = dict.fromkeys(self._dataset.read_steps(["task"])[1]["task"].tolist())
            return {task: number for number, task in enumerate(tasks)}
        numbers = self._dataset.read_steps(["task_index"])[1]["task_index"]
        steps = np.union1d(np.flatnonzero(np.diff(numbers)) + 1, self.episodes["dataset_from_index"])
        pairs = sorted(set(zip(numbers[steps].tolist(), self._at(steps, "task"), strict=True)))
        numbered = {task: number for number, task in pairs}
        # Datasets that were appended to one another have each used the same numbers.
        is_ambiguous = len(set(numbered.values())) < len(pairs)
        return {task: number for number, task in enumerate(numbered)} if is_ambiguous else numbered

    def _at(self, steps: Any, column: str) -> list[Any]:
        pages = np.array_split(steps, len(steps) // _PAGE_STEPS + 1)
        batches = (self._dataset.take_windows(page, offsets={}, fields=[column]) for page in pages)
        return [value for batch in batches for value in getattr(batch, column).tolist()]

    def _array_stats(self, feature: Feature, report: Mapping[str, Any]) -> dict[str, Any]:
        root, *path = feature.name.split("/")
        described = (
            report[root[:-1]]
            if root in ("observations", "actions", "rewards")
            else report["columns"][feature.name]
        )
        for key in path if root == "observations" else ():
            described = described[int(key) if isinstance(described, list) else key]
        stats = {name: np.atleast_1d(np.array(described[name], np.float64)) for name in _STATISTICS}
        if feature.column.is_picture and len(feature.shape) == 3 and not channels_last(feature.shape):
            stats = {
                name: values.reshape(-1, 1, 1) if values.ndim == 1 else values
                for name, values in stats.items()
            }
        if feature.part:
            stats = {name: values[feature.part].reshape(feature.shape) for name, values in stats.items()}
        return stats | {"count": np.array([self.total_frames])}

    def _camera_stats(self, feature: Feature) -> dict[str, Any]:
        def read(steps: Any) -> Any:
            batch = self._dataset.take_windows(steps, offsets={}, fields=[field_of(feature)])
            return feature.rows_of(first_leaf(batch.as_dict()), 1)

        return picture_stats(read, self.total_frames)


def _check_keys(option: str, asked: Iterable[str], features: Mapping[str, Feature]) -> None:
    for key in (key for key in asked if key not in features):
        raise InvalidRequest(f"{option} has the unknown key {key!r}; choose from: {', '.join(features)}")
