import gc
import json
import multiprocessing
import pickle
import random
import signal
import subprocess
import sys
import threading
from itertools import islice
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import oracle
import replayserve
from formats.support import file_f
from harness import eventually, free_port
from proxy import Proxy
from replayserve._http import retries


def own_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("replayserve")]


def indices(batches, count=None):
    return [batch.indices.tolist() for batch in islice(batches, count)]


in_both_places = pytest.mark.parametrize("client", ["server", "trainer"], indirect=True)


@pytest.fixture
def pendulum(client):
    return client.dataset("pendulum")


@in_both_places
def test_arrays_are_writable_and_never_overwritten(pendulum):
    batches = pendulum.batches(2048, seed=0)
    kept = [batch.observations[5:] for batch in islice(batches, 0, 600, 50)]
    for number, observations in enumerate(kept):
        oracle.assert_same(observations, pendulum.sample(2048, seed=0, step=50 * number).observations[5:])
        observations[:] = 0


@pytest.mark.parametrize("prefetch", [None, 0, 1, 5])
@in_both_places
def test_a_state_resumes_exactly(pendulum, prefetch):
    options = {"order": "shuffled", "epochs": 1, "n_steps": 2, "prefetch": prefetch}
    whole, first = indices(pendulum.batches(999, seed=4, **options)), pendulum.batches(999, seed=4, **options)
    head = indices(first, 20)
    second = pendulum.batches(999, gamma=0.99, **options)
    next(second)
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert head + indices(second) == whole == head + indices(pickle.loads(pickle.dumps(first)))
    finished = pendulum.batches(999, **options)
    finished.load_state_dict(second.state_dict())
    assert indices(finished) == []


@in_both_places
def test_a_trainer_whose_pace_changes_gets_the_same_batches(pendulum, monkeypatch):
    """While it is not busy, it fetches in its own thread."""
    rng, options = random.Random(0), {"seed": 4, "order": "shuffled", "epochs": 1}
    expected = indices(pendulum.batches(499, **options))
    monkeypatch.setattr("replayserve._iterators.groups.Pace.is_busy", lambda _: rng.random() < 0.4)
    assert indices(pendulum.batches(499, prefetch=4, **options)) == expected


def test_a_state_from_other_data_or_options_is_refused(client, pendulum):
    state = pendulum.batches(8, seed=0).state_dict()
    with pytest.raises(replayserve.FingerprintMismatch, match=pendulum.fingerprint):
        client.dataset("pendulum-pixels").batches(8).load_state_dict(state)
    with pytest.raises(replayserve.InvalidRequest, match="batch_size was 8 and is 9"):
        pendulum.batches(9).load_state_dict(state)
    with pytest.raises(replayserve.InvalidRequest, match="view was"):
        pendulum.view(reward_scale=2).batches(8).load_state_dict(state)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda dataset: dataset.sample(8, seed=0), "give step="),
        (lambda dataset: dataset.batches(8, epochs=1), "order='shuffled'"),
        (lambda dataset: dataset.batches(8, world_size=2), "needs a seed"),
        (lambda dataset: next(dataset.batches(0)), "batch_size is 0"),
        (lambda dataset: next(dataset.batches(8, n_step=3)), "unknown option 'n_step'"),
    ],
)
@in_both_places
def test_misuse_is_named(pendulum, call, cause):
    with pytest.raises(replayserve.InvalidRequest, match=cause):
        call(pendulum)


@in_both_places
def test_an_unknown_device_is_named(pendulum):
    pytest.importorskip("torch")
    with pytest.raises(replayserve.InvalidRequest, match="device is 'gpu'"):
        pendulum.batches(8, device="gpu")


@in_both_places
@pytest.mark.parametrize("ending", ["close", "drop", "client", "exhaust", "error"])
def test_no_thread_is_left_behind(client, pendulum, ending):
    gc.collect()
    before = own_threads()
    batches = pendulum.batches(0 if ending == "error" else 20_000, order="sequential", epochs=2)
    if ending == "error":
        with pytest.raises(replayserve.InvalidRequest):
            next(batches)
    else:
        next(batches)
        assert own_threads() != before
    if ending == "close":
        batches.close()
    elif ending == "client":
        client.close()
        with pytest.raises(replayserve.Closed):
            next(batches)
    elif ending == "exhaust":
        assert len(list(batches)) == 4
    elif ending == "drop":
        del batches
    assert own_threads() == before


def test_close_ends_a_connection_that_a_kept_error_refers_to(client):
    def sockets():
        return {each.laddr for each in psutil.net_connections() if each.pid == psutil.Process().pid}

    before = sockets()
    with pytest.raises(replayserve.NotFound) as kept:
        client.dataset("missing")
    assert kept.value.__traceback__ and sockets() - before
    client.close()
    assert not sockets() - before


def test_ctrl_c_ends_a_wait_for_a_silent_server(serve):
    server = serve("--demo")
    program = f"""
import replayserve, sys, threading
batches = replayserve.Client({server.url!r}).dataset("pendulum").batches(8)
try:
    input("ready\\n")
    print("waiting", flush=True)
    next(batches)
except KeyboardInterrupt:
    print(threading.active_count())
"""
    with subprocess.Popen(
        [sys.executable, "-uc", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
    ) as trainer:
        assert trainer.stdout.readline() == "ready\n"
        server.process.send_signal(signal.SIGSTOP)
        try:
            trainer.stdin.write("\n")
            assert trainer.stdout.readline() == "waiting\n"
            with pytest.raises(subprocess.TimeoutExpired):
                trainer.wait(0.5)
            trainer.send_signal(signal.SIGINT)
            assert trainer.communicate(timeout=30)[0] == "1\n"
            with pytest.raises(replayserve.Unreachable, match="no answer from"):
                server.client(timeout=0.3).datasets()
        finally:
            server.process.send_signal(signal.SIGCONT)


@in_both_places
def test_a_running_iterator_and_its_fork_both_go_on(pendulum):
    expected, batches = indices(pendulum.batches(512, seed=1), 400), pendulum.batches(512, seed=1)
    assert indices(batches, 30) == expected[:30]
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(indices(batches, 370) != expected[30:])
    )
    child.start()
    assert indices(batches, 370) == expected[30:]
    child.join()
    assert child.exitcode == 0


