"""A dataset under LeRobot's own keys, shapes and dtypes, for its policies. It needs only torch."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch.utils import data
from typing_extensions import Unpack

from .._arrays.columns import has_task
from .._arrays.lerobot import Feature
from .._arrays.nesting import flatten
from .._iterators.iterator import BatchIterator
from ..batch import TrajectoryMiniBatch
from ..dataset import Dataset
from ..errors import InvalidRequest
from ..options import GatherPlace, IteratorOptions
from ._iterators import frozen
from ._lerobot_metadata import LeRobotDatasetMetadata, field_of

__all__ = ["LeRobotBatches", "LeRobotDataset", "LeRobotDatasetMetadata"]

Batch = dict[str, Any]

# The field that gives each of LeRobot's numbers, in a dataset that was not read from LeRobot.
_NUMBERED_BY = {"frame_index": "timesteps", "episode_index": "episode_ids", "index": "indices"}


class LeRobotDataset(data.Dataset[Batch]):
    """Every step by number, as LeRobot's class of this name gives it. `batches` is the quick way to train.

    Cameras are float32 `(C, H, W)` in 0..1. A key of `delta_timestamps` has a time axis first, and
    `<key>_is_pad` says where that was clamped to the episode. `task` is the instruction.

    Attributes:
        meta: The features and statistics that LeRobot builds its policies from.
    """

    def __init__(
        self,
        dataset: Dataset,
        delta_timestamps: Mapping[str, Iterable[float]] | None = None,
        *,
        episodes: Iterable[int] | None = None,
        image_transforms: Callable[[torch.Tensor], torch.Tensor] | None = None,
        tolerance_s: float = 1e-4,
        return_uint8: bool = False,
        keys: Iterable[str] | None = None,
        rename: Mapping[str, str] | None = None,
        fps: float | None = None,
        device: Any = "cpu",
        gather: GatherPlace | None = None,
    ):
        """Wrap a dataset or a view, of any format.

        Args:
            dataset: The steps.
            delta_timestamps: For any key, the seconds from each step at which to read it.
            episodes: Give only the steps of these episodes. `meta` still describes all of them.
            image_transforms: Applied to each camera of each item.
            tolerance_s: How far a delta may be from a multiple of 1 / fps.
            return_uint8: Leave cameras as uint8, which spares most of the work on a CPU.
            keys: Give only these features, besides `task` and LeRobot's numbering.
            rename: New keys by old, such as `{"observation.qpos": "observation.state"}`.
            fps: The rate of steps, for a dataset that does not record it.
            device: Where the tensors are. Frames travel there as uint8.
            gather: Where rows are gathered and decoded, as in `Dataset.batches`.

        Raises:
            InvalidRequest: A key is unknown, or a delta is not a multiple of 1 / fps.
        """
        if not isinstance(dataset, Dataset):
            raise InvalidRequest(
                f"LeRobotDataset takes a Dataset, not a {type(dataset).__name__}; get one from "
                "replayserve.open(folder) or Client.dataset(name)"
            )
        self.meta = LeRobotDatasetMetadata(dataset, keys=keys, rename=rename, fps=fps)
        self.episodes = None if episodes is None else sorted(set(map(operator.index, episodes)))
        self.delta_timestamps = {
            key: list(deltas) for key, deltas in (delta_timestamps or {}).items()
        } or None
        self.image_transforms, self._return_uint8 = image_transforms, return_uint8
        self._dataset = frozen(dataset) if self.episodes is None else dataset.view(episodes=self._places())
        self.delta_indices = {
            key: self._steps_of(key, deltas, tolerance_s)
            for key, deltas in (self.delta_timestamps or {}).items()
        }
        self._features = self.meta.served
        self._has_task = has_task(dataset.info.columns)
        self._numbered = {key: field for key, field in _NUMBERED_BY.items() if key not in self._features}
        # Keys that share a field, as the parts of an action do, each take a stretch of its time axis.
        offsets: dict[str, list[int]] = {}
        self._stretches: dict[str, slice | int] = {}
        timed = {field_of(self._features[key]) for key in self.delta_indices}
        for key, feature in self._features.items():
            if field_of(feature) in timed:
                steps, own = offsets.setdefault(field_of(feature), []), self.delta_indices.get(key)
                self._stretches[key] = slice(len(steps), len(steps) + len(own)) if own else len(steps)
                steps += own or [0]
        fields = [*map(field_of, self._features.values()), *self._numbered.values()]
        fields += ["task"] * self._has_task + ["masks"] * bool(offsets)
        self._options: dict[str, Any] = {"offsets": offsets, "fields": list(dict.fromkeys(fields))}
        self._options |= {"device": device, "gather": gather}

    @property
    def fps(self) -> float | None:
        """The rate of steps."""
        return self.meta.fps

    @property
    def features(self) -> dict[str, dict[str, Any]]:
        """Each key's `dtype`, `shape` and `names`."""
        return self.meta.features

    @property
    def num_frames(self) -> int:
        """The number of steps, as `len` gives it."""
        return len(self)

    @property
    def num_episodes(self) -> int:
        """The number of episodes whose steps it gives."""
        return len(self._dataset)

    def take(self, indices: Any) -> Batch:
        """These items as one batch, just as a DataLoader would collate them."""
        return self._converted(self._dataset.take_windows(indices, **self._options))

    def batches(self, batch_size: int, **options: Unpack[IteratorOptions]) -> "LeRobotBatches":
        """Batches that are fetched ahead, in shuffled epochs. There is no end unless `epochs` is given.

        The options, such as `seed`, `rank` and `world_size`, are those of `Dataset.batches`.
        """
        asked: dict[str, Any] = {"order": "shuffled", **self._options, **options}
        return LeRobotBatches(self._dataset.window_batches(batch_size, **asked), self._converted)

    def __len__(self) -> int:
        return self._dataset.info.total_steps

    def __getitem__(self, index: int) -> Batch:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Batch]:
        """A DataLoader calls this, so that its batch is one request."""
        numbers = range(len(self))
        for index in (index for index in indices if not -len(self) <= index < len(self)):
            raise IndexError(f"there is no item {index}; the dataset has {len(self)}")
        batch = self.take([numbers[index] for index in indices])
        return [{key: values[row] for key, values in batch.items()} for row in range(len(indices))]

    def __repr__(self) -> str:
        return f"LeRobotDataset({self._dataset.name!r}, {len(self):,} frames, {list(self.features)})"

    def _places(self) -> list[int]:
        """Where the chosen episodes are. A dataset that was read from LeRobot may number them otherwise."""
        wanted, numbers = set(self.episodes or ()), self.meta.episodes["episode_index"]
        if unknown := sorted(wanted.difference(numbers)):
            raise InvalidRequest(f"episodes has {unknown!s:.200}, and the dataset has {numbers!s:.200}")
        return [place for place, number in enumerate(numbers) if number in wanted]

    def _steps_of(self, key: str, deltas: list[float], tolerance_s: float) -> list[int]:
        if key not in self.meta.served:
            raise InvalidRequest(
                f"delta_timestamps has the unknown key {key!r}; choose from: {', '.join(self.features)}"
            )
        if not (fps := self.meta.fps):
            raise InvalidRequest(f"{self._dataset.name} does not record its rate of steps; give fps=")
        steps = [round(delta * fps) for delta in deltas]
        off = [
            delta for delta, step in zip(deltas, steps, strict=True) if abs(delta - step / fps) > tolerance_s
        ]
        if off or not steps:
            raise InvalidRequest(
                f"delta_timestamps[{key!r}] has {off or 'nothing'!s:.200}; "
                f"it needs multiples of 1/{fps:g} s, within tolerance_s={tolerance_s:g}"
            )
        return steps

    def _converted(self, windows: TrajectoryMiniBatch) -> Batch:
        fields: dict[str, Any] = {}
        for name, value in windows.as_dict().items():
            flatten(name, value, fields, [])
        batch: Batch = {}
        for key, feature in self._features.items():
            values, stretch = fields[field_of(feature)], self._stretches.get(key)
            if stretch is not None:
                values = values[:, stretch]
            if key in self.delta_indices:
                batch[f"{key}_is_pad"] = fields[f"masks/{field_of(feature)}"][:, stretch] == 0
            batch[key] = self._as_lerobot(feature, values, len(self.delta_indices.get(key, ())))
        batch |= {key: fields[field] for key, field in self._numbered.items()}
        if "frame_index" in self._numbered and self._dataset.info.get("has_first_timesteps"):
            # LeRobot counts from an episode's first frame, even if a buffer has evicted earlier ones.
            firsts = self._first_steps.to(batch["index"].device)
            batch["frame_index"] = batch["index"] - firsts[batch["episode_index"]]
        if "episode_index" in self._numbered and self.episodes is not None:
            self._renumber(batch)
        if "timestamp" not in batch and self.meta.fps:
            batch["timestamp"] = (batch["frame_index"].double() / self.meta.fps).float()
        batch["task"] = fields["task"].tolist() if self._has_task else [""] * len(windows)
        return batch

    def _as_lerobot(self, feature: Feature, values: Any, steps: int) -> Any:
        """`values` have a time axis of this many `steps`, or none if that is 0."""
        if feature.column.is_text:
            return values.tolist()
        values = feature.rows_of(values, 2 if steps else 1)
        if not feature.is_camera:  # LeRobot makes its tensors from Python numbers
            kind = feature.recorded_dtype or feature.dtype
            # LeRobot makes a scalar of a single number, but its policies need actions and states as rows.
            values = values[..., None] if not feature.is_recorded and feature.column.shape == (1,) else values
            return values.to(
                torch.bool if kind == "bool" else torch.int64 if "int" in kind else torch.float32
            )
        frames = values.movedim(-1, -3)
        if feature.dtype == "video" and steps == 1:  # LeRobot drops the time axis of a single video frame
            frames = frames[:, 0]
        if frames.dtype != torch.uint8 or not self._return_uint8:
            is_colour = frames.dtype == torch.uint8
            frames = frames.to(torch.float32, memory_format=torch.contiguous_format)
            frames = frames.div_(255) if is_colour else frames.contiguous()
        if self.image_transforms and feature.column.is_image:  # depth is left alone
            frames = torch.stack([self.image_transforms(item) for item in frames])
        return frames

    def _renumber(self, batch: Batch) -> None:
        """Number episodes and frames through the whole dataset, as LeRobot does with `episodes`."""
        chosen, firsts = (each.to(batch["index"].device) for each in self._chosen_episodes)
        batch["index"] = firsts[batch["episode_index"]] + batch["frame_index"]
        batch["episode_index"] = chosen[batch["episode_index"]]

    @cached_property
    def _first_steps(self) -> torch.Tensor:
        lengths = torch.tensor([episode.length for episode in self._dataset])
        return lengths.cumsum(0) - lengths

    @cached_property
    def _chosen_episodes(self) -> tuple[torch.Tensor, torch.Tensor]:
        chosen = torch.tensor(self.episodes)
        return chosen, torch.tensor(self.meta.episodes["dataset_from_index"])[chosen]


class LeRobotBatches(Iterator[Batch]):
    """The batches of `LeRobotDataset.batches`. It resumes and closes as a `BatchIterator` does.

    Attributes:
        windows: The iterator behind it.
    """

    def __init__(self, windows: BatchIterator[TrajectoryMiniBatch], convert: Callable[[Any], Batch]):
        self.windows, self._convert = windows, convert
        self.state_dict, self.load_state_dict = windows.state_dict, windows.load_state_dict
        self.close = windows.close

    def __next__(self) -> Batch:
        return self._convert(next(self.windows))

    def __enter__(self) -> "LeRobotBatches":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
