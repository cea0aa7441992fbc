"""One client, whatever it does, does not stop the others."""

import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import numpy as np
import psutil
import pytest

import replayserve
from buffers.support import steps
from formats.support import file_f, write_hdf5
from harness import Server, eventually, suspending_parsers
from replayserve import frame

FRAME_TYPE = {"Content-Type": frame.MEDIA_TYPE}


@pytest.fixture(scope="module")
def tight(tmp_path_factory):
    """A server with low limits, whose parsers of uploaded files never finish."""
    folder = tmp_path_factory.mktemp("tight")
    limits = (
        "reply_budget_bytes=40MB max_waiting_bytes=20MB max_jobs=2 max_scratch_bytes=200MB stall_seconds=1000"
    )
    server = Server(
        folder, "--demo", *(f"--set={limit}" for limit in limits.split()), **suspending_parsers(folder)
    )
    yield server.start()
    assert server.stop() == 0 and "Traceback" not in server.log


@pytest.fixture
def start():
    """Sends a request, or only the start of its body, and reads nothing."""
    with ExitStack() as stack:

        def send(server, method, path, body=b"", length=None):
            body = json.dumps(body).encode() if isinstance(body, dict) else body
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", server.port), 60))
            head = f"{method} /v1/{path} HTTP/1.1\r\nContent-Length: {length or len(body)}\r\n\r\n"
            connection.sendall(head.encode() + body)
            return connection

        yield send


def gauge(server, name):
    return server.metric(f"replayserve_{name}")


def is_served_at_once(server):
    """A reply of over half the budget, with no retry."""
    return server.http("POST", "/v1/datasets/pendulum-pixels/sample", {"batch_size": 5000}).status == 200


def test_draws_that_wait_hold_nothing_and_end_when_their_client_leaves(tight, start, name):
    buffer = tight.client().create_buffer(name, 1000, min_size=100, samples_per_insert=10**6)
    draws = [
        start(tight, "POST", f"buffers/{name}/sample", {"batch_size": 300_000, "timeout": 86400})
        for _ in range(5)
    ]
    assert is_served_at_once(tight) and eventually(lambda: gauge(tight, "in_flight_bytes") == 0)
    for draw in draws:
        draw.close()
    eventually(lambda: tight.log.count(f"{name}/sample 408") == 5)
    buffer.add(**steps(100))
    assert buffer.info.total_sampled == 0


def test_adds_held_by_the_rate_limit_leave_room_for_the_learner(tight, name):
    client = tight.client()
    buffer = client.create_buffer(name, 2000, n_streams=10, samples_per_insert=1, slack=0, durable=False)
    rows = steps(100, width=5000)  # 4 MB, of which only three may wait
    buffer.add(**rows, streams=0)
    with ThreadPoolExecutor(9) as pool:
        adds = [pool.submit(buffer.add, **rows, streams=stream, timeout=200) for stream in range(1, 10)]
        eventually(lambda: gauge(tight, "waiting_bytes") > 12e6 and gauge(tight, "in_flight_bytes") == 0)
        eventually(lambda: is_served_at_once(tight))
        assert gauge(tight, "waiting_bytes") <= 20e6 and len(buffer) == 100
        with pytest.raises(replayserve.Timeout, match="fallen behind"):
            buffer.add(**rows, streams=0, timeout=0.1)
        for _ in range(9):
            buffer.sample(100, timeout=200)
    assert sorted(np.concatenate([add.result().ids for add in adds])) == list(range(100, 1000))


def test_an_add_that_is_sent_again_keeps_its_place_in_the_queue(server, client, start, name):
    buffer, path = client.create_buffer(name, 100, samples_per_insert=1, slack=0), f"buffers/{name}/steps"
    buffer.add(**steps(1, width=2))

    def add(writer, value, timeout):
        return frame.encode(
            {"writer": writer, "sequence": 1, "timeout": timeout}, steps(4000, value, width=2)
        )

    assert server.http("POST", f"/v1/{path}", add("early", 10_000, 0)).status == 408
    for count, (writer, value) in enumerate([("late", 20_000), ("early", 10_000)], 1):
        waiting = start(server, "POST", path, add(writer, value, 1000))
        eventually(lambda count=count: gauge(server, "waiting_bytes") > count * 90_000)
    buffer.sample(1)
    assert waiting.recv(12) == b"HTTP/1.1 200" and buffer.take(buffer.ids()).rewards.max() < 20_000


def test_bodies_hold_only_what_has_arrived_and_only_while_it_arrives(tight, start, name):
    tight.client().create_buffer(name, 8)
    before = gauge(tight, "stalled_connections_total")
    eventually(lambda: gauge(tight, "waiting_bytes") == 0)
    for sent in (0, 0, 0, 9_000_000):
        trickling = start(tight, "POST", f"buffers/{name}/steps", bytes(sent), length=15_000_000)

    def is_set_aside():
        with suppress(OSError):
            trickling.sendall(b"\0")
        return gauge(tight, "waiting_bytes") >= 9_000_000

    eventually(is_set_aside)
    # Each new byte is in flight until the body is next judged, so this holds only after the last of them.
    eventually(lambda: gauge(tight, "in_flight_bytes") == 0)
    start(tight, "POST", f"buffers/{name}/steps", bytes(9_000_000), length=15_000_000)  # finds no room
    eventually(lambda: gauge(tight, "stalled_connections_total") == before + 1)
    assert is_served_at_once(tight)


