import json
import zlib

import numpy as np
import pytest

from formats.support import load
from replayserve.errors import InvalidRequest, TooLarge
from replayserve_app import model
from replayserve_app.formats import find_datasets
from replayserve_app.formats.rlds import records
from robots.made_by_hand import (
    LFS_POINTER,
    RLDS_STEPS,
    group,
    image_file,
    refusal,
    rlds_episode,
    tensor,
    write_rlds,
)

SHARD = "toy-train.tfrecord-00000-of-00001"


def test_last_rows_of_filler_are_final_observations(tmp_path, monkeypatch):
    monkeypatch.setattr(model, "PIECE_BYTES", 200)
    monkeypatch.setattr(records, "_BLOCK_BYTES", 250)
    monkeypatch.setattr(records, "_KEPT_BYTES", 1)
    train = [
        [rlds_episode(10, 3, terminal=True), rlds_episode(0, 0), rlds_episode(20, 1)],
        [],
        [rlds_episode(30, 4)],
    ]
    source = load(write_rlds(tmp_path / "toy", {"train": train, "val": [[rlds_episode(40, 2)]]}))
    assert source.values("observations", final=True) == [[10, 11, 12], [30, 31, 32, 33], [40, 41]]
    assert source.each("terminated") == [True, False, False] and source.each("truncated") == [
        False,
        True,
        True,
    ]
    assert source.header.splits == {"train": [0, 1], "val": [2]}
    assert source.warnings.keys() == {"empty_episodes", "one_row_episodes"}


@pytest.mark.parametrize(
    ("last_row", "rewards", "warnings"),
    [(None, [0.5, 1], {"last_row_kept"}), ("step", [0.5, 1], set()), ("final", [0.5], {"last_row_dropped"})],
)
def test_a_last_row_that_acts_is_a_step_unless_the_option_says_otherwise(
    tmp_path, last_row, rewards, warnings
):
    folder = write_rlds(tmp_path / "toy", {"train": [[rlds_episode(0, 2, last=1.0, terminal=True)]]})
    source = load(folder, last_row=last_row)
    assert source.values("rewards") == [rewards] and source.each("terminated") == [True]
    assert source.warnings.keys() == warnings


def test_every_kind_of_feature(tmp_path):
    times, depth = (
        np.float64([1e9 + 0.125, 1e9 + 0.25]),
        np.arange(128, dtype=np.uint16).reshape(2, 8, 8) * 500,
    )
    metres = depth.astype(np.float32)[..., None] / 7
    observation = {
        "time": (tensor("float64", encoding="bytes"), [each.tobytes() for each in times]),
        "grid": (tensor("uint16", 8, 8, encoding="zlib"), [zlib.compress(each.tobytes()) for each in depth]),
        "depth": (tensor("uint16", -1, -1, 1, kind="image"), [image_file(each) for each in depth]),
        "metres": (tensor("float32", 8, 8, 1, kind="image"), [image_file(m.view(np.uint8)) for m in metres]),
        "huge": (tensor("uint64"), [-1, 3]),
        "natural_language_instruction": (tensor("string"), [b"lift", "l\u00e2che".encode()]),
        "note": ({"text": {}}, [b"a", b"a"]),
        "blob": (tensor("string"), [b"\xff", b"\xfe"]),
        "cloud": (tensor("float32", -1, 3, encoding="bytes"), [b"", b""]),
    }
    steps = RLDS_STEPS | {
        "observation": group(**{name: feature for name, (feature, _) in observation.items()}),
        "action": group(world=tensor("float32", 2), grip=tensor("int8")),
        "pair": {"sequence": {"feature": tensor("int32"), "length": "2"}},
    }
    episode = rlds_episode(0, 2) | {
        f"steps/observation/{name}": rows for name, (_, rows) in observation.items()
    }
    episode |= {"steps/action/world": [0.5, 1.5, 2.5, 3.5], "steps/action/grip": [-1, 1]}
    episode |= {"steps/pair/ragged_flat_values": [1, 2, 3, 4], "about/path": [b"x.npy"], "about/id": [-7]}
    about = group(path={"text": {}}, id=tensor("int32"), film={"video": {}, "pythonClassName": "tfds.Video"})
    folder = write_rlds(tmp_path / "toy", {"train": [[episode]]}, steps, about=about)

    source = load(folder)
    for name, expected in {"time": times, "grid": depth, "depth": depth[..., None], "metres": metres}.items():
        np.testing.assert_array_equal(
            source.plain[0]["columns"][f"observations/{name}"][:2], expected, strict=True
        )
    assert source.values("observations/huge") == [[2**64 - 1, 3]] and source.values("pair") == [[1, 2, 3, 4]]
    assert source.values("actions") == [[-1, 0.5, 1.5, 1, 2.5, 3.5]]
    assert source.header.action_parts == {"grip": [0, 1], "world": [1, 3]}
    assert source.values("task") == [["lift", "l\u00e2che"]] and source.values("note") == [["a", "a"]]
    assert source.values("about/path") == [["x.npy"] * 2] and source.values("about/id") == [[-7, -7]]
    skipped = source.warnings["columns_skipped"]
    assert skipped["count"] == 3 and all(name in skipped["message"] for name in ("blob", "cloud", "film"))


