"""Writes episodes as people log them: under many names, in many layouts, and in every container."""

import csv
import json
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import strategies as st

from formats.support import write_hdf5

NAMES = {
    "obs": ["obs", "observation", "observations", "state", "states"],
    "action": ["act", "acts", "action", "actions"],
    "reward": ["rew", "reward", "rewards"],
    "terminated": ["terminated", "terminal", "terminals", "terminations", "is_terminal"],
    "truncated": ["truncated", "timeouts", "truncations", "timeout"],
    "done": ["done", "dones", "is_done"],
    "episode": ["episode", "episode_id", "ep", "traj_id", "episode_index"],
    "step": ["t", "step", "timestep"],
}
SUCCESSORS = ["next_{}", "{}_next", "new_{}"]
CASES = [str, str.upper, str.title]
FLAGS = [("terminated", "truncated"), ("done", "truncated"), ("done", "terminated"), ("done",), ()]
ARRAY_LAYOUTS = ["flat", "interleaved", "groups", "files", "episode_axis", "padded", "time_axis"]
TABLE_LAYOUTS = ["flat", "interleaved", "files", "final_rows", "episode_rows"]


@dataclass
class Episode:
    observations: np.ndarray  # It has the final one too.
    actions: np.ndarray
    rewards: np.ndarray
    terminated: bool

    def __len__(self):
        return len(self.rewards)


@dataclass
class Log:
    container: str
    layout: str
    names: dict
    flags: tuple
    finals: str | None  # "column" has next observations, and "row" one more observation.
    has_ids: bool
    has_steps: bool
    spelling: str  # This says how a table has vectors: as lists, or in columns named like this.
    episodes: list

    def columns(self, number, episode):
        """An episode's arrays under their roles."""
        is_last = np.arange(len(episode)) == len(episode) - 1
        flags = {
            "terminated": is_last & episode.terminated,
            "truncated": is_last & (not episode.terminated),
            "done": is_last,
        }
        columns = {
            "obs": episode.observations[: len(episode) + (self.finals == "row")],
            "action": episode.actions,
            "reward": episode.rewards,
            **{name: flags[name] for name in self.flags},
        }
        if self.finals == "column":
            columns["next"] = episode.observations[1:]
        if self.has_ids:
            columns["episode"] = np.full(len(episode), (7 * number + 3) % 11)
        if self.has_steps:
            columns["step"] = np.arange(len(episode))
        return columns


@st.composite
def logs(draw):
    container = draw(st.sampled_from(["hdf5", "npz", "csv", "parquet", "jsonl"]))
    layout = draw(st.sampled_from(ARRAY_LAYOUTS if container in ("hdf5", "npz") else TABLE_LAYOUTS))
    case = draw(st.sampled_from(CASES))
    names = {role: draw(st.sampled_from(each)) for role, each in NAMES.items()}
    names["next"] = draw(st.sampled_from(SUCCESSORS)).format(names["obs"])
    flags = draw(st.sampled_from(FLAGS[:-1] if layout in ("padded", "time_axis") else FLAGS))
    has_own_rows = layout in ("groups", "episode_axis", "episode_rows") or (
        layout in ("flat", "files") and container in ("hdf5", "npz")
    )
    finals = draw(st.sampled_from([None, "column", "row"] if has_own_rows else [None, "column"]))
    finals = "row" if layout == "final_rows" else finals
    is_unmarked = layout == "flat" and not flags and finals != "column"
    has_ids = (
        layout == "interleaved" or is_unmarked or (layout in ("flat", "final_rows") and draw(st.booleans()))
    )

    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    lengths = random.integers(1, 7, draw(st.integers(1, 5)))
    if layout in ("episode_axis", "time_axis", "padded", "episode_rows"):
        lengths[0] = max(2, lengths[0])  # An axis of one step is a column like any other.
    if layout in ("episode_axis", "time_axis"):
        lengths[:] = lengths[0]
    width, action_width, is_sparse = draw(st.integers(1, 12)), draw(st.integers(0, 3)), draw(st.booleans())
    episodes = [
        Episode(
            random.normal(size=(length + 1, width)).astype("f4"),
            random.normal(size=(length, action_width)) if action_width else random.integers(0, 3, length),
            np.eye(length)[-1] if is_sparse else random.normal(size=length).round(2),
            terminated=bool(random.integers(2)) if len(flags) == 2 else bool(flags),
        )
        for length in lengths
    ]
    return Log(
        container,
        layout,
        {role: case(name) for role, name in names.items()},
        flags,
        finals,
        has_ids,
        layout in ("flat", "interleaved", "files") and draw(st.booleans()),
        draw(st.sampled_from(["lists", "{}_{}", "{}{}", "{}.{}", "{}[{}]"])),
        episodes,
    )


