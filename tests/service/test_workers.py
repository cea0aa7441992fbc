import itertools

import psutil
import pytest

import replayserve
from formats.support import file_f
from harness import eventually, run_cli


def test_workers_share_one_store_and_one_count(serve):
    server = serve("--demo", "--workers=2")
    workers = eventually(
        lambda: (
            (
                found := [
                    child
                    for child in psutil.Process(server.process.pid).children()
                    if child.net_connections()
                ]
            )[1:]
            and found
        )
    )

    def on_each(call):
        """With the other worker stopped, a new connection can only reach this one."""
        results = []
        for other in workers:
            other.suspend()
            try:
                results.append(call())
            finally:
                other.resume()
        return results

    server.client().create("growing", **file_f())
    links = on_each(lambda: server.http("GET", "/v1/datasets/growing/export-link").json["link"])
    assert on_each(lambda: server.http("GET", f"/{links.pop()}").status) == [200, 200]  # each has the other's
    on_each(lambda: server.client().dataset("growing").append(**file_f()))
    first, second = on_each(
        lambda: server.http("POST", "/v1/datasets/growing/sample", {"batch_size": 9, "seed": 0})
    )
    assert first.body == second.body and first.frame[0]["total_items"] == 18
    eventually(lambda: on_each(lambda: server.metric("replayserve_batches_total")) == [2, 2])
    counters = ["replayserve_cache_hits_total", "replayserve_cache_misses_total", "process_cpu_seconds_total"]
    scrapes = [found for _ in range(3) for found in on_each(lambda: list(map(server.metric, counters)))]
    assert (
        all(list(values) == sorted(values) for values in zip(*scrapes, strict=True)) and scrapes[-1][1] >= 2
    )

    def report_and_read():
        server.http("POST", "/v1/datasets/pendulum/pace", {"trainer": str(next(trainers) % 2), "batches": 5})
        return sum(rate["batches"] for rate in server.http("GET", "/v1/rates").json["rates"])

    trainers = itertools.count()  # each worker hears from one of two
    eventually(lambda: on_each(report_and_read) == [10, 10])
    server.client().delete("growing")
    assert on_each(lambda: server.http("GET", "/v1/datasets/growing").status) == [404, 404]
    eventually(
        lambda: not any("growing" in mapped.path for worker in workers for mapped in worker.memory_maps())
    )
    with pytest.raises(replayserve.InvalidRequest, match="one worker"):
        server.client().create_buffer("b", 8)
    assert server.stop() == 0
    assert not psutil.wait_procs(workers, 30)[1]


def test_cuda_needs_one_worker():
    assert "one worker" in run_cli("serve", "--workers=2", "--device=cuda").stderr
