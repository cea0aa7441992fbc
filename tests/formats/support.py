"""Plain views of recordings and sources, and the comparison with the sample files in ../shared/data.

An episode here is a dict of EPISODE's fields and `columns`, each with T + 1 rows.
"""

import json
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

from replayserve._gather.encoded import EncodedRows
from replayserve_app.formats import ReaderOptions, open_recording
from replayserve_app.model import END, EPISODE, Column, Header, Recording, is_observation

SHARED_DATA = Path(__file__).resolve().parents[3] / "shared" / "data"


def _readable(columns: dict, header: Header) -> dict:
    """Decode frames and fill in blank text, and check that all rows are what the header says."""
    readable = {}
    for name, rows in columns.items():
        column = header.columns[name]
        if column.is_text:
            readable[name] = np.array([row or "" for row in rows], object)
            assert all(type(row) is str for row in readable[name])
        else:
            readable[name] = EncodedRows.of(column, rows).decoded(name) if column.codec else rows
            assert Column.of(readable[name]) == Column(column.dtype, column.shape)
    return readable


def collect(recording: Recording) -> list[dict]:
    """Exhaust `recording`, checking on the way that every piece is canonical."""
    header = recording.header
    json.dumps(header.attributes, allow_nan=False)
    assert header.columns["rewards"] in (Column(np.dtype("<f4"), ()), Column(np.dtype("<f8"), ()))
    assert header.columns["terminals"] == Column(np.dtype(bool), ())
    assert header.columns["actions"].shape
    assert (header.columns["actions"].dtype.kind in "iu") == header.discrete_action
    episodes, parts = [], {name: [] for name in header.columns}
    for piece in recording.pieces:
        piece.columns, piece.finals = _readable(piece.columns, header), _readable(piece.finals, header)
        assert piece.columns.keys() == header.columns.keys()
        assert all(rows.flags.c_contiguous for rows in piece.columns.values())
        (count,) = {len(rows) for rows in piece.columns.values()}
        assert count and piece.ends.dtype == END
        assert all(len(rows) == len(piece.ends) for rows in piece.finals.values())
        start = 0
        for i, end in enumerate(piece.ends):
            assert start < end["stop"] <= count
            columns = {}
            for name, column in header.columns.items():
                zeros = (
                    np.array([""], object) if column.is_text else np.zeros((1, *column.shape), column.dtype)
                )
                final = piece.finals[name][i : i + 1] if name in piece.finals else zeros
                columns[name] = np.concatenate(
                    [*parts[name], piece.columns[name][start : end["stop"]], final]
                )
                parts[name] = []
            flags = {name: end[name].item() for name in END.names if name != "stop"}
            length = len(columns["rewards"]) - 1
            terminated = bool(columns["terminals"][length - 1])
            episodes.append({"columns": columns, "length": length, "terminated": terminated, **flags})
            start = end["stop"]
        for name in header.columns if start < count else ():
            parts[name].append(piece.columns[name][start:])
    assert episodes and not parts["rewards"], "the last piece must end an episode"
    return episodes


def places_of(warning: dict) -> list | None:
    """A warning's places as (episode, step), or None if it has none."""
    places = warning.get("places")
    return places and [place and (place["episode"], place["step"]) for place in places]


@dataclass
class MemorySource:
    """A Source over plain episodes."""

    header: Header
    plain: list[dict]
    warnings: dict[str, dict] = field(default_factory=dict)

    def __post_init__(self):
        self.episodes = np.array([tuple(e[name] for name in EPISODE.names) for e in self.plain], EPISODE)
        self._starts = np.cumsum(self.episodes["length"] + 1) - self.episodes["length"] - 1
        self._rows = {
            name: np.concatenate([e["columns"][name] for e in self.plain]) for name in self.header.columns
        }

    @classmethod
    def of(cls, recording: Recording) -> "MemorySource":
        source = cls(recording.header, collect(recording), recording.warnings.entries)
        for warning in source.warnings.values():
            places = places_of(warning) or []
            assert len(places) == len(warning["rows"])
            assert all(e >= 0 and 0 <= t < source.plain[e]["length"] for e, t in filter(None, places))
        return source

    def read(self, column, episodes, steps):
        assert ((steps >= 0) & (steps <= self.episodes["length"][episodes])).all()
        return self._rows[column][self._starts[episodes] + steps]

    def each(self, name: str) -> list:
        """A field of every episode, as a list."""
        return [episode[name] for episode in self.plain]

    def values(self, column: str, final: bool = False) -> list[list]:
        """Each episode's rows of a column, flattened, and with the final row if asked."""
        return [e["columns"][column][: e["length"] + final].ravel().tolist() for e in self.plain]


def load(path: Path, *, untrusted: bool = False, max_bytes: int | None = None, **options) -> MemorySource:
    with tempfile.TemporaryDirectory() as scratch:
        limits = {"scratch": Path(scratch), "untrusted": untrusted, "max_bytes": max_bytes}
        with open_recording(path, ReaderOptions(**options), **limits) as recording:
            return MemorySource.of(recording)


