"""The frames of a LeRobot feature, which are either video files or image files within the Parquet rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from replayserve.errors import BadFile

from ...model import Array, Column
from .._containers.encoded import encoded_images, image_column
from .._containers.input import Input
from .._containers.parquet import ParquetFile
from .._containers.rows import BYTES_COLUMN, Rows
from .._containers.video import Video
from .metadata import Episode, Feature

# How LeRobot turns depth into 12-bit codes, unless the feature says otherwise.
_DEPTH_DEFAULTS = {
    "video.depth_min": 0.01,
    "video.depth_max": 10.0,
    "video.shift": 3.5,
    "video.use_log": True,
}


class VideoCamera:
    def __init__(self, folder: Input, key: str, feature: Feature, episodes: Sequence[Episode]):
        self._key, depth = key, _depth_range(feature)
        # Indexing a file reads all of it, so only its presence is checked before its turn comes.
        paths = {
            name: folder.member(name) for name in dict.fromkeys(each.videos[key][0] for each in episodes)
        }
        self._video = lru_cache(2)(lambda name: Video(paths[name], name, depth))
        first = self._video(next(iter(paths)))
        is_grey = first.is_depth or (len(feature.shape) == 3 and 1 in (feature.shape[0], feature.shape[2]))
        self._column = Column(np.dtype("<f4" if first.is_depth else "u1"), (*first.size, 1 if is_grey else 3))

    def rows(self, episodes: Sequence[Episode], timestamps: Rows) -> Rows:
        """The frames of these episodes, whose rows have these `timestamps`."""
        column = self._column

        def of_each_frame(read: Callable[[Video, Array], Iterator[Array]], described: Column) -> Rows:
            def blocks(start: int) -> Iterator[Array]:
                read_times, stop = timestamps.open(), 0
                for episode in episodes:
                    first, stop = stop, stop + episode.length
                    if stop > start:
                        name, second = episode.videos[self._key]
                        video = self._video(name)
                        packets = video.packets_at(
                            read_times(first, stop), second, f"episode {episode.index}"
                        )
                        yield from read(video, packets[max(0, start - first) :])

            return Rows.sequential((timestamps.length, *described.shape), described.dtype, blocks)

        frames = of_each_frame(lambda video, at: (frame[None] for frame in video.frames(at, column)), column)
        source = of_each_frame(
            lambda video, at: (np.fromiter([row], object) for row in video.rows(at)), BYTES_COLUMN
        )
        return replace(frames, source=source)


def _depth_range(feature: Feature) -> list[float | None] | None:
    info = _DEPTH_DEFAULTS | {key: value for key, value in (feature.info or {}).items() if value is not None}
    if not (info.get("is_depth_map") or info.get("video.is_depth_map")):
        return None
    shift = float(info["video.shift"]) if info["video.use_log"] else None
    return [float(info["video.depth_min"]), float(info["video.depth_max"]), shift]


class ImageCamera:
    def __init__(self, folder: Input, key: str, feature: Feature, first: ParquetFile):
        self._folder, self._key = folder, key
        self._row_bytes = prod(size or 1 for size in feature.shape)
        self._column = image_column(self._files(first).open()(0, 1)[0], f"{key!r} of {first.label!r}")

    def rows(self, table: ParquetFile) -> Rows:
        return encoded_images(self._files(table), self._column, f"{self._key!r} of {table.label!r}")

    def _files(self, table: ParquetFile) -> Rows:
        def file_of(cell: Any) -> bytes:
            if not isinstance(cell, dict) or not (cell.get("bytes") or cell.get("path")):
                raise BadFile(f"has a row with no image for {self._key!r} in {table.label!r}")
            return cell.get("bytes") or self._folder.member(cell["path"]).read_bytes()

        def convert(cells: Any) -> Array:
            return np.fromiter(map(file_of, cells.to_pylist()), object, len(cells))

        return table.rows(self._key, BYTES_COLUMN, convert, self._row_bytes)
