"""Writes a Minari dataset with HDF5 storage. Images stay raw, because Minari's JPEG encoding is lossy."""

import json
import re
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ...model import Column, StoredEpisodes
from ...stopping import check_wanted
from .._containers.names import is_under, listed
from .._writing import Exporter, losses
from .._writing.episodes import by_episode, extra_names, observation_names, rows_with_final, values_of, walk
from .._writing.hdf5 import for_hdf5, hdf5_dtype

# This is the oldest release that honours `jpeg_encoding`. Minari opens only the versions that it knows.
_MINARI_VERSION = "0.5.4"
_TEXT_METADATA = ("env_spec", "algorithm_name", "description", "code_permalink")


def _losses(source: StoredEpisodes) -> list[str]:
    moved = [name for name in extra_names(source) if not name.startswith("infos/")]
    return [
        *[f"the names of the columns {listed(moved)} (they move into infos)"] * bool(moved),
        *losses.unknown_final_observations(source),
        *losses.placeholders(source),
        *losses.inner_terminals(source),
    ]


def _keys(source: StoredEpisodes) -> dict[str, str]:
    """Map the observations and extras, which have T + 1 rows, to their keys in an episode's group."""
    keys = {}
    for name in observation_names(source) + extra_names(source):
        parts = name.split("/")
        is_member = [("/".join(parts[:i]) in source.header.tuples) for i in range(len(parts))]
        marked = (f"_index_{part}" if member else part for part, member in zip(parts, is_member, strict=True))
        keys[name] = "/".join(marked)
    taken = {key.split("/")[1] for key in keys.values() if key.startswith("infos/")}
    for name in extra_names(source):
        if not name.startswith("infos/"):
            while keys[name].partition("/")[0] in taken:
                keys[name] = f"_{keys[name]}"
            keys[name] = f"infos/{keys[name]}"
    return keys


def _write(source: StoredEpisodes, path: Path) -> list[Path]:
    header, records, rows = source.header, source.episodes, rows_with_final(source)
    numbers = np.cumsum(rows > 0) - 1
    action_space = _action_space(source)
    keys = _keys(source) | {"actions": "actions", "rewards": "rewards"}
    (path / "data").mkdir(parents=True, exist_ok=True)
    with h5py.File(path / "data" / "main_data.hdf5", "w", track_order=True) as file:
        for i in np.flatnonzero(rows).tolist():
            check_wanted()
            group, steps = file.create_group(f"episode_{numbers[i]}"), int(rows[i]) - 1
            group.attrs.update(id=numbers[i], total_steps=steps)
            group.create_group("infos")
            is_last = np.arange(steps) == steps - 1
            group["terminations"] = is_last & records["terminated"][i]
            group["truncations"] = is_last & records["truncated"][i]
        for _, all_episodes, all_steps in walk(source, rows):
            for name, key in keys.items():
                lengths = rows - (name in ("actions", "rewards"))
                wanted = all_steps < lengths[all_episodes]
                if not wanted.any():
                    continue
                block = source.read(name, all_episodes[wanted], all_steps[wanted])
                block = block[:, 0] if name == "actions" and action_space["type"] == "Discrete" else block
                for i, in_piece, in_episode in by_episode(all_episodes[wanted], all_steps[wanted]):
                    shape = (int(lengths[i]), *block.shape[1:])
                    dtype = hdf5_dtype(header.columns[name])
                    dataset = file.require_dataset(f"episode_{numbers[i]}/{key}", shape, dtype)
                    dataset[in_episode] = for_hdf5(block[in_piece])

    name = re.sub(r"[^-\w]", "-", path.name) or "dataset"
    carried = {key: header.attributes.get(key) for key in _TEXT_METADATA if header.format == "minari"}
    metadata = {
        # Text in angle brackets stands for a value that was too long to keep.
        **{key: text for key, text in carried.items() if isinstance(text, str) and not text.startswith("<")},
        "dataset_id": name if re.search(r".-v\d+$", name) else f"{name}-v0",
        "total_episodes": int(np.count_nonzero(rows)),
        "total_steps": int(np.maximum(rows - 1, 0).sum()),
        "dataset_size": round((path / "data" / "main_data.hdf5").stat().st_size / 1e6, 1),
        "data_format": "hdf5",
        "jpeg_encoding": False,
        "minari_version": _MINARI_VERSION,
        "observation_space": json.dumps(_space(source, "observations")),
        "action_space": json.dumps(action_space),
    }
    (path / "data" / "metadata.json").write_text(json.dumps(metadata), encoding="utf-8")
    return [path]


def _space(source: StoredEpisodes, name: str) -> dict[str, Any]:
    columns = source.header.columns
    if name in columns:
        return _box(columns[name])
    below = (key.removeprefix(f"{name}/") for key in columns if is_under(key, name))
    members = dict.fromkeys(key.partition("/")[0] for key in below)
    if name in source.header.tuples:
        return {"type": "Tuple", "subspaces": [_space(source, f"{name}/{i}") for i in range(len(members))]}
    return {"type": "Dict", "subspaces": {member: _space(source, f"{name}/{member}") for member in members}}


def _box(column: Column) -> dict[str, Any]:
    """A Box as wide as the dtype allows, because a dataset does not know the bounds of its environment."""
    if column.dtype.kind in "iu":
        bounds: tuple[float, float] = np.iinfo(column.dtype).min, np.iinfo(column.dtype).max
    else:
        bounds = (-np.inf, np.inf) if column.dtype.kind == "f" else (0, 1)
    low, high = (np.full(column.shape, bound, column.dtype).tolist() for bound in bounds)
    return {"type": "Box", "dtype": column.dtype.name, "shape": list(column.shape), "low": low, "high": high}


def _action_space(source: StoredEpisodes) -> dict[str, Any]:
    header, column = source.header, source.header.columns["actions"]
    ranges = [(block.min(axis=0), block.max(axis=0)) for block in values_of(source, "actions")]
    least, most = np.min([low for low, _ in ranges], axis=0), np.max([high for _, high in ranges], axis=0)
    if header.discrete_action:
        start = np.minimum(least, 0).astype(object)
        counts = most.astype(object) - start + 1
        if counts.max() < 2**63 and column.shape == (1,):
            count = max(counts[0], (header.action_size or 0) - start[0])
            return {"type": "Discrete", "dtype": "int64", "start": start[0], "n": count}
        if counts.max() <= np.iinfo(column.dtype).max:
            bounds = {"nvec": counts.tolist(), "start": start.tolist()}
            return {"type": "MultiDiscrete", "dtype": column.dtype.name, **bounds}
    return _box(column) | _recorded_bounds(header.attributes.get("action_space"), least, most)


def _recorded_bounds(space: Any, least: Any, most: Any) -> dict[str, Any]:
    """The action bounds that a dataset brought from Minari, if all of its actions are still within them.

    They are worth keeping because trainers scale actions by them.
    """
    try:
        low, high = np.array(space["low"], float), np.array(space["high"], float)
    except (TypeError, KeyError, ValueError):
        return {}
    holds = low.shape == high.shape == least.shape and (low <= least).all() and (most <= high).all()
    return {"low": low.tolist(), "high": high.tolist()} if holds and least.dtype.kind == "f" else {}


EXPORTER = Exporter("", _losses, _write)
