"""Writes a Minari dataset with HDF5 storage. Images stay raw, because Minari's JPEG encoding is lossy."""

import json
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from replayserve._arrays.minari import id_at, versioned

from ...model import Array, Header, StoredEpisodes
from ...stopping import check_wanted
from .._containers.names import listed
from .._containers.notes import NOTES, Notes
from .._writing import Exporter, losses
from .._writing.episodes import by_episode, extra_names, rows_with_final, walk
from .._writing.hdf5 import for_hdf5, hdf5_dtype
from .members import Member, Members, text_observations
from .metadata import carried, has_stale_scores, source_id
from .spaces import ROOTS

# This is the oldest release that honours `jpeg_encoding`. Minari opens only the versions that it knows.
_MINARI_VERSION = "0.5.4"


def _extras(source: StoredEpisodes) -> list[str]:
    observed = text_observations(source.header).values()
    return [name for name in extra_names(source) if name not in observed]


def _losses(source: StoredEpisodes) -> list[str]:
    moved = [name for name in _extras(source) if not name.startswith("infos/")]
    return [
        *[f"the names of the columns {listed(moved)} (they move into infos)"] * bool(moved),
        *losses.unknown_final_observations(source),
        *losses.placeholders(source),
        *losses.inner_terminals(source),
    ]


def _minor_losses(source: StoredEpisodes) -> list[str]:
    header, members = source.header, Members(source)
    replaced, exceeded = members.replaced, members.exceeded
    return [
        *[f"the recorded spaces of {listed(replaced)}, which no longer hold or were too large"]
        * bool(replaced),
        *[f"the promise that {listed(exceeded)} stay within their spaces' bounds"] * bool(exceeded),
        *["the reference scores, since a view changed the rewards"] * has_stale_scores(header),
        *losses.named_attributes(carried(header)[1] + members.unusable),
        *losses.first_timesteps(source),
        *losses.nul_characters(source),
    ]


def _arrays(source: StoredEpisodes, members: Members) -> dict[str, Member]:
    """Map each key in an episode's group, apart from the flags, to what it holds."""
    columns, tuples = source.header.columns, {*members.tuples, *source.header.tuples}

    def key_of(name: str) -> str:
        parts = name.split("/")
        return "/".join(
            f"_index_{part}" if "/".join(parts[:i]) in tuples else part for i, part in enumerate(parts)
        )

    arrays = {key_of(name): member for name, member in members.by_name.items()}
    extras = {name: key_of(name) for name in _extras(source)}
    taken = {key.split("/")[1] for key in extras.values() if key.startswith("infos/")}
    for name, key in extras.items():
        if not name.startswith("infos/"):
            while key.partition("/")[0] in taken:
                key = f"_{key}"
            key = f"infos/{key}"
        arrays[key] = Member(name, columns[name], {})
    return arrays | {"rewards": Member("rewards", columns["rewards"], {})}


def _write_episodes(source: StoredEpisodes, arrays: dict[str, Member], rows: Array, path: Path) -> None:
    records, numbers = source.episodes, np.cumsum(rows > 0) - 1
    with h5py.File(path, "w", track_order=True) as file:
        for i in np.flatnonzero(rows).tolist():
            check_wanted()
            group, steps = file.create_group(f"episode_{numbers[i]}"), int(rows[i]) - 1
            group.attrs.update(id=numbers[i], total_steps=steps)
            group.create_group("infos")
            is_last = np.arange(steps) == steps - 1
            group["terminations"] = is_last & records["terminated"][i]
            group["truncations"] = is_last & records["truncated"][i]
        for _, all_episodes, all_steps in walk(source, rows):
            for key, member in arrays.items():
                lengths = rows - (member.column in ("actions", "rewards"))
                wanted = all_steps < lengths[all_episodes]
                if not wanted.any():
                    continue
                block = member.rows_of(source.read(member.column, all_episodes[wanted], all_steps[wanted]))
                dtype = hdf5_dtype(member.rows)
                block = for_hdf5(block) if member.rows.is_text else block.astype(dtype, copy=False)
                for i, in_piece, in_episode in by_episode(all_episodes[wanted], all_steps[wanted]):
                    shape = (int(lengths[i]), *block.shape[1:])
                    dataset = file.require_dataset(f"episode_{numbers[i]}/{key}", shape, dtype)
                    dataset[in_episode] = block[in_piece]


def _notes(header: Header, members: Members, is_written: Array) -> Notes:
    """What neither the spaces nor the other keys of the metadata say."""
    numbers = (np.cumsum(is_written) - 1).tolist()
    splits = {
        name: [numbers[i] for i in episodes if is_written[i]] for name, episodes in header.splits.items()
    }
    size = None if members.space("actions")["type"] == "Discrete" else header.action_size
    return Notes.of(replace(header, attributes={}, splits=splits, action_size=size))


def _write(source: StoredEpisodes, path: Path) -> list[Path]:
    header, rows, members = source.header, rows_with_final(source), Members(source)
    (path / "data").mkdir(parents=True, exist_ok=True)
    _write_episodes(source, _arrays(source, members), rows, path / "data" / "main_data.hdf5")
    metadata = {
        **carried(header)[0],
        "dataset_id": id_at(path, source_id(header)),
        "total_episodes": int(np.count_nonzero(rows)),
        "total_steps": int(np.maximum(rows - 1, 0).sum()),
        "dataset_size": round((path / "data" / "main_data.hdf5").stat().st_size / 1e6, 1),
        "data_format": "hdf5",
        "jpeg_encoding": False,
        "minari_version": _MINARI_VERSION,
        **{key: json.dumps(members.space(root)) for key, root in ROOTS.items()},
        NOTES: _notes(header, members, rows > 0).model_dump_json(exclude_defaults=True),
    }
    (path / "data" / "metadata.json").write_text(json.dumps(metadata), encoding="utf-8")
    return [path]


def _folder_name(name: str, header: Header) -> str:
    return versioned(name, source_id(header))


EXPORTER = Exporter("", _losses, _write, _minor_losses, _folder_name)
