import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from formats.support import load
from logs.libraries.checks import FILES, assert_refused, copy_of, cut_off, load_every_way, spans, whole

SHARD = "imitation/hub/data/train-00001-of-00002.parquet"


def npz(tmp_path, **changes):
    """The library's file with some arrays changed. None removes one."""
    with np.load(FILES / "imitation_npz/rollouts.npz") as stored:
        arrays = {name: stored[name] for name in stored if name != "infos"} | changes
    np.savez(tmp_path / "a.npz", **{name: rows for name, rows in arrays.items() if rows is not None})
    return tmp_path / "a.npz"


def parquet(tmp_path, **columns):
    pq.write_table(
        pa.table({"infos": [["{}"]] * 2, "terminal": [True, False], **columns}), tmp_path / "a.parquet"
    )
    return tmp_path / "a.parquet"


@pytest.mark.parametrize("name", ["imitation_npz/rollouts.npz", "imitation/saved", "imitation/hub"])
def test_the_librarys_files(tmp_path, name):
    source = load_every_way(FILES / name, tmp_path, "imitation")
    assert spans(source) == whole(0, 1, 2, 3)
    assert list(source.header.columns) == ["observations", "actions", "rewards", "terminals"]
    assert "'infos'" in source.warnings["columns_skipped"]["message"]
    assert source.header.splits == ({"train": [0, 1, 2, 3]} if "hub" in name else {})


def test_one_shard_alone():
    assert spans(load(FILES / SHARD, untrusted=True)) == whole(2, 3)


def test_a_time_limit_tells_truncation_from_termination():
    path = FILES / "imitation_npz/rollouts.npz"
    assert any("max_episode_steps" in warning["message"] for warning in load(path).warnings.values())
    source = load(path, max_episode_steps=6)
    assert source.each("terminated") == [True, False, False, False]
    assert source.each("truncated") == [False, False, True, False]


def test_one_trajectory_without_rewards(tmp_path):
    path = npz(tmp_path, obs=np.arange(3.0), acts=np.ones((2, 2)), rews=None, indices=[], terminal=[True])
    source = load(path)
    assert source.values("observations", final=True) == [[0, 1, 2]] and "missing_rewards" in source.warnings


def test_trajectories_of_equal_length_with_frames(tmp_path):
    frames = np.arange(2 * 3 * 12).reshape(2, 3, 2, 2, 3)
    source = load(parquet(tmp_path, obs=frames.tolist(), acts=[[0.5, 1.5], [2.5, 3.5]]))
    assert source.header.format == "imitation" and source.header.columns["observations"].shape == (2, 2, 3)
    assert source.values("observations", final=True) == frames.reshape(2, -1).tolist()
    assert source.values("actions") == [[0.5, 1.5], [2.5, 3.5]]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"obs": np.zeros((15, 2))}, "15 rows of 'obs', but 4 trajectories of 15 steps in all need 19"),
        ({"terminal": [True]}, "1 rows of 'terminal'"),
        ({"indices": [7, 4, 13]}, "'indices' that are not whole numbers that rise"),
        ({"rews": np.zeros(3)}, "unequal length"),
        ({"obs": np.array([{}] * 19)}, "'obs' as a pickle"),
        ({"rews": np.array([{}] * 15)}, "as a pickle"),
    ],
)
def test_arrays_that_do_not_fit(tmp_path, changes, words):
    assert_refused(npz(tmp_path, **changes), words)


def test_a_trajectory_with_too_few_observations(tmp_path):
    path = parquet(tmp_path, obs=[[0.0, 1.0, 2.0], [3.0]], acts=[[0], [1]])
    assert_refused(path, "3 rows of 'obs' for the 1 steps of trajectory 0")


@pytest.mark.parametrize("keep", [0.5, 0.999])
def test_a_cut_arrow_file(tmp_path, keep):
    folder = copy_of("imitation/saved", tmp_path)
    cut_off(folder / "data-00000-of-00001.arrow", keep)
    assert_refused(folder, "data-00000-of-00001.arrow.*cut off")


def test_files_that_are_missing_or_outside(tmp_path):
    folder = copy_of("imitation", tmp_path)
    (folder.parent / "copy" / SHARD.removeprefix("imitation/")).unlink()
    assert_refused(folder / "hub", "needs 2 shards for 'train'")
    (folder / "saved/state.json").write_text(json.dumps({"_data_files": [{"filename": "../other.arrow"}]}))
    assert_refused(folder / "saved", "leaves the dataset's folder")