def write_hdf5(path: Path, arrays: dict, attrs: dict | None = None) -> Path:
    with h5py.File(path, "w") as file:
        file.update(arrays)
        file.attrs.update(attrs or {})
    return path


def file_f(**changes) -> dict:
    """Three episodes in D4RL's layout: terminated, truncated and unfinished. None removes a key."""
    arrays = {
        "observations": np.float32([10, 11, 12, 20, 21, 22, 30, 31])[:, None],
        "actions": np.linspace(-0.9, 0.9, 8, dtype=np.float32)[:, None],
        "rewards": np.float32([1, 2, 3, 4, 5, 6, 7, 8]),
        "terminals": np.bool_([0, 0, 1, 0, 0, 0, 0, 0]),
        "timeouts": np.bool_([0, 0, 0, 0, 0, 1, 0, 0]),
    }
    return {name: rows for name, rows in (arrays | changes).items() if rows is not None}


def manifest_entries() -> list:
    """Parameters for a test over every sample file that has an `expect`; one skip if they are absent."""
    if not (SHARED_DATA / "MANIFEST.json").exists():
        return [pytest.param(None, marks=pytest.mark.skip(reason="the sample files are absent"))]
    entries = json.loads((SHARED_DATA / "MANIFEST.json").read_text())
    return [pytest.param(entry, id=entry["path"]) for entry in entries if "expect" in entry]


def assert_matches_manifest(entry: dict, episodes: list[dict]) -> None:
    """Totals against `expect`, then every step against the rollout that the file was written from."""
    found = {
        "total_episodes": len(episodes),
        "total_steps": sum(episode["length"] for episode in episodes),
        "reward_sum": sum(e["columns"]["rewards"][: e["length"]].sum(dtype=np.float64) for e in episodes),
    }
    expected = {key: value for key, value in entry["expect"].items() if key != "options"}
    assert {key: found[key] for key in expected} == pytest.approx(expected, rel=1e-5)
    if "rollout" in entry["origin"]:
        for episode, true in zip(episodes, _held_part(entry), strict=True):
            _assert_same_episode(entry, episode, true)


def _held_part(entry: dict) -> list[dict]:
    """The rollout's episodes, cut down to what a ring buffer still holds and put in its order."""
    with np.load(SHARED_DATA / entry["origin"]["rollout"]) as arrays:
        rollout = [
            {name.partition("/")[2]: arrays[name] for name in arrays if name.startswith(f"{i}/")}
            for i in range(arrays["num_episodes"])
        ]
    if "wrapped" in entry["path"]:
        return _in_ring(rollout, 150, 0)
    if "vector3" in entry["path"]:
        return [episode for k in range(3) for episode in _in_ring(rollout[k::3], 80, 5 if k == 0 else 0)]
    return rollout


def _in_ring(rollout: list[dict], capacity: int, withheld: int) -> list[dict]:
    stop = sum(len(episode["rew"]) for episode in rollout) - withheld
    kept, offset = [], 0
    for episode in rollout:
        length = len(episode["rew"])
        a, b = max(0, stop - capacity - offset), min(length, stop - offset)
        if a < b:
            steps = {"obs": episode["obs"][a : b + 1], "act": episode["act"][a:b], "rew": episode["rew"][a:b]}
            kept.append(steps | {flag: episode[flag] & (b == length) for flag in ("terminated", "truncated")})
        offset += length
    return kept


def _assert_same_episode(entry: dict, episode: dict, true: dict) -> None:
    path, length, columns = entry["path"], episode["length"], episode["columns"]
    assert length == len(true["rew"])
    np.testing.assert_allclose(columns["actions"][:length], true["act"].reshape(length, -1), rtol=1e-6)
    np.testing.assert_allclose(columns["rewards"][:length], true["rew"], rtol=1e-6)

    has_no_time_limits = entry["format"] == "minerva_csv" or "d3rlpy0.23" in path
    assert episode["terminated"] == (has_no_time_limits or true["terminated"])
    if not episode["terminated"] or entry["format"] == "minari":
        assert episode["truncated"] == true["truncated"]

    names = sorted(filter(is_observation, columns))
    for name, key in zip(names, sorted(key for key in true if key.startswith("obs")), strict=True):
        rows = length + episode["has_final"]
        found, expected = columns[name][:rows], true[key][:rows]
        if expected.dtype != np.uint8:
            np.testing.assert_allclose(found, expected, rtol=1e-6)
            continue
        if entry["format"] == "minerva_csv":
            expected = np.stack(
                [Image.fromarray(frame).resize((84, 84), Image.BICUBIC) for frame in expected]
            )
        if entry["format"] != "minari":
            expected = expected.transpose(0, 3, 1, 2)
        jpeg_error = entry["peer_reading"].get("max_abs_obs_error_vs_rollout", 0)
        assert np.abs(found.astype(int) - expected).max() <= jpeg_error