def test_the_folder_of_a_name_a_config_or_a_version_is_the_dataset(tmp_path):
    for version, first in (("1.9.0", 0), ("1.10.0", 5)):
        write_rlds(
            tmp_path / "toy/easy" / version,
            {"train": [[rlds_episode(first, 2)]]},
            info={"configName": "easy"},
        )
    for folder in ("toy", "toy/easy", "toy/easy/1.10.0"):
        assert load(tmp_path / folder).values("observations") == [[5]]
    assert find_datasets(tmp_path) == [tmp_path / "toy"]
    write_rlds(tmp_path / "toy/hard/1.0.0", {"train": [[rlds_episode(0, 2)]]}, info={"configName": "hard"})
    assert "2 datasets where one is needed: 'easy', 'hard'" in refusal(tmp_path / "toy")


def flipped(position):
    return lambda data: data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        (SHARD, flipped(30), "bad checksum in the record at byte 0"),
        (SHARD, flipped(2), "bad checksum in the length"),
        (SHARD, lambda data: data[:-1], "cut off"),
        (SHARD, lambda data: data * 2, "has 2 episodes"),
        (SHARD, lambda data: LFS_POINTER, "Git LFS pointer"),
        (SHARD, None, "is missing"),
        ("features.json", None, "is missing"),
        ("features.json", lambda data: LFS_POINTER, "Git LFS pointer"),
        ("features.json", lambda data: data[:9], "not a JSON object"),
        ("features.json", lambda data: b"{}", "unknown version"),
        ("features.json", lambda data: data.replace(b"steps", b"label"), "not RLDS"),
        ("features.json", lambda data: data.replace(b"none", b"lzma"), "unknown encoding 'lzma'"),
        ("dataset_info.json", lambda data: data[:-1] + b', "fileFormat": "riegeli"}', "'riegeli'"),
    ],
)
def test_a_damaged_file_is_named_with_the_cause(tmp_path, name, change, cause):
    path = write_rlds(tmp_path / "toy", {"train": [[rlds_episode(0, 3)]]}) / name
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    message = refusal(path.parent)
    assert name in message and cause in message


def test_records_must_fit_their_features(tmp_path):
    short = write_rlds(tmp_path / "a", {"train": [[rlds_episode(0, 3) | {"steps/reward": [0.0]}]]})
    assert "'steps/reward' has 1" in refusal(short) and SHARD in refusal(short)
    steps = RLDS_STEPS | {"observation": tensor("uint8", 4, encoding="zlib")}
    bomb = rlds_episode(0, 2) | {"steps/observation": [zlib.compress(bytes(10**6))] * 2}
    assert "not the 4 bytes" in refusal(write_rlds(tmp_path / "b", {"train": [[bomb]]}, steps))
    steps = RLDS_STEPS | {"observation": tensor("uint8", 4000, 4000, encoding="zlib")}
    assert "limit" in refusal(
        write_rlds(tmp_path / "c", {"train": [[bomb]]}, steps), TooLarge, max_bytes=10**6
    )


def test_a_template_may_not_leave_the_folder(tmp_path):
    folder = write_rlds(tmp_path / "toy", {"train": [[rlds_episode(0, 2)]]})
    (folder / SHARD).rename(tmp_path / "train")
    split = {"name": "train", "shardLengths": ["1"], "filepathTemplate": "../{SPLIT}"}
    (folder / "dataset_info.json").write_text(json.dumps({"name": "toy", "splits": [split]}))
    assert "'../train', which leaves the dataset's folder" in refusal(folder)


def test_other_formats_do_not_take_last_row(tmp_path):
    np.savez(tmp_path / "f.npz", observations=[1.0], actions=[1.0], terminals=[1])
    assert "last_row=step does not apply" in refusal(tmp_path / "f.npz", InvalidRequest, last_row="step")
