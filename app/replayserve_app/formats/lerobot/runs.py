"""Describes a LeRobot dataset as runs, each of which is neighbouring episodes of one Parquet file."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from replayserve.errors import BadFile

from ...model import Array, Column, Warnings, is_observation
from ...schema import REWARD_PARTS
from .._containers.input import Input
from .._containers.names import is_under
from .._containers.parquet import ParquetFile
from .._containers.rows import TEXT_DTYPE, Rows, as_strings, side_by_side
from .._reading.base_options import BaseOptions
from .._reading.checks import load_flags, skip_column
from .._reading.roles import as_columns
from .._reading.structure import EPISODE_ROWS, SAME_ROW, FileStructure, Run
from .cameras import ImageCamera, VideoCamera
from .keys import columns_of, roles_of
from .metadata import Episode, Info, read_episodes, read_info, read_strings

_TEXT = Column(TEXT_DTYPE, ())
_TEXT_BYTES = 256  # a guess, which only sizes the blocks that are read


def read_structure(folder: Input, options: BaseOptions) -> FileStructure:
    info, warnings = read_info(folder), Warnings()
    listed = read_episodes(folder, info)
    if not (episodes := [episode for episode in listed if episode.length]):
        raise BadFile("has no steps")
    if len(episodes) < len(listed):
        warnings.add(
            "empty_episodes", "Episodes with no rows were dropped.", count=len(listed) - len(episodes)
        )
    roles = roles_of(info.features, options)
    reader, mapping = _Reader(folder, info, episodes, roles, warnings), as_columns(roles, list(info.features))
    runs = [
        replace(run, mapping=mapping)
        for name, group in groupby(episodes, lambda each: each.data_file)
        for run in reader.runs(name, list(group))
    ]
    return FileStructure(
        runs,
        SAME_ROW,
        warnings,
        EPISODE_ROWS,
        is_robot_data=True,
        attributes=_attributes(info, reader.columns),
        splits=_splits(info, episodes),
    )


class _Reader:
    def __init__(
        self,
        folder: Input,
        info: Info,
        episodes: Sequence[Episode],
        roles: Mapping[str, list[str]],
        warnings: Warnings,
    ):
        self._folder, self._info, self._roles, self._warnings = folder, info, roles, warnings
        self.columns = columns_of(info.features, roles)  # each one's key
        first = self._table(episodes[0].data_file)
        self._videos = {
            key: VideoCamera(folder, key, info.features[key], episodes) for key in info.video_keys
        }
        images = {key: feature for key, feature in info.features.items() if feature.dtype == "image"}
        self._images = {key: ImageCamera(folder, key, feature, first) for key, feature in images.items()}
        kinds = ["task"] + ["subtask"] * any((folder.path / "meta").glob("subtasks.*"))
        indexed = [kind for kind in kinds if f"{kind}_index" in info.features and kind not in self.columns]
        self._strings = {kind: read_strings(folder, info, kind) for kind in indexed}

    def runs(self, data_file: str, episodes: Sequence[Episode]) -> Iterator[Run]:
        table = self._table(data_file)
        stored = self._stored(table)
        for start, neighbours in _stretches(table, episodes):
            stop = start + sum(episode.length for episode in neighbours)
            yield self._run(
                {key: rows.between(start, stop) for key, rows in stored.items()}, neighbours, data_file
            )

    def _table(self, name: str) -> ParquetFile:
        return ParquetFile(self._folder.member(name), name)

    def _stored(self, table: ParquetFile) -> dict[str, Rows]:
        """The features that the Parquet file holds, by key."""
        stored = {}
        for key, feature in self._info.features.items():
            if key in self._images:
                stored[key] = self._images[key].rows(table)
            elif key not in self._videos:
                table.require([key])
                shape = tuple(size for size in feature.shape if size)
                if _holds_strings(table.types[key]) and feature.shape == (1,):
                    stored[key] = table.rows(key, _TEXT, _cells_as_text, _TEXT_BYTES)
                elif shape == feature.shape and (rows := table.numbers(key, () if shape == (1,) else shape)):
                    stored[key] = rows
                else:
                    skip_column(self._warnings, key, "is neither numbers of one shape, text nor images")
        return stored

    def _run(self, stored: dict[str, Rows], episodes: Sequence[Episode], data_file: str) -> Run:
        if self._videos and "timestamp" not in stored:
            raise BadFile("has videos, but no feature 'timestamp' to find their frames by")
        stored |= {key: camera.rows(episodes, stored["timestamp"]) for key, camera in self._videos.items()}
        named = {name: stored[key] for name, key in self.columns.items() if key in stored}
        if len(rewards := self._roles["rewards"]) > 1:
            named["rewards"] = side_by_side([stored[key] for key in rewards])
        for kind, strings in self._strings.items():
            named[kind] = _looked_up(stored[f"{kind}_index"], strings, f"{kind}_index in {data_file!r}")
        main = {
            name: rows
            for name, rows in named.items()
            if is_observation(name) or is_under(name, "actions", "rewards")
        }
        stops = np.cumsum([episode.length for episode in episodes])
        ends = np.zeros(stops[-1], bool)
        ends[stops - 1] = True
        terminals = ends & self._flags(stored, "terminals") & ~self._flags(stored, "timeouts")
        extras = {name: rows for name, rows in named.items() if name not in main}
        return Run(main, extras, terminals, ends, ends & ~terminals)

    def _flags(self, stored: Mapping[str, Rows], role: str) -> Array:
        return np.any([load_flags(key, stored[key]) for key in self._roles[role]], axis=0)


def _stretches(table: ParquetFile, episodes: Sequence[Episode]) -> list[tuple[int, list[Episode]]]:
    """Find the episodes' rows, and return the first row and the episodes of each stretch that has no gap."""
    indices = table.numbers("episode_index", ())
    if indices is None:
        raise BadFile(f"has an episode_index that is not a number in {table.label!r}")
    values = indices.load()
    starts = np.flatnonzero(np.diff(values, prepend=values[:1] - 1))
    found = dict(
        zip(
            values[starts].tolist(),
            zip(starts.tolist(), np.diff(starts, append=len(values)).tolist(), strict=True),
            strict=True,
        )
    )
    stretches: list[tuple[int, list[Episode]]] = []
    stop = None
    for episode in episodes:
        start, length = found.get(episode.index, (0, 0))
        if length != episode.length:
            raise BadFile(
                f"has {length} consecutive rows of episode {episode.index} in {table.label!r}, "
                f"where its list of episodes says {episode.length}"
            )
        if start != stop:
            stretches.append((start, []))
        stretches[-1][1].append(episode)
        stop = start + length
    return stretches