def test_a_reply_that_is_not_read_is_set_aside_and_can_still_be_read(tight, start):
    eventually(lambda: gauge(tight, "waiting_bytes") == 0)
    slow = start(tight, "POST", "datasets/pendulum-pixels/sample", {"batch_size": 4000})
    eventually(lambda: gauge(tight, "waiting_bytes") > 18e6)
    assert is_served_at_once(tight)
    assert len(slow.makefile("rb").read(18_000_000)) == 18_000_000


@pytest.fixture(scope="module")
def many_episodes(tight):
    """Exporting it takes minutes in any format that writes episodes or rows one by one."""
    return tight.client().create("many", **steps(2_000_000, episode=2)).name


@pytest.mark.parametrize("format", ["minari", "d3rlpy_v2", "minerva_csv"])
def test_an_export_leaves_a_slot_to_writes_and_stops_when_its_client_leaves(
    tight, start, many_episodes, name, format
):
    path = f"datasets/{many_episodes}/export?format={format}&lossy=true"
    export = start(tight, "GET", path)
    eventually(lambda: gauge(tight, "jobs") == 1)
    assert "max_jobs" in tight.http("GET", f"/v1/{path}").json["detail"]
    assert tight.http("PUT", f"/v1/datasets/{name}", frame.encode({}, file_f())).status == 201
    assert tight.http("DELETE", f"/v1/datasets/{name}").status == 204
    before = tight.log.count("export 408")
    export.close()
    eventually(lambda: tight.log.count("export 408") > before and not tight.scratch_folders())
    assert gauge(tight, "jobs") == gauge(tight, "scratch_bytes") == 0


def test_no_more_links_wait_than_there_are_jobs(tight):
    links = [tight.http("GET", "/v1/datasets/pendulum/export-link").json["link"] for _ in range(3)]
    eventually(lambda: len(tight.scratch_folders()) == 2)
    assert [tight.http("GET", f"/{link}").status for link in links] == [404, 200, 200]
    eventually(lambda: not tight.scratch_folders() and gauge(tight, "scratch_bytes") == 0)


def test_appends_that_queue_hold_no_slot_and_a_parser_is_ended_with_its_client(tight, start, name, tmp_path):
    dataset, server = tight.client().create(name, **file_f()), psutil.Process(tight.process.pid)
    body = write_hdf5(tmp_path / "f.h5", file_f()).read_bytes()
    appends = [start(tight, "POST", f"datasets/{name}/episodes", body)]
    (parser,) = eventually(server.children)
    eventually(lambda: parser.status() == psutil.STATUS_STOPPED)
    appends += [start(tight, "POST", f"datasets/{name}/episodes", body) for _ in range(4)]
    eventually(lambda: len(tight.scratch_folders()) == 5)
    assert tight.http("PUT", f"/v1/datasets/{name}-other", frame.encode({}, file_f())).status == 201
    for append in appends[1:]:
        append.close()
    eventually(lambda: len(tight.scratch_folders()) == 1)
    appends[0].close()
    eventually(lambda: not parser.is_running() and not tight.scratch_folders())
    assert tight.client().dataset(name).info == dataset.info


def test_statistics_stop_with_their_client_but_not_for_another_who_waits(monkeypatch):
    from replayserve_app.datasets.cache import DerivedCache
    from replayserve_app.model import step_ranges
    from replayserve_app.refusals import Abandoned
    from replayserve_app.stopping import run_until

    cache, stop, started = DerivedCache(1 << 20), threading.Event(), threading.Event()

    def endless():
        for _ in step_ranges(np.array([10**15]), 1):
            started.set()

    with ThreadPoolExecutor() as pool:
        first = pool.submit(run_until, stop, lambda: cache.get(("key",), endless))
        started.wait()
        second = pool.submit(cache.get, ("key",), lambda: b"built")
        time.sleep(0.1)
        stop.set()
    assert isinstance(first.exception(), Abandoned) and second.result() == b"built"


def test_scratch_space_has_a_limit_and_exports_that_are_not_read_give_it_up(serve, start, tmp_path):
    server = serve("--demo", "--set=max_scratch_bytes=50MB", "--set=stall_seconds=1000")
    client = server.client()
    pixels = client.dataset("pendulum-pixels")  # its export has 28 MB
    start(server, "GET", "datasets/pendulum-pixels/export")
    eventually(lambda: gauge(server, "scratch_bytes") > 27e6 and gauge(server, "jobs") == 0)
    refused = server.http("GET", "/v1/datasets/pendulum-pixels/export")
    assert refused.status == 503 and "max_scratch_bytes" in refused.json["detail"]
    assert pixels.dump(tmp_path / "out.h5").stat().st_size > 27e6
    eventually(lambda: not server.scratch_folders())
    unfetched = server.http("GET", "/v1/datasets/pendulum-pixels/export-link").json
    assert gauge(server, "scratch_bytes") == unfetched["nbytes"]
    pixels.dump(tmp_path / "again.h5")  # it is refused, and retried until the link has made room
    assert server.http("GET", f"/{unfetched['link']}").status == 404
    twice = pixels.copy("twice")
    twice.extend(pixels)
    for call in (
        lambda: twice.dump(tmp_path / "twice.h5"),
        lambda: client.create("wide", **steps(800, width=10**4)),
    ):
        with pytest.raises(replayserve.TooLarge, match="max_scratch_bytes"):
            call()
    eventually(lambda: not server.scratch_folders())


