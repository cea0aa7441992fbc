"""What the folder `meta` of a LeRobot dataset says: its features, its episodes, their files and its tasks."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, ValidationError

from replayserve.errors import BadFile

from ...refusals import invalid
from .._containers.input import Input
from .._containers.parquet import ParquetFile

INFO = "meta/info.json"

_VERSIONS = ("v2.0", "v2.1", "v3.0")
# `str.format` could also follow attributes, or pad a number to gigabytes.
_PLACEHOLDER = re.compile(r"\{(\w+)(?::(0?[0-9]?d))?\}")


class Feature(BaseModel):
    dtype: str
    shape: tuple[NonNegativeInt | None, ...] = (1,)  # None where it varies
    names: Any = None
    info: dict[str, Any] | None = None

    @property
    def is_camera(self) -> bool:
        return self.dtype in ("image", "video")


class Info(BaseModel):
    codebase_version: str
    fps: float = Field(gt=0, allow_inf_nan=False)
    features: dict[str, Feature]
    data_path: str
    video_path: str | None = None
    chunks_size: PositiveInt = 1000
    total_episodes: int = 0
    robot_type: Any = None
    splits: dict[str, Any] | None = None

    @property
    def video_keys(self) -> list[str]:
        return [key for key, feature in self.features.items() if feature.dtype == "video"]


@dataclass(slots=True)
class Episode:
    index: int
    length: int
    data_file: str
    videos: dict[str, tuple[str, float]]  # by key: the file, and the second at which the episode starts


def read_info(folder: Input) -> Info:
    content = _parse_json(folder.member(INFO).read_bytes(), INFO)
    version = content.get("codebase_version") if isinstance(content, dict) else None
    if version not in _VERSIONS:
        raise BadFile(
            f"has the codebase_version {version!r:.40} in {INFO}; only {', '.join(_VERSIONS)} are read"
        )
    if (storage := content.get("storage_format")) not in (None, "lerobot"):
        raise BadFile(f"has the storage_format {storage!r:.40} in {INFO}; only Parquet with MP4 is read")
    try:
        return Info.model_validate(content)
    except ValidationError as error:
        raise BadFile(f"has a malformed {INFO}: {invalid(error.errors())}") from None


def read_episodes(folder: Input, info: Info) -> list[Episode]:
    """The episodes in order of their index."""
    read = _episodes_v3 if info.codebase_version == "v3.0" else _episodes_v2
    episodes = {episode.index: episode for episode in read(folder, info)}
    if len(episodes) < info.total_episodes:
        raise BadFile(
            f"is incomplete: {INFO} counts {info.total_episodes} episodes, and {len(episodes)} are listed"
        )
    return [episodes[index] for index in sorted(episodes)]


def read_strings(folder: Input, info: Info, kind: str) -> dict[int, str]:
    """The table that the column `<kind>_index` points into, where `kind` is "task" or "subtask"."""
    if info.codebase_version != "v3.0":
        return dict(_json_lines(folder, f"meta/{kind}s.jsonl", f"{kind}_index", kind))
    name = f"meta/{kind}s.parquet"
    table = ParquetFile(folder.member(name), name)
    # The strings are pandas' index, which older releases leave unnamed.
    strings = kind if kind in table.types else "__index_level_0__"
    columns = table.load([f"{kind}_index", strings])
    return dict(zip(columns[f"{kind}_index"], columns[strings], strict=True))


def _episodes_v2(folder: Input, info: Info) -> Iterator[Episode]:
    for index, length in _json_lines(folder, "meta/episodes.jsonl", "episode_index", "length"):
        place = {"episode_index": index, "episode_chunk": index // info.chunks_size}
        videos = {key: (_filled(info.video_path, video_key=key, **place), 0.0) for key in info.video_keys}
        yield Episode(index, length, _filled(info.data_path, **place), videos)


def _episodes_v3(folder: Input, info: Info) -> Iterator[Episode]:
    paths = sorted((folder.path / "meta/episodes").glob("*/[!.]*.parquet"))
    if not paths:
        raise BadFile("is missing the Parquet files under 'meta/episodes'")
    places = ("chunk_index", "file_index")
    names = ["episode_index", "length", *(f"data/{place}" for place in places)]
    names += [f"videos/{key}/{name}" for key in info.video_keys for name in (*places, "from_timestamp")]
    for name in (path.relative_to(folder.path).as_posix() for path in paths):
        columns = ParquetFile(folder.member(name), name).load(names)
        for row in (
            dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)
        ):
            if empty := [column for column, value in row.items() if value is None]:
                raise BadFile(f"has an episode with no {empty[0]!r} in {name!r}")
            videos = {}
            for key in info.video_keys:
                where = {place: row[f"videos/{key}/{place}"] for place in places}
                videos[key] = (
                    _filled(info.video_path, video_key=key, **where),
                    row[f"videos/{key}/from_timestamp"],
                )
            data_file = _filled(info.data_path, **{place: row[f"data/{place}"] for place in places})
            yield Episode(row["episode_index"], row["length"], data_file, videos)


def _filled(template: str | None, **values: Any) -> str:
    if template is None:
        raise BadFile(f"has video features, but no video_path in {INFO}")
    try:
        path = _PLACEHOLDER.sub(lambda match: format(values[match[1]], match[2] or ""), template)
        if "{" not in _PLACEHOLDER.sub("", template):
            return path
    except (KeyError, ValueError):
        pass
    raise BadFile(f"has the path template {template!r:.200} in {INFO}; it may only hold {', '.join(values)}")


def _json_lines(folder: Input, name: str, *keys: str) -> Iterator[tuple[Any, ...]]:
    with folder.member(name).open("rb") as file:
        for number, line in enumerate(file, 1):
            if line.strip():
                entry = _parse_json(line, f"{name}, line {number}")
                if not isinstance(entry, dict) or not entry.keys() >= set(keys):
                    raise BadFile(f"lacks {' or '.join(map(repr, keys))} in {name}, line {number}")
                yield tuple(entry[key] for key in keys)


def _parse_json(content: bytes, where: str) -> Any:
    try:
        return json.loads(content)
    except ValueError as error:
        raise BadFile(f"has something other than JSON in {where} ({error})") from error
