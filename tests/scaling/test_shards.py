"""Shards on a Ray cluster of a head and three workers, against one plain server on the same store."""

import io
import json
import signal
from urllib.parse import urlencode

import h5py
import numpy as np
import psutil
import pytest

from harness import eventually
from scaling.isolation import is_running, kill_family
from scaling.support import digest, mixed_steps, training

MIXED = "/v1/datasets/mixed"
DRAW = {"batch_size": 64, "seed": 5, "step": 2, "n_batches": 3}
SCALED = {"observation_normalize": "standard", "action_normalize": "min_max", "reward_scale": 2}
PART = {"top_fraction": 0.5, "split": {"part": "test", "train_fraction": 0.5}, **SCALED}


@pytest.fixture(scope="module")
def sharded(cluster, single, tmp_path_factory):
    cluster.add_workers(3)
    server = cluster.server(tmp_path_factory.mktemp("sharded"), f"--data-dir={single.store}").start()
    yield server
    assert server.stop() == 0
    assert "Traceback" not in server.log, server.log


def shards_of(server, path=MIXED):
    return server.http("GET", path).json["shards"]


def pids_of(server, path=MIXED):
    return [shard["pid"] for shard in shards_of(server, path)]


def assert_same(sharded, single, method, path, body=None):
    expected, given = single.http(method, path, body), sharded.http(method, path, body)
    assert (expected.status, given.status) == (200, 200), (expected.body[:300], given.body[:300])
    assert given.body == expected.body


def assert_says_so(server, away):
    """While `away` of the 3 shards are lost."""
    eventually(lambda: server.metric("replayserve_shards_up") == 3 - away)
    assert server.metric("replayserve_ready") == 0
    assert server.http("GET", "/healthz").status == 200
    assert sum(not shard["up"] for shard in shards_of(server)) == away
    for answer in (server.http("GET", "/readyz"), server.http("POST", f"{MIXED}/sample", DRAW)):
        assert (answer.status, answer.json["code"], answer.headers["retry-after"]) == (503, "overloaded", "1")
        assert "of 3 of mixed" in answer.json["detail"]


@pytest.mark.parametrize(
    ("route", "options"),
    [
        ("sample", DRAW),
        ("sample", DRAW | {"float32": False, "order": "shuffled", "rank": 1, "world_size": 2}),
        ("sample", DRAW | {"n_steps": 5, "fields": ["next_observations", "costs", "returns_to_go"]}),
        ("sample", DRAW | {"n_frames": 4}),
        ("sample", DRAW | {"n_frames": 3, "frame_padding": "edge", "n_steps": 2}),
        ("sample", DRAW | {"n_frames": 4, "share_frames": True}),
        ("sample", DRAW | {"view": SCALED}),
        ("sample", DRAW | {"view": PART | {"subsample": {"fraction": 0.3}}, "n_frames": 2}),
        ("sample", DRAW | {"fields": ["rewards"]}),
        ("sample", {"batch_size": 3000, "seed": 0, "order": "sequential"}),  # every row, so every border
        ("sample", {"indices": [7], "seed": 0, "n_frames": 2}),
        ("windows", DRAW | {"length": 6}),
        ("windows", DRAW | {"length": 6, "pad_before": 5, "pad_after": 5, "n_frames": 2}),
        ("windows", DRAW | {"length": 6, "pad_after": 5, "n_frames": 2, "share_frames": True}),
        ("windows", DRAW | {"length": 4, "pad_before": 1, "padding": "edge", "view": PART}),
        ("windows", DRAW | {"length": 8, "lengths": {"observations": 2}}),
    ],
)
def test_batches_are_those_of_one_server(sharded, single, route, options):
    assert_same(sharded, single, "POST", f"{MIXED}/{route}", options)


@pytest.mark.parametrize("view", [{}, PART])
@pytest.mark.parametrize("route", ["stats", "episodes", "episodes/0", "episodes/29", "steps"])
def test_statistics_and_episodes_are_those_of_one_server(sharded, single, route, view):
    assert_same(sharded, single, "GET", f"{MIXED}/{route}?{urlencode({'view': json.dumps(view)})}")


def test_an_export_is_that_of_one_server(sharded, single):
    def exported(server):
        arrays = {}
        with h5py.File(io.BytesIO(server.http("GET", f"{MIXED}/export?format=d4rl").body)) as file:
            file.visititems(
                lambda name, item: arrays.update({name: item[()]} if "shape" in dir(item) else {})
            )
        return arrays

    expected = exported(single)
    assert "observations/camera" in expected
    np.testing.assert_equal(exported(sharded), expected)


def test_each_node_holds_a_third_and_the_server_none(sharded, cluster):
    sharded.http("GET", f"{MIXED}/steps").frame  # noqa: B018 (reads every row)
    info = sharded.http("GET", MIXED).json
    shards = info["shards"]
    assert (info["device"], info["read_only"]) == ("ray", True)
    assert len({shard["node"] for shard in shards}) == 3
    assert {cluster.worker_with(shard["pid"]) for shard in shards} == set(cluster.workers)
    assert (
        sum(shard["bytes"] for shard in shards) == info["nbytes"] == sharded.metric("replayserve_shard_bytes")
    )
    assert [shard["bytes"] / info["nbytes"] for shard in shards] == pytest.approx([1 / 3] * 3, abs=0.02)
    ends = np.cumsum([shard["episodes"] for shard in shards]).tolist()
    assert [0, *ends] == [*(shard["first_episode"] for shard in shards), info["total_episodes"]]

    def mapped(pid):
        return [area.rss for area in psutil.Process(pid).memory_maps() if "/datasets/mixed/" in area.path]

    assert 0 < sum(mapped(sharded.process.pid)) < info["nbytes"] / 50  # rewards, terminals and episodes
    assert [mapped(shard["pid"]) for shard in shards] == [[], [], []]  # they have copies


