"""A stalled connection is given up for another, and a slow one is not.

A stall here lasts for ever, and a client gives up after a try that spent its whole `timeout`. So a call that
succeeds has left the stalled connection early, and no test needs to look at a clock for that.
"""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest

import oracle
import replayserve
from harness import eventually
from proxy import Fault, Proxy
from replayserve._http import retries
from sdk.gateway import Exchange, encoded, head, reply

STEP = {"observations": [0.0], "actions": 0, "rewards": 1.0, "terminals": True, "next_observations": [1.0]}


def stalling(where):
    def stall(exchange):
        if where == "in the head":
            exchange.send(b"HTTP/1.1 200 OK\r\nContent-")
        elif where == "error":
            exchange.send(reply(422, b'{"code": "invalid_request", "detail": "never whole"}')[:-9])
        elif where != "before the head":
            start, body = encoded(exchange.forward(), where)
            exchange.send(start + body[: len(body) // 2])
        exchange.stall()

    return stall


@pytest.mark.parametrize(
    "where", ["before the head", "in the head", "plain", "zstd", "chunked", "close", "error"]
)
def test_a_stalled_reply_is_fetched_again(gateway, reader, where):
    read = reader(gateway.client(timeout=6))
    gateway.script.append(stalling(where))
    read()
    assert not gateway.script


def test_stalls_are_retried_over_tls_and_at_first_contact(tls_gateway, certificate, reader, monkeypatch):
    monkeypatch.setattr(retries, "FIRST_CONTACT_SECONDS", 0.1)
    tls_gateway.script.append(Exchange.stall)
    read = reader(tls_gateway.client(timeout=6, verify=certificate))
    tls_gateway.script.append(stalling("plain"))
    read()
    assert not tls_gateway.script


@pytest.mark.parametrize("where", ["before the head", "zstd", "chunked", "error"])
def test_lasting_stalls_end_in_unreachable(gateway, reader, where):
    read = reader(gateway.client(timeout=0.6))
    gateway.usual = stalling(where)
    with pytest.raises(replayserve.Unreachable, match="went silent"):
        read()


def test_a_body_that_stalls_while_it_is_sent_is_sent_again(gateway, sender):
    send = sender(gateway.client(timeout=9))
    gateway.script.append(lambda exchange: (exchange.send(head(100, {})), exchange.stall()))
    send()
    assert not gateway.script


def test_the_limit_is_on_silence_and_not_on_the_whole_transfer(gateway, reader):
    def trickle(exchange):
        whole = b"".join(encoded(exchange.forward(), "plain"))
        for start in range(0, len(whole), size := len(whole) // 30):
            exchange.send(whole[start : start + size])
            time.sleep(0.05)

    read = reader(gateway.client(timeout=1))
    gateway.usual = trickle
    read()


def test_a_slow_server_is_waited_for_and_then_expected_to_be_slow(gateway, reader):
    read = reader(gateway.client(timeout=3))
    gateway.usual = lambda exchange: (time.sleep(1.5), exchange.relay())
    read()
    tries = len(gateway.seen)
    read()
    assert len(gateway.seen) == tries + 1


@pytest.mark.parametrize("timeout", [0.1, 1, 5, 17, 60, 100, 3600])
@pytest.mark.parametrize("outage", [0, 0.5, 0.9])
def test_whatever_takes_less_than_the_timeout_succeeds(monkeypatch, timeout, outage):
    """The server is down for a share of the timeout, and then needs nearly all the rest for each try."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(retries, "time", SimpleNamespace(monotonic=lambda: clock.now))
    schedule = retries.Retries(timeout, 0, None, 0)
    assert schedule.silence <= 2
    while clock.now < outage * timeout:
        clock.now += schedule.pause_after(ConnectionRefusedError(), None, reached=True)
    work = 0.99 * (timeout - clock.now)
    while schedule.silence < work:
        clock.now += schedule.silence
        pause = schedule.pause_after(TimeoutError(), None, reached=True)
        assert pause is not None
        clock.now += pause
    assert clock.now + work <= 2 * timeout


def test_a_whole_dataset_call_is_patient_until_the_head_but_not_after_it(gateway, tmp_path):
    dataset = gateway.client(timeout=3).dataset("pendulum")
    gateway.script.append(lambda exchange: (time.sleep(3.5), exchange.relay()))
    assert dataset.compute_stats() and len(gateway.seen) == 2
    gateway.script.append(stalling("plain"))
    assert dataset.dump(tmp_path / "dump.h5").stat().st_size == len(gateway.seen[-1].forward().body)


@pytest.mark.parametrize("timeout", [None, 3600])
def test_a_draw_that_may_wait_gets_over_a_stall(gateway, client, name, timeout):
    buffer = gateway.client(timeout=6).create_buffer(name, 8, min_size=1)
    gateway.script.extend([Exchange.relay, Exchange.stall])
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(buffer.sample, 4, timeout=timeout)
        eventually(lambda: len(gateway.seen) >= 5 or waiting.done())
        client.buffer(name).add(**STEP)
        assert len(waiting.result()) == 4


def test_an_add_that_may_wait_gets_over_a_stall_and_is_stored_once(gateway, client, name):
    buffer = gateway.client(timeout=6).create_buffer(name, 8, samples_per_insert=4, slack=2)
    buffer.add(**STEP)
    gateway.script.extend([Exchange.relay, Exchange.stall])
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(buffer.add, **STEP)
        eventually(lambda: len(gateway.seen) >= 6 or waiting.done())
        client.buffer(name).sample(4)
        assert waiting.result().ids.tolist() == [1] and len(buffer) == 2


def test_a_calls_own_timeout_covers_a_server_that_is_busy_with_the_buffer(gateway, name):
    """While a buffer is stored as a dataset, the server does not even answer that a wait has run out."""
    buffer, idle = gateway.client(timeout=0.6).create_buffer(name, 8), threading.Event()
    gateway.usual = lambda exchange: (exchange.body(), idle.wait(), exchange.relay())
    threading.Timer(2.5, idle.set).start()
    assert buffer.add(**STEP, timeout=60).ids.tolist() == [0]
    assert len(buffer) == 1


def test_timeout_comes_only_when_the_whole_wait_is_over(client, name):
    buffer, started = client.create_buffer(name, 8, min_size=2), time.monotonic()
    with pytest.raises(replayserve.Timeout, match="min_size is 2"):
        buffer.sample(1, timeout=1)
    assert time.monotonic() - started >= 1
    with pytest.raises(replayserve.Timeout):
        buffer.sample(1, timeout=0)
    for bad in (-1, "soon", float("nan")):
        with pytest.raises(replayserve.InvalidRequest):
            buffer.sample(1, timeout=bad)


def test_a_limited_buffer_with_nothing_to_give_is_not_waited_for(client, name):
    buffer = client.create_buffer(name, 8, samples_per_insert=1)
    with pytest.raises(replayserve.InvalidRequest, match="it is empty"):
        buffer.sample(1)


@pytest.mark.parametrize("where", ["before the head", "plain", "close"])
def test_closing_the_client_ends_another_threads_call(gateway, reader, where, monkeypatch):
    monkeypatch.setattr(retries, "_LEAST_SILENCE", 1000)
    client, stalled = gateway.client(timeout=3600), threading.Event()
    read = reader(client)
    gateway.usual = lambda exchange: (stalled.set(), stalling(where)(exchange))
    with ThreadPoolExecutor() as pool:
        call = pool.submit(read)
        assert stalled.wait(30)
        time.sleep(0.1)
        client.close()
        with pytest.raises(replayserve.Closed):
            call.result(30)


def random_faults(seed, request_bytes, reply_bytes):
    """Every kind of fault in every round, shuffled and at random points. Each connection gets one."""
    rng = random.Random(seed)
    while True:
        faults = [Fault("answer", status=status) for status in (429, 502, 503)]
        for direction, most in (("request", request_bytes), ("reply", reply_bytes)):
            for kind in ("stall", "cut", "delay", "refuse"):
                # Some fall in the first head, and the others anywhere in the next few exchanges.
                after = rng.randrange(rng.choice([200, most, most, most]))
                faults.append(Fault(kind, direction, after, seconds=rng.uniform(0.01, 0.1)))
        rng.shuffle(faults)
        yield from faults


@pytest.mark.parametrize("seed", [0, 1])
def test_a_faulty_network_changes_no_batch_and_stores_each_step_once(server, client, name, seed, monkeypatch):
    monkeypatch.setattr(retries, "_MOST_FIRST_SILENCE", 0.2)
    monkeypatch.setattr(retries, "FIRST_CONTACT_SECONDS", 120)
    client.create_buffer(name, 100_000)

    deadline = time.monotonic() + 280  # a test's own time limit cannot end these threads

    def has_seen_every_fault(proxy):
        assert time.monotonic() < deadline, proxy.faults
        return len(proxy.faults) == 11

    def train(proxy, remote):
        options = {"seed": seed, "order": "shuffled", "n_steps": 3, "prefetch": 8}
        direct = client.dataset("pendulum").batches(256, **options)
        gather = "trainer" if seed else "server"
        with direct, remote.dataset("pendulum").batches(256, gather=gather, **options) as batches:
            while not has_seen_every_fault(proxy):
                for batch in islice(batches, 20):
                    oracle.assert_same(batch, next(direct))

    def act(proxy, remote):
        steps = 0
        with remote.buffer(name).writer(batch_size=4) as writer:
            while not has_seen_every_fault(proxy):
                for step in range(steps, steps := steps + 10):
                    writer.add([step], 0, 1.0, terminals=step % 10 == 9, next_observations=[step + 1])
                writer.flush()
        return steps

    def through_faults(role, *sizes):
        faults, lock = random_faults(seed, *sizes), threading.Lock()

        def next_fault():
            with lock:
                return next(faults)

        with (
            Proxy(server.port, fault=next_fault) as proxy,
            replayserve.Client(proxy.url, timeout=120) as remote,
        ):
            return role(proxy, remote)

    with ThreadPoolExecutor() as pool:
        trainer, actor = (
            pool.submit(through_faults, train, 2000, 300_000),
            pool.submit(through_faults, act, 6000, 3000),
        )
        trainer.result()
        steps = actor.result()
    stored = client.buffer(name).to_dataset(name)
    oracle.assert_same(stored.observations.ravel(), np.arange(steps))
    assert [episode.length for episode in stored] == [10] * (steps // 10)
