"""Small robot datasets, written here because their own writers need TensorFlow or a simulator."""

import gzip
import io
import json
import struct
from pathlib import Path

import google_crc32c
import h5py
import numpy as np
import pytest
from PIL import Image

from formats.support import load, write_hdf5
from replayserve.errors import BadFile
from replayserve_app.formats._containers.tfrecord import example_class

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"


def refusal(path: Path, kind=BadFile, **options) -> str:
    with pytest.raises(kind) as caught:
        load(path, **options)
    return str(caught.value)


def image_file(frame: np.ndarray, format: str = "PNG") -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(frame).save(buffer, format, quality=95)
    return buffer.getvalue()


def tensor(dtype: str, *shape: int, encoding: str = "none", kind: str = "tensor") -> dict:
    dimensions = {"dimensions": list(map(str, shape))} if shape else {}
    return {kind: {"dtype": dtype, "shape": dimensions, "encoding": encoding}}


def group(**members: dict) -> dict:
    return {"featuresDict": {"features": members}}


def record(lists: dict) -> bytes:
    """One framed `tf.train.Example`, from flat lists by key."""
    example = example_class()()
    for key, given in lists.items():
        values = given if isinstance(given, list) else np.ravel(given).tolist()
        kind = {bytes: "bytes_list", float: "float_list"}.get(
            type(values[0]) if values else int, "int64_list"
        )
        getattr(example.features.feature[key], kind).value.extend(
            map(int, values) if kind == "int64_list" else values
        )
    payload = example.SerializeToString()
    return b"".join(part + _checksum(part) for part in (struct.pack("<Q", len(payload)), payload))


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


RLDS_STEPS = {
    "observation": tensor("float32"),
    "action": tensor("float32"),
    "reward": tensor("float32"),
    "is_terminal": tensor("bool"),
}


def rlds_episode(first: int, rows: int, *, last: float = 0.0, terminal: bool = False, **more) -> dict:
    """Observations count from `first`. The last row's action and reward are `last`."""
    acting = [*[0.5] * (rows - 1), last][:rows]
    return {
        "steps/observation": np.arange(first, first + rows, dtype=float),
        "steps/action": acting,
        "steps/reward": acting,
        "steps/is_terminal": [*[False] * (rows - 1), terminal][:rows],
    } | more


def write_rlds(
    folder: Path, splits: dict, steps: dict = RLDS_STEPS, info: dict | None = None, **others
) -> Path:
    """`splits` has each split's shards, which are lists of episodes."""
    folder.mkdir(parents=True)
    features = group(steps={"sequence": {"feature": group(**steps), "length": "-1"}}, **others)
    (folder / "features.json").write_text(json.dumps(features))
    listed = [
        {"name": name, "shardLengths": [str(len(s)) for s in shards]} for name, shards in splits.items()
    ]
    (folder / "dataset_info.json").write_text(json.dumps({"name": "toy", "splits": listed} | (info or {})))
    for name, shards in splits.items():
        for i, episodes in enumerate(shards):
            path = folder / f"toy-{name}.tfrecord-{i:05}-of-{len(shards):05}"
            path.write_bytes(b"".join(map(record, episodes)))
    return folder


def write_aloha(path: Path, first: int, steps: int, **more) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    qpos = np.arange(first, first + steps, dtype=np.float32)[:, None]
    return write_hdf5(path, {"observations/qpos": qpos, "action": -qpos} | more, {"sim": True})


def write_maniskill(path: Path, numbers=(0, 1), described: bool = True, **changes) -> Path:
    """Episodes of three steps. None among `changes` removes an array."""
    arrays = {}
    for number in numbers:
        rows = 10.0 * number + np.arange(4)
        episode = {"obs/agent/qpos": rows, "env_states/cube": -rows, "actions": rows[:3], "rewards": rows[:3]}
        episode |= {
            "terminated": np.bool_([0, 1, 1]) & (number == 0),
            "truncated": np.bool_([0, 0, number == 1]),
        }
        arrays |= {f"traj_{number}/{key}": v for key, v in (episode | changes).items() if v is not None}
    path.parent.mkdir(parents=True, exist_ok=True)
    if described:
        episodes = [{"episode_id": n, "episode_seed": 100 + n, "control_mode": "pd"} for n in numbers]
        description = {"env_info": {"env_id": "Toy-v1"}, "episodes": episodes}
        path.with_suffix(".json").write_text(json.dumps(description))
    return write_hdf5(path, arrays)


def write_libero(path: Path, instruction: str, lengths=(2, 3), width: int = 1, **more) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    arrays = {}
    for i, length in enumerate(lengths):
        arrays |= {
            f"data/demo_{i}/obs/joints": np.ones((length, width)),
            f"data/demo_{i}/actions": np.ones(length),
        }
    with h5py.File(write_hdf5(path, arrays | more), "a") as file:
        file["data"].attrs["problem_info"] = json.dumps({"language_instruction": instruction})
        file["data"].attrs["env_args"] = json.dumps({"env_kwargs": {"control_freq": 20}})
    return path


class DopamineRing:
    """Adds steps as Dopamine's buffer does. Rows that were never written hold garbage."""

    def __init__(self, folder: Path, capacity: int, stack_size: int = 4):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.capacity, self.stack_size = folder, capacity, stack_size
        self.count, self.is_new = 0, True
        dtypes = {"action": np.int32, "reward": np.float32, "terminal": np.uint8}
        self.arrays = {name: np.full(capacity, 99, dtype) for name, dtype in dtypes.items()}
        self.arrays["observation"] = np.full((capacity, 2, 2), 99, np.uint8)

    def add(self, values, end: str | None = None) -> "DopamineRing":
        """Each value is a step's pixels, action and reward. `end` is "terminal" or "timeout"."""
        for i, value in enumerate(values):
            for _ in range((self.stack_size - 1) * self.is_new):
                self._put(0, False)
            is_last = i == len(values) - 1
            self._put(value, is_last and end == "terminal")
            self.is_new = is_last and end is not None
        return self

    def _put(self, value: int, terminal: bool) -> None:
        for name, rows in self.arrays.items():
            rows[self.count % self.capacity] = terminal if name == "terminal" else value
        self.count += 1

    def save(self, number: int) -> "DopamineRing":
        invalid = (self.count - 1 + np.arange(self.stack_size + 1)) % self.capacity
        files = {f"$store$_{name}": rows for name, rows in self.arrays.items()}
        for stem, rows in (files | {"add_count": np.array(self.count), "invalid_range": invalid}).items():
            with gzip.open(self.folder / f"{stem}_ckpt.{number}.gz", "wb") as file:
                np.save(file, rows)
        return self


def write_zarr(folder: Path, ends=(2, 5), version: int = 2, settings: dict | None = None, **more) -> Path:
    """`settings` are those of the array `state`. None among `more` removes an array."""
    zarr = pytest.importorskip("zarr", reason="zarr is not installed")
    root = zarr.open_group(folder, mode="w", zarr_format=version)
    root.create_array("meta/episode_ends", data=np.array(ends))
    state = np.arange(ends[-1], dtype=np.float32)[:, None]
    for name, rows in ({"state": state, "action": -state} | more).items():
        if rows is not None:
            root.create_array(f"data/{name}", data=rows, **(settings or {}) if name == "state" else {})
    return folder
