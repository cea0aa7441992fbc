"""Finds a dataset's version folder, and the shards that its `dataset_info.json` lists."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from replayserve.errors import BadFile

from .._containers.folders import entries
from .._containers.input import Input

INFO, FEATURES = "dataset_info.json", "features.json"
_VERSION = re.compile(r"[0-9]+\.[0-9]+\.[0-9]+")
_USUAL_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


@dataclass(frozen=True)
class Shard:
    path: Path
    name: str
    split: str
    episodes: int


def version_folder(folder: Input) -> Path | None:
    """The folder with the shards, given that, `<name>/<config>` or a `<name>` with at most one config."""
    if _has_shards(folder.path):
        return folder.path
    inner = entries(folder.path)
    if newest := _newest(inner):
        return newest
    # A folder that merely holds one dataset looks the same, but there the subfolder is not a config's.
    if len(inner) == 1 and inner[0].is_dir() and (newest := _newest(entries(inner[0]))):
        return newest if folder.at(newest).json(INFO).get("configName") == inner[0].name else None
    return None


def _has_shards(folder: Path) -> bool:
    present = [(folder / name).is_file() for name in (INFO, FEATURES)]
    return all(present) or (any(present) and any(folder.glob("*.tfrecord*")))


def _newest(paths: list[Path]) -> Path | None:
    """The last of `paths`, which are in natural order, if they are nothing but versions."""
    are_versions = all(_VERSION.fullmatch(path.name) and _has_shards(path) for path in paths)
    return paths[-1] if paths and are_versions else None


def listed_shards(folder: Input, info: dict[str, Any]) -> Iterator[Shard]:
    if (file_format := info.get("fileFormat") or "tfrecord") != "tfrecord":
        raise BadFile(f"has the fileFormat {file_format!r:.40} in {INFO!r}; only 'tfrecord' can be read")
    for split in info.get("splits", ()):
        lengths = split.get("shardLengths", ())
        digits = max(5, len(str(len(lengths))))
        for index, episodes in enumerate(lengths):
            name = split.get("filepathTemplate") or _USUAL_TEMPLATE
            for variable, value in {
                "SHARD_X_OF_Y": "{SHARD_INDEX}-of-{NUM_SHARDS}",
                "SHARD_INDEX": f"{index:0{digits}}",
                "NUM_SHARDS": f"{len(lengths):0{digits}}",
                "FILEFORMAT": file_format,
                "DATASET": info["name"],
                "SPLIT": split["name"],
            }.items():
                name = name.replace(f"{{{variable}}}", value)
            yield Shard(folder.member(name), name, split["name"], int(episodes))
