"""Writes a LeRobot v3.0 dataset. No frame loses anything: a camera is its own video again, or images."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from replayserve._arrays.lerobot import NUMBERING, Feature, features_of

from ...model import StoredEpisodes
from .._containers.names import listed
from .._writing import Exporter, losses
from .._writing.episodes import has_final_values, values_of, walk
from .layout import CHUNK_FILES, DATA_MEGABYTES, DATA_PATH, VIDEO_MEGABYTES, VIDEO_PATH
from .remuxing import can_remux, write_videos
from .statistics import Statistics

_DEFAULT_FPS = 30  # LeRobot needs a rate, and most other formats record none
_KEPT_ATTRIBUTES = ("fps", "robot_type")
_FROM_LEROBOT = ("codebase_version", "features", "names")  # attributes that describe the features


def _features(source: StoredEpisodes) -> dict[str, Feature]:
    """The features to write, apart from LeRobot's numbering, which is made anew."""
    header = source.header
    features = features_of(header.columns, header.attributes, header.action_parts)
    was_lerobot = any(feature.is_recorded for feature in features.values())

    def is_wanted(key: str, feature: Feature) -> bool:
        if was_lerobot and not feature.is_recorded and feature.name in ("actions", "rewards", "terminals"):
            return any(block.any() for block in values_of(source, feature.name))  # or the import filled it in
        return key not in NUMBERING

    kept = {key: feature for key, feature in features.items() if is_wanted(key, feature)}
    # Images hold 8 bits, so depth is written as numbers.
    deep = {key: each for key, each in kept.items() if each.is_camera and not each.column.is_image}
    return kept | {key: replace(each, dtype=each.column.dtype.name, names=None) for key, each in deep.items()}


def _losses(source: StoredEpisodes) -> list[str]:
    features = _features(source).values()
    reshaped = [
        each.name for each in features if not each.part and _read_back_shape(each) != each.column.shape
    ]
    with_finals = [each.name for each in features if not each.name.startswith(("observations", "actions"))]
    with_finals = [name for name in with_finals if has_final_values(source, name)]
    is_joined = source.header.action_parts and not any(each.part for each in features)
    return [
        *losses.final_observations(source),
        *losses.placeholders(source),
        *losses.inner_terminals(source),
        *losses.both_flags(source),
        *losses.unfinished(source, "they become truncated"),
        *[f"the values of {listed(with_finals)} after the last steps"] * bool(with_finals),
        *[f"the shapes of {listed(reshaped)} (cameras become height, width and channels)"] * bool(reshaped),
        *["the names of the actions' parts"] * bool(is_joined),
        *[f"the fact that {listed(source.header.tuples)} are tuples"] * bool(source.header.tuples),
    ]


def _minor_losses(source: StoredEpisodes) -> list[str]:
    header = source.header
    kept = [*_KEPT_ATTRIBUTES, *_FROM_LEROBOT * ("codebase_version" in header.attributes)]
    return [
        *losses.attributes(
            source, [key for key in kept if key != "fps" or header.attributes.get(key) == _fps(source)]
        ),
        *losses.splits(source, dict(_ranges(header.splits))),
        *losses.action_size(source),
        *losses.first_timesteps(source),
        *["the recorded timestamps (they become frame_index / fps)"] * _has_own_timestamps(source),
    ]


def _has_own_timestamps(source: StoredEpisodes) -> bool:
    """Whether LeRobot's `timestamp`, which is made anew, differs by more than LeRobot's own tolerance."""
    header, fps = source.header, _fps(source)
    feature = features_of(header.columns, header.attributes, header.action_parts).get("timestamp")
    return feature is not None and any(
        not np.allclose(source.read(feature.name, episodes, steps).T, steps / fps, rtol=1e-6, atol=1e-4)
        for _, episodes, steps in walk(source, source.episodes["length"])
    )


def _fps(source: StoredEpisodes) -> float:
    recorded = source.header.attributes.get("fps")
    return recorded if isinstance(recorded, int | float) and recorded > 0 else _DEFAULT_FPS


def _read_back_shape(feature: Feature) -> tuple[int, ...]:
    """A row of one number loses only an axis, which does not count."""
    return feature.column.shape if feature.shape == (1,) else feature.shape


def _write(source: StoredEpisodes, path: Path) -> list[Path]:
    from .tables import write_episodes, write_steps, write_tasks  # This is late, as pyarrow is slow to load.

    fps, features = _fps(source), _features(source)
    places: dict[str, list[Any]] = {}  # columns of the table of episodes
    described = {}
    for key, feature in features.items():
        if feature.is_camera:
            features[key] = replace(feature, dtype="video" if can_remux(source, feature.name) else "image")
        described[key] = features[key].describe()
        if features[key].dtype == "video":
            described[key]["info"], where = write_videos(source, feature.name, path, key, fps)
            places |= {f"videos/{key}/{name}": values for name, values in where.items()}
    in_rows = {key: feature for key, feature in features.items() if feature.dtype != "video"}
    tasks, where = write_steps(source, in_rows, fps, path)
    statistics = {key: Statistics(source, each) for key, each in features.items() if not each.column.is_text}
    by_episode = {
        f"stats/{key}/{name}": values
        for key, each in statistics.items()
        for name, values in each.of_episodes().items()
    }
    write_episodes(source.episodes["length"], where | places, by_episode, path)
    write_tasks(tasks, path)

    lengths = source.episodes["length"]
    described |= {key: {"dtype": dtype, "shape": [1], "names": None} for key, dtype in NUMBERING.items()}
    info = {
        "codebase_version": "v3.0",
        "robot_type": source.header.attributes.get("robot_type"),
        "total_episodes": len(lengths),
        "total_frames": int(lengths.sum()),
        "total_tasks": len(tasks),
        "chunks_size": CHUNK_FILES,
        "data_files_size_in_mb": DATA_MEGABYTES,
        "video_files_size_in_mb": VIDEO_MEGABYTES,
        "fps": fps,
        "splits": dict(_ranges(source.header.splits or {"train": list(range(len(lengths)))})),
        "data_path": DATA_PATH,
        "video_path": VIDEO_PATH if places else None,
        "features": described,
    }
    stats = {key: each.of_dataset() for key, each in statistics.items()}
    for name, content in (("info", info), ("stats", stats)):
        text = json.dumps(content, indent=4, default=np.ndarray.tolist)
        (path / "meta" / f"{name}.json").write_text(text, encoding="utf-8")
    return [path]


def _ranges(splits: Mapping[str, list[int]]) -> Iterator[tuple[str, str]]:
    """LeRobot holds only splits whose episodes are neighbours."""
    for name, numbers in splits.items():
        if numbers and numbers == list(range(numbers[0], numbers[-1] + 1)):
            yield name, f"{numbers[0]}:{numbers[-1] + 1}"


EXPORTER = Exporter("", _losses, _write, _minor_losses)