def _holds_strings(kind: Any) -> bool:
    """Whether cells are strings, which may be in a dictionary, or each in a list of one."""
    return getattr(kind, "value_type", kind) in (pa.string(), pa.large_string())


def _cells_as_text(cells: Any) -> Array:
    return as_strings("\n".join(cell) if isinstance(cell, list) else cell or "" for cell in cells.to_pylist())


def _looked_up(numbers: Rows, strings: Mapping[int, str], what: str) -> Rows:
    def look_up(block: Array) -> Array:
        distinct, places = np.unique(block, return_inverse=True)
        if unknown := [number for number in distinct.tolist() if number not in strings]:
            raise BadFile(f"has {unknown[0]} for a {what}, which its table in 'meta' lacks")
        return as_strings(strings[number] or "" for number in distinct.tolist())[places]

    return numbers.map(look_up, _TEXT)


def _splits(info: Info, episodes: Sequence[Episode]) -> dict[str, list[int]]:
    """LeRobot gives each split as a range of episode indices, such as "0:50"."""
    ranges = {
        name: re.fullmatch(r"([0-9]+):([0-9]+)", str(text)) for name, text in (info.splits or {}).items()
    }
    return {
        name: [number for number, each in enumerate(episodes) if int(match[1]) <= each.index < int(match[2])]
        for name, match in ranges.items()
        if match
    }


def _attributes(info: Info, columns: Mapping[str, str]) -> dict[str, Any]:
    names = {key: name for name, key in reversed(list(columns.items()))}
    names |= {
        key: REWARD_PARTS for key in names if names[key] == "rewards" and info.features[key].shape != (1,)
    }
    features = {
        key: {"dtype": feature.dtype, "shape": feature.shape, "names": feature.names, "column": names[key]}
        for key, feature in info.features.items()
    }
    is_vector = {key: len(feature.shape) == 1 for key, feature in info.features.items()}
    return {
        "fps": int(info.fps) if info.fps.is_integer() else info.fps,
        "robot_type": info.robot_type,
        "codebase_version": info.codebase_version,
        "features": features,
        "names": {
            names[key]: each.names for key, each in info.features.items() if each.names and is_vector[key]
        },
    }
