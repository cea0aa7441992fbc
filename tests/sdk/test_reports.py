"""The reports by which iterators tell the server their pace."""

import json
import multiprocessing
import time

import pytest

from harness import eventually
from sdk.gateway import Exchange, answering


def is_report(exchange):
    return exchange.target.endswith("/pace")


def draws(gateway):
    return [exchange for exchange in gateway.seen if exchange.target.endswith("/sample")]


def treat_reports(gateway, treat):
    gateway.usual = lambda exchange: (treat if is_report(exchange) else Exchange.relay)(exchange)


def test_a_server_that_refuses_reports_is_left_to_count_requests(gateway):
    treat_reports(gateway, answering(404))
    batches = gateway.client().dataset("pendulum").batches(8, gather="server", prefetch=2)
    next(batches)
    assert draws(gateway)[0].headers["X-Pace-Reported"]
    eventually(lambda: next(batches) and not draws(gateway)[-1].headers["X-Pace-Reported"])


def test_a_stalled_report_holds_up_neither_batches_nor_closing(gateway, client):
    treat_reports(gateway, Exchange.stall)
    batches, direct = (
        each.dataset("pendulum").batches(8, seed=0, gather="server", prefetch=prefetch)
        for each, prefetch in ((gateway.client(), 2), (client, 0))
    )

    def goes_on():
        assert next(batches).indices.tolist() == next(direct).indices.tolist()
        return True

    eventually(lambda: goes_on() and any(map(is_report, gateway.seen)))
    assert all(goes_on() for _ in range(20))
    threads = list(batches._threads._threads)
    batches.close()
    assert not any(thread.is_alive() for thread in threads)


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_child_process_is_one_trainer_through_its_iterators_and_reports_its_end(gateway):
    dataset = gateway.client().dataset("pendulum")

    def train():
        for _ in range(8):
            with dataset.batches(8, gather="server", prefetch=1) as batches:
                next(batches)
                time.sleep(0.15)

    def train_and_tell_whether_heard():
        child = multiprocessing.get_context("fork").Process(target=train)
        gateway.seen.clear()
        child.start()
        child.join()
        assert child.exitcode == 0
        reports = [json.loads(exchange.body()) for exchange in gateway.seen if is_report(exchange)]
        assert len({report["trainer"] for report in reports}) <= 1
        return any(report["until"] == report["end"] for report in reports)

    eventually(train_and_tell_whether_heard, 60)  # a child that is starved of time leaves without a word


def test_a_report_is_checked_and_a_deleted_buffer_takes_its_rates_along(server, client, name):
    def report(kind, **fields):
        return server.http("POST", f"/v1/{kind}/{name}/pace", {"trainer": "a", "batches": 5} | fields)

    def listed():
        return [rate for rate in server.http("GET", "/v1/rates").json["rates"] if rate["name"] == name]

    assert report("datasets").status == report("buffers").status == 404
    buffer = client.create_buffer(name, 10, durable=False)
    for key, value in {"batches": float("nan"), "bytes": -1, "trainer": "", "end": -4, "other": 1}.items():
        refusal = report("buffers", **{key: value})
        assert refusal.status == 422 and key in refusal.json["detail"]
    rates = eventually(lambda: report("buffers", bytes=7) and listed())
    assert rates == [{"kind": "buffer", "name": name, "batches": 5, "bytes": 7, "added": 0}]
    buffer.delete()
    client.create_buffer(name, 10, durable=False)
    assert listed() == []
