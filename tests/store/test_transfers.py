import io
import pickle
import sqlite3
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import h5py
import numpy as np
import pytest

import oracle
import replayserve
from formats.support import file_f, write_hdf5
from harness import eventually
from replayserve import frame


def test_earlier_fingerprints_keep_their_counts_and_statistics(any_client, name):
    dataset = any_client.create(name, **file_f())
    before, statistics, batch = (
        any_client.dataset(name),
        dataset.compute_stats(),
        dataset.sample(9, seed=0, step=0),
    )
    for _ in range(3):
        dataset.append(**file_f(observations=file_f()["observations"] + 100))
    assert (len(dataset), dataset.take([18]).observations[0, 0]) == (12, 110)
    assert any_client.dataset(name, fingerprint=before.fingerprint).info == before.info
    assert before.compute_stats() == statistics
    oracle.assert_same(before.sample(9, seed=0, step=0), batch)


def test_a_fingerprint_depends_on_content_alone(client, name, tmp_path):
    arrays = file_f()
    whole = client.upload(name, write_hdf5(tmp_path / "f.h5", arrays))
    parts = client.create(f"{name}-parts", **{key: rows[:3] for key, rows in arrays.items()})
    assert parts.fingerprint != whole.fingerprint
    parts.extend(whole.view(episodes=[1, 2]))
    assert parts.fingerprint == whole.fingerprint == whole.copy(f"{name}-copy").fingerprint


def test_extend_takes_a_dataset_from_another_server(client, torch_cpu_server, name):
    dataset = client.create(name, **file_f())
    dataset.extend(torch_cpu_server.client().create(name, **file_f()).view(reward_shift=10.0))
    assert dataset.rewards[8:].tolist() == list(range(11, 19))


def test_simultaneous_appends_all_land_whole(client, name):
    client.create(name, **file_f())
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda k: client.dataset(name).append(**file_f(rewards=np.full(8, k))), range(24)))
    rewards = client.dataset(name).rewards[8:].reshape(24, 8)
    assert sorted(rewards[:, 0]) == list(range(24)) and (rewards == rewards[:, :1]).all()


def test_a_retried_write_is_stored_once(server, name):
    route, body = f"/v1/datasets/{name}", frame.encode({}, file_f())
    for method, path, status, episodes in [("PUT", route, 201, 3), ("POST", f"{route}/episodes", 200, 6)]:
        answers = [server.http(method, path, body, {"Idempotency-Key": method}) for _ in range(2)]
        assert [(answer.status, answer.json["total_episodes"]) for answer in answers] == [
            (status, episodes)
        ] * 2
    assert server.http("PUT", route, body).json["code"] == "already_exists"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"observations": np.zeros((8, 2), np.float32)}, r"observations is float32\[2\]"),
        ({"rewards": np.zeros(7)}, "7"),
        ({"extras": {"costs": np.zeros(8)}}, "costs"),
        ({"actions": np.array(["a"] * 8)}, "'actions' is text"),
    ],
)
def test_a_refused_append_changes_nothing(client, name, change, cause):
    dataset = client.create(name, **file_f())
    with pytest.raises(replayserve.InvalidRequest, match=cause):
        dataset.append(**file_f() | change)
    assert client.dataset(name).info == dataset.info


def hostile_files(folder):
    secret = write_hdf5(folder / "secret.h5", file_f())
    linked = write_hdf5(folder / "linked.h5", file_f(rewards=None))
    with h5py.File(linked, "r+") as file:
        file["rewards"] = h5py.ExternalLink(secret, "rewards")
    escaping = io.BytesIO()
    with zipfile.ZipFile(escaping, "w") as archive:
        archive.writestr("../f.h5", secret.read_bytes())
    return {
        "link": linked.read_bytes(),
        "pickle": pickle.dumps(file_f()),
        r"\.\.": escaping.getvalue(),
        "cut off": secret.read_bytes()[:900],
        "empty": b"",
    }


