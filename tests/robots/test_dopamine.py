import gzip
import pickle

import pytest

from formats.support import load
from replayserve_app import model
from replayserve_app.formats import find_datasets
from robots.made_by_hand import LFS_POINTER, DopamineRing, refusal


@pytest.fixture(autouse=True, params=[None, 200], ids=["large pieces", "small pieces"])
def _piece_size(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(model, "PIECE_BYTES", request.param)


def steps_of(folder):
    source = load(folder)
    assert [pixels[::4] for pixels in source.values("observations")] == source.values("actions")
    assert source.values("rewards") == source.values("actions")
    return source.values("actions")


@pytest.mark.parametrize("stack_size", [2, 4])
def test_padding_shows_where_time_limits_fell(tmp_path, stack_size):
    ring = DopamineRing(tmp_path / "Pong/replay_logs", 30, stack_size)
    ring.add([1, 2], "terminal").add([0, 3, 4], "timeout").add([5, 6]).save(0)
    (ring.folder / "episode_end_indices_ckpt.0.gz").write_bytes(gzip.compress(pickle.dumps({1})))
    assert find_datasets(tmp_path) == [tmp_path / "Pong"]
    assert steps_of(tmp_path / "Pong") == [[1, 2], [0, 3, 4], [5, 6]]
    source = load(ring.folder)
    assert source.each("terminated") == [True, False, False] and source.each("truncated") == [
        False,
        True,
        False,
    ]


def test_a_black_screen_is_a_step(tmp_path):
    DopamineRing(tmp_path, 30).add([1, 0, 0, 2], "terminal").save(0)
    assert steps_of(tmp_path) == [[1, 0, 0, 2]]


@pytest.mark.parametrize(
    ("capacity", "expected"),
    [(7, [[5, 6, 7, 8, 9]]), (10, [[3, 4], [5, 6, 7, 8, 9]]), (13, [[1, 2, 3, 4], [5, 6, 7, 8, 9]])],
)
def test_a_wrapped_ring_is_read_from_its_oldest_row(tmp_path, capacity, expected):
    DopamineRing(tmp_path, capacity).add([1, 2, 3, 4], "terminal").add([5, 6, 7, 8, 9]).save(0)
    assert steps_of(tmp_path) == expected


def test_snapshots_give_each_row_once(tmp_path):
    ring = DopamineRing(tmp_path, 8).add([1, 2, 3]).save(2).add([4, 5], "terminal").add([6]).save(9).save(10)
    ring.add(range(7, 15)).save(11)  # This one starts just where the last stopped.
    ring.add(range(15, 25)).save(12)  # Two rows were overwritten before they were saved.
    assert steps_of(tmp_path) == [[1, 2, 3, 4, 5], [*range(6, 15)], [*range(17, 25)]]


def test_a_run_that_started_again_is_not_taken_for_an_overlap(tmp_path):
    DopamineRing(tmp_path, 9).add([1, 2]).save(0)
    DopamineRing(tmp_path, 9).add([3, 4, 5]).save(1)
    assert steps_of(tmp_path) == [[1, 2], [3, 4, 5]]


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("$store$_reward_ckpt.0.gz", None, "is missing"),
        ("add_count_ckpt.0.gz", None, "is missing"),
        ("$store$_observation_ckpt.0.gz", lambda data: LFS_POINTER, "Git LFS pointer"),
        ("$store$_observation_ckpt.0.gz", lambda data: data[:-20], "cut off or damaged"),
        ("$store$_action_ckpt.0.gz", lambda data: gzip.compress(gzip.decompress(data)[:-8]), "cut off"),
        ("$store$_action_ckpt.0.gz", lambda data: gzip.compress(pickle.dumps([1] * 9)), "not a gzipped .npy"),
        ("$store$_action_ckpt.0.gz", lambda data: data[:-8] + bytes(4) + data[-4:], "CRC check failed"),
    ],
)
def test_a_damaged_file_is_named_with_the_cause(tmp_path, name, change, cause):
    DopamineRing(tmp_path, 6).add([1, 2, 3]).save(0)
    path = tmp_path / name
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    message = refusal(tmp_path)
    assert name in message and cause in message
