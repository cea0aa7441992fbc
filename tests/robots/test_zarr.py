import json
import shutil
import sys

import numpy as np
import pytest

from formats.support import load
from replayserve.errors import InvalidRequest, TooLarge
from replayserve_app.formats import source_files
from robots.made_by_hand import LFS_POINTER, refusal, write_zarr

STATES = [[0, 1], [2, 3, 4]]


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("version", "settings"),
    [(2, {"chunks": (3, 1)}), (2, {"compressors": None}), (3, {"chunks": (1, 1), "shards": (4, 1)})],
)
def test_a_folder_and_its_zip_give_the_episodes(tmp_path, version, settings):
    pytest.importorskip("zarr", reason="zarr is not installed")
    more = {"timestamp": 1.7e9 + np.arange(5) / 10, "done": np.bool_([0, 1, 0, 0, 0])}
    more["language_instruction"] = np.array(["a", "a", "b", "b", "c"], "T" if version == 3 else "U1")
    folder = write_zarr(tmp_path / "toy.zarr", (2, 2, 5), version, settings, **more)
    for path in (folder, shutil.make_archive(tmp_path / "packed", "zip", folder)):
        source = load(tmp_path / path, untrusted=True)
        assert source.values("observations/state") == STATES
        assert source.values("timestamp")[0] == [1.7e9, 1.7e9 + 0.1]
        assert source.values("task") == [["a", "a"], ["b", "b", "c"]]
        assert source.each("terminated") == [True, False] and source.each("truncated") == [False, True]
        assert {"empty_episodes", "missing_rewards"} <= source.warnings.keys()


def test_hidden_metadata_counts_among_the_source_files(tmp_path):
    folder = write_zarr(tmp_path / "toy.zarr")
    (folder / ".DS_Store").write_text("x")
    assert folder / "data/state/.zarray" in source_files(folder)
    assert folder / ".DS_Store" not in source_files(folder)


def test_columns_choose_the_roles_of_a_store_without_actions(tmp_path):
    pose = np.arange(10.0).reshape(5, 2)
    folder = write_zarr(
        tmp_path / "umi.zarr", action=None, arm_pos=pose, arm_width=pose[:, :1], won=pose[:, 0] == 2
    )
    assert "missing_actions" in load(folder).warnings
    columns = {"actions": ["arm_width", "arm_p*"], "observations": ["state", "arm_pos"], "terminals": "won"}
    for given in (columns, json.dumps(columns)):
        source = load(folder, columns=given)
        assert source.header.action_parts == {"arm_width": [0, 1], "arm_pos": [1, 3]}
        assert source.values("actions")[0] == [0, 0, 1, 2, 2, 3] and source.each("terminated") == [
            True,
            False,
        ]
        assert list(source.header.columns)[:3] == ["observations/state", "observations/arm_pos", "actions"]
    message = refusal(folder, InvalidRequest, columns={"actions": "grip*"})
    assert "nothing that matches 'grip*'" in message and "'arm_width'" in message
    assert "no use for the role 'episode'" in refusal(folder, InvalidRequest, columns={"episode": "won"})


PICKLE_V3 = {"name": "numcodecs.pickle", "configuration": {}}


@pytest.mark.parametrize(
    ("version", "name", "changes", "cause"),
    [
        (2, "data/state/.zarray", {"compressor": {"id": "pickle"}}, "unpickles"),
        (2, "data/state/.zarray", {"filters": [{"id": "pickle"}], "dtype": "|O"}, "unpickles"),
        (2, "meta/episode_ends/.zarray", {"compressor": {"id": "msgpack2"}}, "'msgpack2'"),
        (2, "data/state/.zarray", {"zarr_format": 4}, "unknown zarr version 4"),
        (2, ".zmetadata", {"metadata": {"data/state/.zarray": {"filters": [{"id": "pickle"}]}}}, "unpickles"),
        (
            3,
            "data/state/zarr.json",
            {"codecs": [{"name": "sharding_indexed", "configuration": {"codecs": [PICKLE_V3]}}]},
            "unpickles",
        ),
        (
            3,
            "data/state/zarr.json",
            {"codecs": [{"name": "numcodecs.zlib", "configuration": {"id": "pickle"}}]},
            "unpickles",
        ),
        (
            3,
            "zarr.json",
            {"consolidated_metadata": {"metadata": {"data/state": {"codecs": [PICKLE_V3]}}}},
            "unpickles",
        ),
    ],
)
def test_metadata_is_checked_before_zarr_sees_it(tmp_path, version, name, changes, cause):
    folder = write_zarr(tmp_path / "toy.zarr", version=version)
    (folder / ".zmetadata").write_text("{}")
    edit(folder / name, **changes)
    message = refusal(folder)
    assert repr(name) in message and cause in message


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("data/state/0.0", LFS_POINTER, "'data/state/0.0', which is a Git LFS pointer"),
        ("data/state/0.0", b"noise", "damaged chunk in 'data/state'"),
        ("data/state/.zarray", None, "chunks in 'data/state', but neither .zarray"),
        ("meta/episode_ends/0", None, "has lost its chunks"),
    ],
)
def test_a_damaged_store_is_refused(tmp_path, name, content, cause):
    path = write_zarr(tmp_path / "toy.zarr") / name
    path.write_bytes(content) if content else path.unlink()
    assert cause in refusal(tmp_path / "toy.zarr")


def test_episode_ends_and_sizes_must_fit(tmp_path):
    assert "fall to 1 at episode 1" in refusal(write_zarr(tmp_path / "a", (3, 1, 5)))
    assert "'actions' has 4" in refusal(write_zarr(tmp_path / "b", action=np.ones(4)))
    edit(write_zarr(tmp_path / "c") / "data/state/.zarray", chunks=[10**6, 10**6])
    assert "limit" in refusal(tmp_path / "c", TooLarge, max_bytes=10**6)


def test_what_is_needed_to_read_zarr_is_named(tmp_path, monkeypatch):
    (tmp_path / "meta/episode_ends").mkdir(parents=True)
    (tmp_path / "data").mkdir()
    (tmp_path / "meta/episode_ends/.zarray").write_text('{"zarr_format": 2}')
    monkeypatch.setitem(sys.modules, "zarr", None)
    assert ("needs Python 3.11" if sys.version_info < (3, 11) else "replayserve[robots]") in refusal(tmp_path)


def test_frames_in_jpeg_2000_and_strings_of_any_length(tmp_path):
    zarr = pytest.importorskip("zarr", reason="zarr is not installed")
    codecs = pytest.importorskip("imagecodecs.numcodecs", reason="imagecodecs is not installed")
    codecs.register_codecs(["imagecodecs_jpeg2k"], verbose=False)
    root = zarr.open_group(write_zarr(tmp_path / "toy.zarr"))
    frames = np.random.default_rng(0).integers(0, 256, (5, 32, 32, 3), np.uint8)
    root.create_array("data/camera", data=frames, chunks=(1, 32, 32, 3), compressors=codecs.Jpeg2k())
    root.create_array("meta/operator", shape=2, dtype=str)[:] = ["Ann", "Bartholomew"]
    source = load(tmp_path / "toy.zarr")
    np.testing.assert_array_equal(source.plain[1]["columns"]["observations/camera"][:3], frames[2:])
    assert source.values("meta/operator") == [["Ann"] * 2, ["Bartholomew"] * 3]
