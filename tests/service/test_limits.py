import json
import socket

import h5py
import numpy as np
import pytest

import replayserve
from formats.support import file_f, write_hdf5
from harness import Server, eventually

LIMITS = """
    max_body_bytes=10kB max_add_bytes=20kB max_upload_bytes=200kB max_expanded_bytes=2MB
    max_nesting=3 reply_budget_bytes=100MB stall_seconds=2
"""


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    server = Server(
        tmp_path_factory.mktemp("limited"), "--demo", *(f"--set={limit}" for limit in LIMITS.split())
    ).start()
    yield server
    server.stop()
    assert "Traceback" not in server.log


def never_read(server, batch_size):
    body = json.dumps({"batch_size": batch_size})
    connection = socket.create_connection(("127.0.0.1", server.port), 30)
    head = f"POST /v1/datasets/pendulum-pixels/sample HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n"
    connection.sendall((head + body).encode())
    return connection


def test_each_size_limit_names_its_setting(limited, tmp_path):
    client, wide = limited.client(), np.zeros((8, 10_000), np.float32)
    with h5py.File(write_hdf5(tmp_path / "bomb.h5", file_f(observations=None)), "r+") as file:
        file.create_dataset("observations", (8, 10**8), "f4", chunks=(1, 1000))
    for cause, call in {
        "max_body_bytes": lambda: client.dataset("pendulum").take(range(5000)),
        "max_upload_bytes": lambda: client.create("wide", **file_f(observations=wide)),
        "max_add_bytes": lambda: client.create_buffer("wide", 8).add(
            **file_f(observations=wide, next_observations=wide)
        ),
        "reply_budget_bytes": lambda: client.dataset("pendulum-pixels").sample(30_000, gather="server"),
        "limit": lambda: client.upload("bomb", tmp_path / "bomb.h5"),
    }.items():
        with pytest.raises(replayserve.TooLarge, match=cause):
            call()
    deep = {"a": {"b": {"c": np.zeros((8, 1))}}}
    with pytest.raises(replayserve.InvalidRequest, match="max_nesting"):
        client.create("deep", **file_f(observations=deep))
    chunked = limited.http("POST", "/v1/datasets/pendulum/sample", iter([b" " * 4000] * 4))
    assert chunked.json["code"] == "too_large"


def test_clients_that_never_read_cannot_starve_the_others(limited):
    with never_read(limited, 7000), never_read(limited, 7000):
        eventually(lambda: limited.metric("replayserve_in_flight_bytes") > 60e6)
        refused = limited.http("POST", "/v1/datasets/pendulum-pixels/sample", {"batch_size": 7000})
        assert (refused.status, refused.json["code"], refused.headers["retry-after"]) == (
            503,
            "overloaded",
            "1",
        )
        assert limited.http("POST", "/v1/datasets/pendulum/sample", {"batch_size": 256}).status == 200
        assert len(limited.client().dataset("pendulum-pixels").sample(7000)) == 7000
        eventually(lambda: limited.metric("replayserve_in_flight_bytes") == 0)
        eventually(lambda: limited.metric("replayserve_stalled_connections_total") >= 2)


def test_stalled_requests_are_ended_and_store_nothing(limited):
    with (
        socket.create_connection(("127.0.0.1", limited.port), 30) as upload,
        socket.create_connection(("127.0.0.1", limited.port), 30) as head,
    ):
        upload.sendall(b"PUT /v1/datasets/stalled HTTP/1.1\r\nContent-Length: 1000\r\n\r\nhalf")
        head.sendall(b"GET /healthz HT")
        assert upload.recv(12) == b"HTTP/1.1 408"
        assert head.recv(1) == b""
    assert limited.http("GET", "/v1/datasets/stalled").status == 404


def test_a_link_that_is_never_fetched_expires_with_its_file(limited):
    link = limited.http("GET", "/v1/datasets/pendulum/export-link").json["link"]
    eventually(lambda: not list((limited.store / "scratch").glob("replayserve-work-*")))
    assert "expired" in limited.http("GET", f"/{link}").json["detail"]


def test_a_reader_that_takes_too_long_is_stopped(serve, tmp_path):
    client = serve("--set=parse_seconds=0.01").client()
    with pytest.raises(replayserve.TooLarge, match="parse_seconds"):
        client.upload("f", write_hdf5(tmp_path / "f.h5", file_f()))


def test_a_shutdown_waits_for_no_stalled_or_waiting_client(serve):
    server = serve("--demo", "--set=shutdown_seconds=0.5", "--set=stall_seconds=1000")
    server.client().create_buffer("empty", 8, min_size=1)
    with never_read(server, 20_000), socket.create_connection(("127.0.0.1", server.port), 30) as waiting:
        body = b'{"batch_size": 1, "timeout": 1000}'
        waiting.sendall(
            b"POST /v1/buffers/empty/sample HTTP/1.1\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
        )
        eventually(lambda: server.metric("replayserve_in_flight_bytes") > 50e6)
        assert server.stop() == 0
        assert waiting.recv(12) == b"HTTP/1.1 503"
    assert "Traceback" not in server.log