def write(log, folder):
    """Write the log into `folder`, and return the path to read."""
    parts = [log.columns(number, episode) for number, episode in enumerate(log.episodes)]
    path = folder / f"log.{log.container}"
    if log.layout == "files":
        for number, part in enumerate(parts):
            _write_file(log, folder / f"run-{number + 8}.{log.container}", part)
        return folder
    if log.layout == "groups":
        groups = {
            f"episode_{i + 8}/{log.names[role]}": rows
            for i, part in enumerate(parts)
            for role, rows in part.items()
        }
        return _write_arrays(path, groups)
    if log.layout == "episode_rows":
        return _write_records(
            path, [{log.names[role]: rows.tolist() for role, rows in part.items()} for part in parts]
        )
    return _write_file(log, path, _LAYOUTS[log.layout](parts))


def _flat(parts):
    return {role: np.concatenate([part[role] for part in parts]) for role in parts[0]}


def _interleaved(parts):
    order = np.argsort(np.concatenate([np.arange(len(part["reward"])) for part in parts]), kind="stable")
    return {role: rows[order] for role, rows in _flat(parts).items()}


def _final_rows(parts):
    def last_cell(role, rows):
        return rows[-1:].tolist() if role == "episode" else [None] * (role != "obs")

    return {
        role: [cell for part in parts for cell in part[role].tolist() + last_cell(role, part[role])]
        for role in parts[0]
    }


def _padded(parts):
    longest = max(len(part["reward"]) for part in parts)

    def pad(rows, steps):
        return np.concatenate([rows, np.zeros((longest - steps, *rows.shape[1:]), rows.dtype)])

    return {role: np.stack([pad(part[role], len(part["reward"])) for part in parts]) for role in parts[0]}


def _time_axis(parts):
    return {role: rows.swapaxes(0, 1).copy() for role, rows in _padded(parts).items()}


_LAYOUTS = {
    "flat": _flat,
    "interleaved": _interleaved,
    "final_rows": _final_rows,
    "episode_axis": _padded,
    "padded": _padded,
    "time_axis": _time_axis,
}


def _write_file(log, path, columns):
    if log.container in ("hdf5", "npz"):
        return _write_arrays(path, {log.names[role]: rows for role, rows in columns.items()})
    cells = {}
    for role, rows in columns.items():
        rows = rows if isinstance(rows, list) else rows.tolist()
        if isinstance(rows[0], list) and log.spelling != "lists":
            for i in range(len(rows[0])):
                cells[log.spelling.format(log.names[role], i)] = [row and row[i] for row in rows]
        else:
            cells[log.names[role]] = rows
    return _write_records(
        path, [dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True)]
    )


def _write_arrays(path, arrays):
    if path.suffix == ".hdf5":
        return write_hdf5(path, arrays)
    np.savez_compressed(path, **arrays)
    return path


def _write_records(path, records):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(records), path)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
    else:
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, records[0])
            writer.writeheader()
            writer.writerows(records)
    return path