def test_a_read_token_is_refused_before_a_frames_arrays_are_looked_at(serve):
    server = serve(REPLAYSERVE_TOKEN="write", REPLAYSERVE_READ_TOKEN="read")
    server.client(token="write").create_buffer("b", 8).add(**steps(2))
    malformed = frame.encode({"batch_size": 1, "tuples": 5}, {"ids": np.zeros(1)}).replace(b"<f8", b"<U8")

    def status(token, body):
        headers = FRAME_TYPE | {"Authorization": f"Bearer {token}"}
        return server.http("POST", "/v1/buffers/b/sample", body, headers).status

    assert (status("read", malformed), status("write", malformed)) == (403, 422)
    assert status("read", frame.encode({"batch_size": 1}, {})) == 200
    assert server.http("POST", "/docs", b"a=1", {"X-HTTP-Method-Override": "GET"}).status == 405


def test_thousands_of_tuples_fields_and_options_are_parsed_in_one_pass(server, client, name):
    """In the square of their number, these would outlast any time-out."""
    wide = {f"t{number}": (np.zeros(1, np.float32),) for number in range(25_000)}
    buffer = client.create_buffer(name, 2, durable=False)
    buffer.add([[0.0]], [0.0], [0.0], terminals=[True], next_observations=[[0.0]], extras=wide)
    batch = buffer.sample_windows(1, 1, fields=list(wide)[:1000], lengths=dict.fromkeys(wide, 1))
    assert isinstance(batch.t999, tuple)
    buffer.delete()
    query = "&".join(f"k{number}=1" for number in range(500_000))
    answer = server.http("POST", "/v1/datasets/pendulum", query, {"X-HTTP-Method-Override": "GET"})
    assert answer.status == 422


def test_columns_hold_no_descriptors_and_their_number_has_a_limit(serve):
    server = serve("--set=max_columns=1000", prefix=["prlimit", "--nofile=256:256"])
    client, wide = server.client(), {f"c{number}": np.zeros(8) for number in range(400)}
    for name in "ab":
        client.create(name, **file_f(), extras=wide).append(**file_f(), extras=wide)
    with pytest.raises(replayserve.TooLarge, match="max_columns"):
        client.create("c", **file_f(), extras=wide)
    client.create("a", **file_f(), extras=wide, overwrite=True)
    server.restart()
    assert [len(client.dataset(name).sample(4, fields=["c399"])) for name in "ab"] == [4, 4]


def test_idle_and_waiting_connections_make_room_for_others(serve, start):
    server = serve("--demo", prefix=["prlimit", "--nofile=256:256"])
    server.client().create_buffer("empty", 8, min_size=1)
    for _ in range(150):
        start(server, "POST", "buffers/empty/sample", {"batch_size": 1, "timeout": 86400})
        start(server, "GET", "buffers/empty").recv(1)
    assert server.http("POST", "/v1/datasets/pendulum/sample", {"batch_size": 1}).status == 200
    assert server.client().create("d", **file_f()).info.total_steps == 8
    assert "Traceback" not in server.log


def test_connections_that_are_all_busy_refuse_the_next_by_name(serve, start):
    server = serve("--demo", "--set=max_connections=1")
    upload, done = start(server, "PUT", "datasets/d", b"\0", length=10**9), threading.Event()

    def keep_sending():
        while not done.wait(0.01):
            upload.sendall(bytes(1000))

    eventually(lambda: server.scratch_folders())
    with ThreadPoolExecutor() as pool:
        pool.submit(keep_sending)
        answers = server.http("GET", "/v1/datasets"), server.http("GET", "/healthz")
        done.set()
    assert [answer.status for answer in answers] == [503, 200] and "max_connections" in answers[0].json[
        "detail"
    ]


def test_a_table_larger_than_the_cache_is_kept_while_in_use(serve):
    server = serve("--set=cache_bytes=1MB")
    client = server.client()
    # The first does not fit by itself, and the second not together with its windows and returns.
    for episodes in (20_000, 10_000):
        dataset = client.create(f"d{episodes}", **steps(2 * episodes, episode=2))
        dataset.sample_windows(4, 2)
        built = gauge(server, "cache_misses_total")
        for _ in range(5):
            dataset.sample_windows(4, 2)
        assert gauge(server, "cache_misses_total") == built
    assert "cache_bytes" in server.log