def test_a_refused_upload_changes_nothing(server, client, name, tmp_path):
    before = client.create(name, **file_f()).info
    for cause, content in hostile_files(tmp_path).items():
        (tmp_path / "upload").write_bytes(content)
        with pytest.raises(replayserve.BadFile, match=cause) as refusal:
            client.upload(name, tmp_path / "upload", overwrite=True)
        assert str(server.store) not in str(refusal.value)
    assert client.dataset(name).info == before


@pytest.mark.parametrize("format", ["d4rl", "d3rlpy_legacy", "d3rlpy_v2", "minari", "minerva_csv"])
def test_a_dump_uploads_again(client, name, tmp_path, format):
    source = client.dataset("pendulum-pixels").view(episodes=[1])
    path = source.dump(tmp_path / ("out.csv" if format == "minerva_csv" else "out"), format, lossy=True)
    again = client.upload(name, path)
    assert again.info.format == format
    np.testing.assert_array_equal(again.observations, source.observations)
    np.testing.assert_array_equal(again.rewards, source.rewards)


def test_a_lossy_export_is_refused_and_leaves_no_file(client, tmp_path):
    with pytest.raises(replayserve.InvalidRequest, match=r"would lose.*rewards"):
        client.dataset("pendulum").dump(tmp_path / "out.npy", "pantheonrl")
    assert not list(tmp_path.iterdir())


def test_served_files_are_read_only(client, name):
    pendulum = client.dataset("pendulum")
    large = file_f(observations=np.zeros((8, 500_000)))  # refused before it is sent
    for write in (
        lambda: client.delete("pendulum"),
        lambda: pendulum.extend(pendulum),
        lambda: client.create("pendulum", **large, overwrite=True),
    ):
        with pytest.raises(replayserve.ReadOnly):
            write()
    for bad_name in ("..", "-a", "a b", "x" * 129, "a/b"):
        with pytest.raises(replayserve.InvalidRequest):
            client.create(bad_name, **file_f())
    assert len(client.create(name, **large)) == 3


def test_stored_datasets_outlive_a_restart_and_files_are_served_only_while_named(serve, tmp_path):
    server = serve(f"named={write_hdf5(tmp_path / 'f.h5', file_f())}")
    client = server.client()
    kept = client.dataset("named").copy("kept").info
    client.create("deleted", **file_f()).sample(1)
    client.delete("deleted")
    with pytest.raises(replayserve.NotFound):
        client.dataset("deleted")
    with open(f"/proc/{server.process.pid}/maps") as maps:
        eventually(lambda: maps.seek(0) or "datasets/deleted" not in maps.read())
    server.arguments.clear()
    assert server.restart().client().datasets() == [kept]


def test_a_users_own_files_in_the_data_folder_are_left_alone(serve, tmp_path):
    own = [
        tmp_path / "home" / path for path in ("datasets/mine/data/f.h5", "scratch/notes/a.txt", "imports/x/y")
    ]
    for path in own:
        path.parent.mkdir(parents=True)
        path.write_text("mine")
    own.append(tmp_path / "home/buffers/other.sqlite")
    own[-1].parent.mkdir()
    with closing(sqlite3.connect(own[-1])) as database:
        database.execute("CREATE TABLE notes (text)")
    before = [path.read_bytes() for path in own]
    client = serve("--data-dir", tmp_path / "home").client()
    with pytest.raises(replayserve.AlreadyExists, match="other files"):
        client.create("mine", **file_f(), overwrite=True)
    assert [path.read_bytes() for path in own] == before


def test_a_dump_replaces_an_earlier_minari_export_but_no_other_folder(client, name, tmp_path):
    for episodes in ([0], [1, 2]):
        client.dataset("pendulum").view(episodes=episodes).dump(tmp_path / "out", "minari")
    assert len(client.upload(name, tmp_path / "out")) == 2
    with pytest.raises(replayserve.Error, match="cannot be written"):
        client.dataset(name).dump(tmp_path / "out" / "data", "minari")
