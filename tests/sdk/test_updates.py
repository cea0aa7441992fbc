"""`update_priorities(wait=False)` is applied soon and in order, whether or not a draw follows."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

import replayserve
from harness import eventually
from replayserve._http import updates
from sdk.gateway import answering

REFUSAL = answering(507, b'{"code": "disk_full", "detail": "no space"}')


@pytest.fixture
def buffer(client, name):
    """Has the steps 0 to 3."""
    buffer, rows = client.create_buffer(name, 4, alpha=1.0), np.arange(4.0)
    buffer.add(rows[:, None], rows, rows, terminals=rows == 3, next_observations=rows[:, None] + 1)
    return buffer


def drawn(buffer):
    return set(buffer.sample(256).indices.tolist())


def put(buffer, step):
    buffer.update_priorities(range(4), np.eye(4)[step], wait=False)


def test_a_handle_that_draws_no_more_sends_its_updates_and_leaves_no_thread(client, buffer):
    for step in (2, 1):
        put(client.buffer(buffer.name), step)
        eventually(lambda step=step: drawn(buffer) == {step})
    eventually(lambda: "replayserve-updates" not in [thread.name for thread in threading.enumerate()])


def test_an_update_that_a_draw_follows_needs_no_request_of_its_own(gateway, buffer, monkeypatch):
    monkeypatch.setattr(updates, "_RIDE_SECONDS", 2)
    handle = gateway.client().buffer(buffer.name)
    for step in range(4):
        put(handle, step)
        assert drawn(handle) == {step}
    assert [exchange.target.rpartition("/")[2] for exchange in gateway.seen[1:]] == ["sample"] * 4


def held_up(gateway):
    """Holds the next request back. Gives the events that say it has come, and that let it go."""
    arrived, go = threading.Event(), threading.Event()
    gateway.script.append(lambda exchange: (arrived.set(), go.wait(), exchange.relay()))
    return arrived, go


@pytest.mark.parametrize("then", ["draw", "update"])
def test_nothing_overtakes_an_update_that_is_under_way(gateway, buffer, then):
    handle = gateway.client().buffer(buffer.name)
    arrived, go = held_up(gateway)
    put(handle, 0)
    assert arrived.wait(30)
    put(handle, 1)
    put(handle, 2)
    threading.Timer(0.2, go.set).start()
    if then == "update":
        handle.update_priorities(range(4), np.eye(4)[3])
    assert drawn(handle) == drawn(buffer) == {3 if then == "update" else 2}
    assert go.is_set()


def test_updates_cannot_pile_up_behind_a_slow_server(gateway, buffer):
    handle, ids = gateway.client().buffer(buffer.name), np.arange(20_000) % 4
    arrived, go = held_up(gateway)
    put(handle, 0)
    assert arrived.wait(30)
    with ThreadPoolExecutor() as pool:
        flood = pool.submit(lambda: [handle.update_priorities(ids, ids // 3, wait=False) for _ in range(20)])
        was_held_back = not wait([flood], 0.3).done
        go.set()
        flood.result()
    assert was_held_back
    assert drawn(handle) == {3}
    assert max(len(exchange.body()) for exchange in gateway.seen) < 1.1 * 2**20


@pytest.mark.parametrize("call", ["put", "update", "draw", "close"])
def test_a_failure_in_the_background_is_raised_once_by_the_next_call(gateway, buffer, call):
    client = gateway.client()
    handle = client.buffer(buffer.name)
    gateway.script.append(REFUSAL)
    put(handle, 0)
    eventually(lambda: handle._updates._failure)
    calls = {
        "put": lambda: put(handle, 1),
        "update": lambda: handle.update_priorities([0], [1]),
        "draw": lambda: drawn(handle),
        "close": client.close,
    }
    with pytest.raises(replayserve.DiskFull, match=r"earlier update_priorities.*no space"):
        calls[call]()
    calls[call]()


def test_an_update_outlives_the_failure_of_the_draw_that_it_rode_on(client, buffer):
    handle = client.buffer(buffer.name)
    put(handle, 2)
    with pytest.raises(replayserve.InvalidRequest):
        handle.sample(0)
    eventually(lambda: drawn(buffer) == {2})


def test_an_update_after_close_is_refused(server, buffer):
    with server.client() as other:
        handle = other.buffer(buffer.name)
    with pytest.raises(replayserve.Closed):
        put(handle, 0)


@pytest.mark.parametrize(
    "ending",
    [
        "update()",
        "update(); sys.exit()",
        "atexit.register(update)",
        "child = multiprocessing.get_context('fork').Process(target=update); child.start(); child.join()",
    ],
)
def test_a_process_sends_its_last_update_before_it_exits(server, buffer, ending):
    program = f"""
import atexit, multiprocessing, sys, replayserve
buffer = replayserve.Client({server.url!r}).buffer({buffer.name!r})
update = lambda: buffer.update_priorities(range(4), [0, 0, 1, 0], wait=False)
{ending}
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr, drawn(buffer)) == (0, "", {2})


def test_updates_reach_a_dataloaders_workers(buffer):
    torch = pytest.importorskip("torch")
    from replayserve.adapters.torch import BatchDataset

    batches = iter(torch.utils.data.DataLoader(BatchDataset(buffer, 256), batch_size=None, num_workers=2))
    assert len(next(batches)["indices"].unique()) == 4
    put(buffer, 1)
    eventually(lambda: next(batches)["indices"].unique().tolist() == [1])