def test_resets_and_cut_off_replies_skip_and_repeat_nothing(server, pendulum):
    rng = random.Random(0)
    with Proxy(
        server.port, cut_after=lambda: rng.choice([0, 20, 70, 120, 5000, 1_500_000, 3_000_000, 5_000_000])
    ) as proxy:
        flaky = replayserve.Client(proxy.url, gather="server").dataset("pendulum").batches(256, seed=0)
        for found, expected in zip(islice(flaky, 2000), pendulum.batches(256, seed=0), strict=False):
            assert all(map(np.array_equal, found.as_dict().values(), expected.as_dict().values()))
    assert proxy.cuts > 10


def test_ten_kills_of_the_server_change_no_batch(serve, pendulum):
    server = serve("--demo")
    recipe, options = {"observation_normalize": "standard"}, {"seed": 3, "order": "shuffled", "n_steps": 3}
    disturbed = server.client().dataset("pendulum").view(**recipe).batches(8192, **options)
    undisturbed = pendulum.view(**recipe).batches(8192, **options)
    for _ in range(10):
        for found in islice(disturbed, 25):  # more than is fetched ahead
            oracle.assert_same(found, next(undisturbed))
        server.kill()
        server.start(wait=False)
    eventually(server.is_ready)
    resumed = server.client().dataset("pendulum").view(**recipe).batches(8192, order="shuffled", n_steps=3)
    resumed.load_state_dict(disturbed.state_dict())
    oracle.assert_same(next(resumed), next(undisturbed))


def test_an_iterator_stays_within_a_small_reply_limit(serve, pendulum):
    limited = serve("--demo", "--set=max_reply_bytes=50kB").client(gather="server").dataset("pendulum")
    assert indices(limited.batches(256, seed=0), 100) == indices(pendulum.batches(256, seed=0), 100)
    oracle.assert_same(limited.observations, pendulum.observations)


@in_both_places
def test_an_iterator_outlives_an_append_but_not_an_overwrite(client, name):
    dataset = client.create(name, **file_f())
    batches = dataset.batches(50, prefetch=0)
    dataset.append(**file_f())
    assert (next(batches).indices.max(), dataset.sample(200).indices.max()) == (5, 11)
    client.create(name, **file_f(rewards=np.zeros(8)), overwrite=True)
    with pytest.raises(replayserve.FingerprintMismatch, match="replaced"):
        next(batches)


def test_a_wrong_address_fails_with_its_cause():
    with pytest.raises(replayserve.Unreachable, match="refused"):
        replayserve.Client(f"127.0.0.1:{free_port()}", timeout=0.2).datasets()


def test_a_mix_keeps_its_ratio_in_every_slice_and_resumes(pendulum):
    def sources():
        return pendulum.batches(96, seed=0), pendulum.view(reward_shift=100.0).batches(32, seed=1, n_steps=2)

    with replayserve.mix(*sources()) as mixed, replayserve.mix(*sources()) as resumed:
        batch = next(mixed)
        assert (np.convolve(batch.sources, np.ones(4), "valid") == 1).all()
        for number, source in enumerate(sources()):
            oracle.assert_same(batch.rewards[batch.sources == number], next(source).rewards)
        assert (batch.intervals[batch.sources == 0] == 1).all()
        resumed.load_state_dict(mixed.state_dict())
        oracle.assert_same(next(resumed), next(mixed))


def test_a_mix_of_other_shapes_is_refused(client, pendulum):
    with pytest.raises(replayserve.InvalidRequest, match="observations cannot be joined"):
        next(replayserve.mix(pendulum.batches(2), client.dataset("pendulum-pixels").batches(2)))


def test_a_trainer_may_start_just_before_its_server(serve, monkeypatch):
    """How long a server takes to listen depends on the machine, so the next test has the default grace."""
    monkeypatch.setattr(retries, "FIRST_CONTACT_SECONDS", 240)
    assert len(serve("--demo", wait=False).client(timeout=240).dataset("pendulum")) == 250


@pytest.mark.parametrize("delay", [4.9, 7])
def test_a_server_that_has_never_answered_gets_five_seconds(server, monkeypatch, delay):
    """Time passes only in the client's pauses, and the port opens when they add up to `delay`."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(retries, "time", SimpleNamespace(monotonic=lambda: clock.now))
    with Proxy(server.port) as proxy, replayserve.Client(proxy.url) as early:

        def pause(seconds):
            clock.now += seconds
            if clock.now >= delay:
                proxy.listen()

        proxy.refuse()
        monkeypatch.setattr(early._transport._interrupter.interrupted, "wait", pause)
        if delay < 5:
            assert len(early.dataset("pendulum")) == 250
        else:
            with pytest.raises(replayserve.Unreachable, match=r"in 5\.0 s .*refused"):
                early.dataset("pendulum")
