"""pickles-0.1.0.zip has objects as the first release pickled them, while it served format-1.zip.

It must never be made anew.
"""

import pickle
import shutil
import zipfile
from pathlib import Path

import pytest

import replayserve
from harness import ROOT, Server

PICKLED_URL = b"http://127.0.0.1:11111"


@pytest.fixture(scope="module")
def old_server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    shutil.unpack_archive(ROOT / "tests/store/format-1.zip", folder / "old")
    server = Server(folder, "--data-dir", folder / "old").start()
    yield server
    server.stop()


@pytest.fixture
def load(old_server):
    def load(name):
        with zipfile.ZipFile(Path(__file__).with_name("pickles-0.1.0.zip")) as archive:
            content = archive.read(f"{name}.pickle")
        assert len(old_server.url) == len(PICKLED_URL)  # a pickle stores the length of each string
        return pickle.loads(content.replace(PICKLED_URL, old_server.url.encode()))

    return load


@pytest.fixture
def dataset(old_server):
    with old_server.client() as client:
        yield client.dataset("appended")


def test_handles_load_and_reach_their_data(load, dataset):
    assert [info.name for info in load("client").datasets()] == ["appended"]
    assert load("dataset").take([2, 6]).rewards.tolist() == dataset.take([2, 6]).rewards.tolist()
    assert [episode.compute_return() for episode in load("view")] == [30]
    assert load("buffer").ids().tolist() == [2, 3, 4, 5, 6, 7]
    assert [step.index for step in load("episode")] == [step.index for step in dataset[1]]


def test_values_load(load, dataset):
    assert load("batch").rewards.tolist() == dataset.take([2, 6]).rewards.tolist()
    assert load("transition").next_transition.index == 1
    assert load("updated") == replayserve.Updated(applied=1, stale=2)
    assert (type(load("error")), load("error").status) == (replayserve.NotFound, 404)


def test_iterators_go_on_where_they_were(load, dataset):
    with load("iterator") as batches, pickle.loads(pickle.dumps(batches)) as again:
        expected = dataset.sample(4, seed=7, step=2, n_steps=2).rewards.tolist()
        assert next(batches).rewards.tolist() == next(again).rewards.tolist() == expected
    with load("mix") as mixed:
        assert next(mixed).indices[::2].tolist() == dataset.sample(2, seed=1, step=1).indices.tolist()
    expected = load("buffer").sample(3, seed=5, step=0).indices.tolist()
    assert next(load("buffer_iterator")).indices.tolist() == expected


def test_adapters_load(load, dataset):
    pytest.importorskip("stable_baselines3")
    expected = [dataset.sample(4, seed=0, step=step).indices.tolist() for step in range(2)]
    assert [batch.indices.tolist() for batch in load("batch_dataset")] == expected
    assert load("window_dataset")[1].rewards.tolist() == dataset.take_windows([1], 2).rewards[0].tolist()
    assert load("corl").sample(2)[2].tolist() == load("buffer").sample(2, seed=3, step=1).rewards.tolist()
    assert load("sb3").size() == 3