def test_writes_are_refused(sharded):
    assert sharded.http("DELETE", MIXED).json["code"] == "read_only"


def test_a_trainer_runs_through_the_kill_of_an_actor(sharded, single):
    before = pids_of(sharded)
    with training(sharded.client(timeout=120, gather="server"), single, "mixed"):
        psutil.Process(before[1]).kill()
    eventually(sharded.is_ready)
    assert [old == new for old, new in zip(before, pids_of(sharded), strict=True)] == [True, False, True]
    assert sharded.metric("replayserve_shard_losses") >= 1


def test_a_frozen_node_is_noticed_with_no_traffic_and_holds_up_no_request(sharded, single):
    actor = psutil.Process(pids_of(sharded)[2])
    actor.suspend()
    try:
        assert_says_so(sharded, away=1)
        assert_same(sharded, single, "GET", f"{MIXED}/episodes/0")  # the first shard has all of it
    finally:
        actor.resume()
    eventually(sharded.is_ready)
    actor.suspend()
    try:
        assert sharded.http("POST", f"{MIXED}/sample", DRAW).status == 503  # sent before the silence shows
    finally:
        actor.resume()
    eventually(sharded.is_ready)


def test_a_trainer_runs_through_the_kill_of_a_node(sharded, single, cluster):
    lost = shards_of(sharded)[0]
    with training(sharded.client(timeout=120, gather="server"), single, "mixed"):
        kill_family(cluster.worker_with(lost["pid"]))
    eventually(sharded.is_ready)
    assert lost["node"] not in {shard["node"] for shard in shards_of(sharded)}
    assert sharded.metric("replayserve_shards_up") == 3


def test_shards_return_when_the_first_node_does(sharded, single, cluster):
    for node in filter(is_running, cluster.workers):
        kill_family(node)
    assert_says_so(sharded, away=3)
    cluster.add_workers(1)
    eventually(sharded.is_ready, 120)
    assert_same(sharded, single, "POST", f"{MIXED}/sample", DRAW)


def test_servers_share_actors_which_outlive_their_maker_and_not_the_last(sharded, single, cluster, tmp_path):
    """With another number of shards, so these actors are not those of `sharded`."""
    options = f"--data-dir={single.store}", "--shards=2", "--set=shard_linger_seconds=8"
    others = cluster.actors()
    maker = cluster.server(tmp_path / "maker", *options).start()
    second = cluster.server(tmp_path / "second", *options).start()
    pids = pids_of(maker)
    assert pids_of(second) == pids
    assert cluster.actors() - others == set(pids)

    with training(second.client(timeout=120, gather="server"), single, "mixed"):
        maker.stop(signal.SIGKILL)
        psutil.Process(pids[0]).kill()  # Ray must restart it for a job that has ended
    eventually(lambda: pids_of(second)[0] != pids[0])
    assert pids_of(second)[1] == pids[1]

    # To the actors, a server that is paused has gone. When it goes on, it must make new ones.
    second.process.send_signal(signal.SIGSTOP)
    try:
        eventually(lambda: cluster.actors() == others, 60)
    finally:
        second.process.send_signal(signal.SIGCONT)
    assert sharded.is_ready()
    eventually(lambda: not set(pids_of(second)) & set(pids) and second.is_ready(), 120)
    assert_same(second, single, "POST", f"{MIXED}/sample", DRAW)
    assert second.stop() == 0


def test_shards_decode_their_own_frames_and_serve_text(sharded, single, tmp_path):
    lerobot_files = pytest.importorskip("robots.lerobot_files")
    lerobot_files.write_lerobot(tmp_path, lengths=(9, 14, 5, 8), encoding="hevc open")
    path, draw = "/v1/datasets/robot", DRAW | {"n_frames": 2, "fields": ["observations", "task", "actions"]}
    with single.client() as writer, sharded.client(timeout=120, gather="server") as reader:
        dataset = writer.upload("robot", tmp_path, image_storage="source")
        assert digest(reader.dataset("robot").sample(8, seed=1, step=0)) == digest(
            dataset.sample(8, seed=1, step=0)
        )
        assert sum(shard["bytes"] for shard in shards_of(sharded, path)) < 2 * dataset.info.nbytes
        assert_same(sharded, single, "POST", f"{path}/sample", draw)
        dataset.extend(dataset)
        assert_same(sharded, single, "POST", f"{path}/sample", draw)
        writer.delete("robot")
    eventually(lambda: sharded.metric("replayserve_shards") == 3)


def test_shards_follow_what_the_writer_of_the_store_does(sharded, single):
    path = "/v1/datasets/late"
    with single.client() as writer, sharded.client(timeout=120, gather="server") as reader:
        dataset = writer.create("late", **mixed_steps(5, seed=1))
        reader.dataset("late").sample(64)  # waits for the new shard
        pids = pids_of(sharded, path)
        assert_same(sharded, single, "POST", f"{path}/sample", DRAW)

        dataset.append(**mixed_steps(4, seed=2))
        assert_same(sharded, single, "POST", f"{path}/sample", DRAW | {"n_frames": 3})
        assert pids_of(sharded, path) == pids

        writer.delete("late")
    eventually(lambda: sharded.metric("replayserve_shards") == 3)
    assert sharded.http("GET", path).status == 404
