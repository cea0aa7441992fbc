"""Real nginx with the shipped configuration, unchanged, in front of two replicas of a read-only store."""

import shutil

import numpy as np
import pytest

import replayserve
from harness import ROOT, Server, eventually
from scaling.isolation import PATH, with_mounts
from scaling.support import training

NGINX = shutil.which("nginx", path=PATH)
HOSTS = "127.0.0.2", "127.0.0.3"
SAMPLE = "POST", "/v1/datasets/mixed/sample", {"batch_size": 32, "seed": 1}

pytestmark = pytest.mark.skipif(NGINX is None, reason="nginx is not installed")


@pytest.fixture(scope="module")
def replicas(namespace, single, tmp_path_factory):
    """The store has no copy of the demo, so they must import that elsewhere."""
    store = single.store
    return [
        namespace.server(
            tmp_path_factory.mktemp("replica"),
            *("--read-only", "--no-auth", "--demo", f"--data-dir={store}", "--set=allowed_hosts=nginx"),
            address=(host, 8000),
            mounts=[["--bind", "-o", "ro", store, store]],
            TMPDIR=str(tmp_path_factory.mktemp("temporary")),
        ).start()
        for host in HOSTS
    ]


@pytest.fixture(scope="module")
def nginx(namespace, replicas, tmp_path_factory):
    """Has the harness's ways to ask a server."""
    folder = tmp_path_factory.mktemp("nginx")
    (folder / "hosts").write_text("".join(f"{host} replica\n" for host in HOSTS))
    front = Server(folder)
    command = (
        NGINX,
        "-p",
        folder,
        "-e",
        "stderr",
        "-c",
        ROOT / "docker/nginx.conf",
        "-g",
        "daemon off; user root;",
    )
    front.process = namespace.run(
        [*with_mounts([["--bind", folder / "hosts", "/etc/hosts"]]), *command], folder / "server.log"
    )
    namespace.publish(front.port, inner_port=8080)
    eventually(front.is_ready)
    return front


def wait_until_both_serve(nginx, replicas):
    before = [replica.metric("replayserve_batches_total") for replica in replicas]

    def both_have_served():
        assert nginx.http(*SAMPLE).status == 200
        now = [replica.metric("replayserve_batches_total") for replica in replicas]
        return all(new > old for old, new in zip(before, now, strict=True))

    eventually(both_have_served)


@pytest.mark.parametrize("victim", [0, 1])
def test_a_trainer_runs_through_the_kill_of_either(nginx, replicas, single, victim):
    expected = single.http(*SAMPLE).body
    with training(nginx.client(), single, "mixed"):
        wait_until_both_serve(nginx, replicas)
        replicas[victim].kill()
        # These are not retried, so nginx itself must turn to the other one, also while this one loads.
        assert all(nginx.http(*SAMPLE).body == expected for _ in range(10))
    replicas[victim].start(wait=False)
    while not replicas[victim].is_ready():
        assert nginx.http(*SAMPLE).body == expected


def test_replicas_serve_the_same_import_without_writing_to_the_store(replicas, single):
    first, second = (replica.http("GET", "/v1/datasets/pendulum").json for replica in replicas)
    assert first["fingerprint"] == second["fingerprint"]
    assert not (single.store / "imports").exists()


def test_replicas_see_what_the_writer_stores(nginx, single):
    with single.client() as writer, nginx.client() as reader:
        stored = writer.dataset("mixed").view(top_fraction=0.1).copy("best")
        assert reader.dataset("best").fingerprint == stored.fingerprint


@pytest.mark.parametrize(("megabytes", "error"), [(2, replayserve.ReadOnly), (20, replayserve.TooLarge)])
def test_an_upload_that_asks_first_is_refused_in_words(nginx, megabytes, error):
    steps = megabytes << 8
    with nginx.client() as client, pytest.raises(error, match="read-only"):
        client.create(
            "new", np.zeros((steps, 512)), np.zeros((steps, 1)), np.zeros(steps), terminals=np.zeros(steps)
        )


def test_an_export_and_a_long_view_pass_through(nginx, single, tmp_path):
    with nginx.client() as client, single.client() as writer:
        view = client.dataset("mixed").view(episodes=[3, 4] * 3000)
        view.dump(tmp_path / "two.hdf5")
        assert writer.upload("two", tmp_path / "two.hdf5").info.total_steps == view.info.total_steps


def test_a_link_finds_the_replica_that_has_its_file(nginx, replicas):
    wait_until_both_serve(nginx, replicas)  # nginx shuns one that was killed, for a while
    route = "/v1/datasets/pendulum/export-link"
    for replica in replicas:
        made = replica.http("GET", route).json
        # Once the replicas no longer redirect, nginx itself asks each of them.
        assert len(nginx.http("GET", f"/{made['link']}&misses=99").body) == made["nbytes"]
    assert nginx.http("GET", f"/{made['link']}").headers["location"].endswith("&misses=1")
    assert nginx.http("GET", f"/{made['link']}&misses=99").status == 404


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "nginx:8080"}, 200),
        ({"Host": "localhost:9", "Origin": "http://localhost:9"}, 200),
        ({"Host": "localhost:9", "Origin": "http://localhost:10"}, 403),
        ({"Host": "other.invalid"}, 403),
    ],
)
def test_replicas_see_the_host_that_the_client_named(nginx, headers, status):
    assert nginx.http("GET", "/v1/datasets", headers=headers).status == status
