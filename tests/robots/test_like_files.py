"""Folders of like files, and how they and the robot formats' options reach a server."""

import numpy as np
import pytest

import replayserve
from formats.support import file_f, load, write_hdf5
from replayserve_app.datasets.sources import import_all
from replayserve_app.formats import write
from replayserve_app.runtime.settings import Settings, load_settings
from replayserve_app.store.generation import Generation
from robots.made_by_hand import (
    DopamineRing,
    refusal,
    rlds_episode,
    write_aloha,
    write_libero,
    write_maniskill,
    write_rlds,
    write_zarr,
)


@pytest.fixture
def suite(tmp_path):
    write_libero(tmp_path / "suite/task_10.hdf5", "close it", (4,), **{"mask/train": [b"demo_0"]})
    write_libero(tmp_path / "suite/task_9.hdf5", "open it", (2, 3), **{"mask/train": [b"demo_1"]})
    return tmp_path / "suite"


def test_a_suite_is_one_dataset_in_which_each_file_has_its_task(suite):
    source = load(suite)
    assert source.values("task") == [["open it"] * 2, ["open it"] * 3, ["close it"] * 4]
    assert source.header.format == "robomimic" and source.header.splits == {"train": [1, 2]}
    assert source.header.attributes["fps"] == 20 and "problem_info" not in source.header.attributes
    assert "'task_9.hdf5', 'task_10.hdf5'" in source.warnings["files_merged"]["message"]
    assert "2 datasets where one is needed" in refusal(suite, merge=False)


def test_flat_files_keep_their_ends_and_their_splits(tmp_path):
    (folder := tmp_path / "flat").mkdir()
    source = load(write_hdf5(tmp_path / "f", file_f()))
    source.header.splits = {"val": [1]}
    for name in ("a.hdf5", "b.hdf5"):
        write(source, folder / name, "d4rl")
    merged = load(folder)
    assert merged.each("length") == [3, 3, 2] * 2 and merged.header.splits == {"val": [1, 4]}


@pytest.mark.parametrize(
    ("write_other", "cause"),
    [
        (
            lambda path: write_libero(path, "x", width=2),
            "the shape of 'observations/joints' is [2] here and [1] there",
        ),
        (lambda path: write_hdf5(path, file_f()), "its format is d4rl, not robomimic"),
        (lambda path: path.write_bytes(b"\x89HDF"), "is an HDF5 file that"),
    ],
)
def test_an_unlike_file_is_named(suite, write_other, cause):
    write_other(suite / "task_11.hdf5")
    message = refusal(suite)
    assert "has the file 'task_11.hdf5', which " in message and cause in message


def test_files_of_different_folders_are_not_merged(suite):
    write_libero(suite / "more/task_11.hdf5", "x")
    assert "3 datasets where one is needed" in refusal(suite)


def test_serve_keeps_files_apart_unless_told_to_merge(suite, tmp_path):
    def served(*paths, **settings):
        settings = Settings(paths=list(map(str, paths)), data_dir=tmp_path / ".store", **settings)
        return list(import_all(settings))

    assert served(suite) == ["task_9", "task_10"]
    assert (
        served(suite, option=["merge=true"])
        == served(suite, datasets={"suite": {"merge": True}})
        == ["suite"]
    )
    with pytest.raises(replayserve.BadFile, match=r"a folder of 2 datasets.*merge=true"):
        served(f"goal={suite}")
    write_aloha(tmp_path / "arm/episode_0.hdf5", 0, 2)
    version = write_rlds(tmp_path / "toy/1.0.0", {"train": [[rlds_episode(0, 2)]]})
    logs = DopamineRing(tmp_path / "Pong/replay_logs", 9).add([1, 2]).save(0).folder
    assert served(tmp_path, option=["merge=true"]) == ["Pong", "arm", "suite", "toy"]
    assert served(version, logs) == ["toy", "Pong"]
    write_hdf5(tmp_path / "toy.hdf5", file_f())
    assert served(tmp_path)[-2:] == ["toy", "toy.hdf5"]


def test_columns_come_from_the_config_file_and_the_command_line(tmp_path):
    path = write_aloha(tmp_path / "episode_0.hdf5", 0, 2, base=np.ones((2, 2)))
    config = tmp_path / "serve.toml"
    config.write_text(f'[datasets.arm]\npath = "{path.name}"\ncolumns.actions = ["base", "action"]')
    flags = {"paths": [f"arm={path}"], "option": ['columns={"actions": ["base", "action"]}']}
    for values, file in (({}, config), (flags, None)):
        settings = load_settings(values | {"data_dir": tmp_path / "store"}, file)
        stored = Generation.open(import_all(settings)["arm"])
        assert stored.header.action_parts == {"base": [0, 2], "action": [2, 3]}


def test_a_snapshot_of_links_uploads_with_its_hidden_files(tmp_path, client, name):
    blobs = write_zarr(tmp_path / "blobs")
    for blob in filter(lambda path: path.is_file(), blobs.rglob("*")):
        (link := tmp_path / "snapshot" / blob.relative_to(blobs)).parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(blob)
    assert load(tmp_path / "snapshot").each("length") == [2, 3]
    info = client.upload(name, tmp_path / "snapshot", columns={"rewards": ["action"]}).info
    assert (info.format, info.total_episodes) == ("zarr", 2)
    assert "missing_rewards" not in {warning["code"] for warning in info.warnings}


def test_a_trajectory_file_is_uploaded_with_its_description(tmp_path, client, name):
    info = client.upload(name, write_maniskill(tmp_path / "run.state.h5")).info
    assert info.attributes["env_info"] == {"env_id": "Toy-v1"}
    with pytest.raises(replayserve.InvalidRequest, match="columns"):
        client.upload(name, tmp_path / "run.state.h5", columns="actions", overwrite=True)
