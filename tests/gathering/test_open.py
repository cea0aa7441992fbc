"""`replayserve.open`."""

import json
import os
import signal
import urllib.error
import urllib.request

import h5py
import numpy as np
import psutil
import pytest

import replayserve
from gathering.support import assert_whole, output_of, start_python, steps
from harness import eventually, run_cli
from replayserve import _opening


def write(path, count=1000, start=0):
    with h5py.File(path, "w") as file:
        file.update(steps(count, start))
    return path


@pytest.fixture(autouse=True)
def _stop_servers():
    yield
    while _opening._started:
        _opening._started.popitem()[1][0].stop()


def test_a_file_is_opened_with_options_and_read_again_when_it_changes(tmp_path, cache):
    path = write(tmp_path / "My Run=1,2.hdf5")
    dataset = replayserve.open(path, max_episode_steps=50, format=None)
    assert (dataset.name, len(dataset), dataset.batches(4).gather) == ("My-Run-1-2", 20, "trainer")
    assert_whole(dataset)
    with pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.urlopen(f"{dataset.url}/v1/datasets")

    again = replayserve.open(str(path), max_episode_steps=50, gather="server")
    assert (again.url, again.batches(4).gather) == (dataset.url, "server")
    assert "kept, as it is in use" in run_cli("cache", "clear").stdout

    changed = replayserve.open(write(path, start=100), max_episode_steps=50)
    assert (changed.rewards[0], dataset.rewards[0]) == (100, 0)
    assert_whole(dataset)
    assert len(list(cache.glob("imports/*/manifest.json"))) == 1


JOB = """
import os, sys, time, psutil, replayserve
dataset = replayserve.open(sys.argv[1], gather="server")
server = psutil.Process().children()[0]
folder = next(word for word in server.cmdline() if word.startswith("--temporary-folder")).partition("=")[2]
child = os.fork() if sys.argv[2:] else -1
if not child:
    time.sleep(60)
print(server.pid, child, folder, dataset.take([5]).rewards.item(), flush=True)
sys.stdin.read()
"""


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_jobs_share_one_import_and_their_servers_end_with_them(tmp_path, cache):
    path = write(tmp_path / "data.hdf5")
    jobs = [start_python(JOB, path), start_python(JOB, path), start_python(JOB, path, "fork")]
    lines = [job.stdout.readline().split() for job in jobs]
    assert [line[3] for line in lines] == ["5.0"] * 3
    (entry,) = json.loads(run_cli("cache", "--json").stdout)
    assert (entry["kind"], entry["name"], entry["source"]) == ("import", "data.hdf5", str(path))

    output_of(jobs[0])
    jobs[1].kill()
    jobs[2].kill()  # its child lives on, and has inherited the server's pipe
    try:
        eventually(
            lambda: all(has_ended(int(pid)) and not os.path.exists(folder) for pid, _, folder, _ in lines)
        )
    finally:
        os.kill(int(lines[2][1]), signal.SIGKILL)
        for job in jobs[1:]:
            job.communicate()
    files = sorted(cache.glob("imports/*/*/*.bin"))
    np.testing.assert_array_equal(replayserve.open(path).rewards, np.arange(1000))
    assert sorted(cache.glob("imports/*/*/*.bin")) == files


def test_imports_count_against_the_caches_bound(tmp_path, cache, monkeypatch):
    replayserve.open(write(tmp_path / "old.hdf5"))
    _opening._started.popitem()[1][0].stop()
    monkeypatch.setenv("REPLAYSERVE_CACHE_BYTES", "400kB")
    replayserve.open(write(tmp_path / "new.hdf5"))
    with pytest.raises(replayserve.DiskFull, match=r"the import of large\.hdf5 needs"):
        replayserve.open(write(tmp_path / "large.hdf5", 2000))
    assert [entry["name"] for entry in json.loads(run_cli("cache", "--json").stdout)] == ["new.hdf5"]


def test_bad_sources_and_options_are_refused_with_their_cause(tmp_path):
    (folder := tmp_path / "two").mkdir()
    (tmp_path / "text.hdf5").write_text("not a dataset")
    good, _ = (write(folder / name, 100) for name in ("a.hdf5", "b.hdf5"))
    for source, options, error, message in [
        (tmp_path / "missing.hdf5", {}, replayserve.BadFile, r"missing\.hdf5 cannot be read: No such file"),
        (7, {}, replayserve.InvalidRequest, "the source is 7"),
        (good, {"gather": "here"}, replayserve.InvalidRequest, "gather is 'here'"),
        (tmp_path / "text.hdf5", {}, replayserve.BadFile, r"text\.hdf5"),
        (folder, {"merge": False}, replayserve.BadFile, r"a folder of 2 datasets \(a\.hdf5, b\.hdf5\)"),
        (good, {"max_steps": 5}, replayserve.InvalidRequest, "max_steps"),
    ]:
        with pytest.raises(error, match=message):
            replayserve.open(source, **options)
    assert not _opening._started
