"""A dataset's names stay as its neighbours come."""

import errno
import shutil

import pytest

import replayserve
from formats.support import file_f, write_hdf5
from harness import eventually
from replayserve_app.datasets import naming
from replayserve_app.store.catalog import Catalog
from sources.support import serve_in, steps_by_name, write_minari

BOTH = {"D4RL-door-human-v2": 3, "D4RL-pen-human-v2": 4}


@pytest.fixture
def root(tmp_path):
    write_minari(tmp_path / "root/D4RL/door/human-v2", 3)
    return tmp_path / "root"


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.mark.parametrize("is_from_a_release", [False, True])
def test_a_minari_root_gains_a_dataset(root, store, is_from_a_release):
    alone = serve_in(store, root)
    assert (list(alone), alone.aliases) == (["D4RL-door-human-v2"], {"human-v2": "D4RL-door-human-v2"})
    if is_from_a_release:
        (store / "names.json").unlink()
    write_minari(root / "D4RL/pen/human-v2", 4)
    for read_only in (True, False, True):
        imported = serve_in(store, root, read_only=read_only, datasets={"human-v2": {"format": None}})
        assert steps_by_name(imported) == BOTH | {"human-v2": 3}
        assert list(imported) == (["human-v2", "D4RL-pen-human-v2"] if is_from_a_release else list(BOTH))


def test_a_replica_that_cannot_write_agrees_with_its_writer(root, store, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    serve_in(store, root)
    write_minari(root / "D4RL/pen/human-v2", 4)
    with monkeypatch.context() as patch:
        patch.setattr(naming, "replace_file", refuse)
        early = serve_in(store, root, read_only=True)
    assert steps_by_name(early) == steps_by_name(serve_in(store, root)) == BOTH | {"human-v2": 3}


def test_a_stem_that_nobody_had_goes_to_nobody(root, store):
    write_minari(root / "D4RL/pen/human-v2", 4)
    assert steps_by_name(serve_in(store, root)) == steps_by_name(serve_in(store, root)) == BOTH
    shutil.rmtree(root / "D4RL/door")
    assert steps_by_name(serve_in(store, root)) == {"D4RL-pen-human-v2": 4, "human-v2": 4}


def test_a_neighbour_whose_only_name_is_taken_gets_another(root, store):
    serve_in(store, root)
    write_minari(root / "human-v2", 5)
    steps = steps_by_name(serve_in(store, root))
    (own,) = (name for name in steps if steps[name] == 5)
    assert own.startswith("human-v2-") and steps["human-v2"] == 3
    assert steps_by_name(serve_in(store, root)) == steps


def test_files_keep_their_stems(tmp_path, store, caplog):
    for folder in ("a/z", "b/y"):
        (tmp_path / folder).mkdir(parents=True)
    first = write_hdf5(tmp_path / "a/z/run.h5", file_f())
    folder = serve_in(store, tmp_path / "a")["run"]
    write_hdf5(tmp_path / "a/run.h5", file_f())
    write_hdf5(tmp_path / "b/y/run.h5", file_f())
    imported = serve_in(store, tmp_path / "b", tmp_path / "a")
    assert (list(imported), imported.aliases) == (["y-run.h5", "run.h5", "run"], {"z-run.h5": "run"})
    assert imported["run"] == folder
    first.unlink()
    assert list(serve_in(store, tmp_path / "a")) == ["run"] and "the name run now means" in caplog.text
    for sources in ([tmp_path / "a/run.h5", tmp_path / "b/y/run.h5"], [tmp_path / "a", tmp_path / "b/y"]):
        with pytest.raises(replayserve.InvalidRequest, match="2 datasets would be named 'run'"):
            serve_in(tmp_path / "new store", *sources)


def test_a_new_name_hides_no_upload(root, store, tmp_path):
    shutil.copytree(serve_in(tmp_path / "other", f"a={root}")["a"], store / "datasets/D4RL-door-human-v2")
    imported = serve_in(store, root)
    assert Catalog(store, imported, aliases=imported.aliases).names() == ["D4RL-door-human-v2", "human-v2"]


def test_an_alias_works_as_a_name_does(root, serve):
    server = serve(root, "--workers=2")

    def names_with_rates():
        server.http("POST", "/v1/datasets/human-v2/pace", {"trainer": "a", "batches": 1})
        return [rate["name"] for rate in server.http("GET", "/v1/rates").json["rates"]]

    assert eventually(names_with_rates) == ["D4RL-door-human-v2"]
    with server.client() as client:
        assert [(info.name, info.aliases) for info in client.datasets()] == [
            ("D4RL-door-human-v2", ["human-v2"])
        ]
        dataset = client.dataset("human-v2")
        assert (dataset.name, dataset.sample(2).rewards.sum()) == ("human-v2", 2)
        with pytest.raises(replayserve.ReadOnly):
            client.delete("human-v2")
