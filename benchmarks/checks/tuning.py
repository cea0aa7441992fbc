"""What each piece of the server's tuning earns: a server without it, beside one that has them all."""

import asyncio
import json
import multiprocessing
import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from benchmarks.checks.measuring import Figure, calls_per_second, interleaved, rate, write_v
from benchmarks.workloads import FIELDS, image_columns, write_d4rl
from tests.harness import Server

from replayserve import Client

ROUNDS = int(os.environ.get("ROUNDS", 15))
BURST_CLIENTS = 200
BURST_SECONDS = 1.5
EVERYTHING_ON = "everything on"
SINGLE_CALLS = "`sample(4096)`"
# The module, the name in it, and the value that switches the tuning off.
SWITCHES = {
    "With everything on, a second time": None,
    "With one listening descriptor in place of 64": ("replayserve_app.api.server", "_ACCEPTS_PER_TURN", "1"),
    "Without the pacer": ("replayserve_app.api.pacing", "_TURN_SECONDS", "1e9"),
    "With the system's congestion control in place of Reno": ("socket", "TCP_CONGESTION", "-1"),
    "Without the two-core rule": ("replayserve_app.api.replies", "_SCALE_WHEN_IDLE", "1"),
}
# It comes before the harness's `python -m replayserve_app`, and so drops those three arguments.
LAUNCHER = """
import sys, {0} as module
assert hasattr(module, "{1}")
module.{1} = {2}
del sys.argv[1:4]
from replayserve_app.cli import main
main()
"""


def _batches_per_second(client: Client, workload: str) -> float:
    dataset = client.dataset("i" if workload == "I" else "v")
    if workload == SINGLE_CALLS:
        return calls_per_second(partial(dataset.sample, 4096))
    if workload == "S":
        batches = dataset.window_batches(64, 20, fields=FIELDS)
    else:
        batches = dataset.batches(*{"V": [256], "I": [32]}[workload], n_frames=4, fields=FIELDS)
    with batches:
        return rate(batches)


async def _ask_forever(port: int) -> None:
    body = json.dumps({"batch_size": 256, "n_batches": 8, "fields": FIELDS})
    head = f"POST /v1/datasets/v/sample HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    reader, writer = await asyncio.open_connection("127.0.0.1", port, limit=1 << 20)
    while True:
        writer.write((head + body).encode())
        reply = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(reply.partition(b"content-length:")[2].split()[0]))


def _burst(port: int) -> None:
    async def arrive() -> None:
        clients = []
        for _ in range(BURST_CLIENTS):
            clients.append(asyncio.ensure_future(_ask_forever(port)))
            await asyncio.sleep(0)
        await asyncio.gather(*clients)

    with suppress(asyncio.TimeoutError):
        asyncio.run(asyncio.wait_for(arrive(), BURST_SECONDS))


def _slowest_probe_ms(server: Server) -> float:
    """Each probe has a new connection, as an orchestrator's has."""
    burst = multiprocessing.get_context("fork").Process(target=_burst, args=[server.port])
    burst.start()
    slowest = 0.0
    while burst.is_alive():
        start = time.perf_counter()
        assert server.http("GET", "/healthz").status == 200
        slowest = max(slowest, time.perf_counter() - start)
        time.sleep(0.02)
    assert burst.exitcode == 0
    return 1000 * slowest


def measure(folder: Path) -> Iterator[Figure]:
    write_d4rl(folder / "i.hdf5", image_columns())
    # One store, so that every server maps the same pages.
    arguments = write_v(folder), folder / "i.hdf5", f"--data-dir={folder / 'store'}"
    with ExitStack() as stack:
        servers = {}
        for number, (name, switch) in enumerate(({EVERYTHING_ON: None} | SWITCHES).items()):
            prefix = [sys.executable, "-c", LAUNCHER.format(*switch)] if switch else []
            servers[name] = Server(folder / f"server-{number}", *arguments, prefix=prefix).start()
            stack.callback(servers[name].stop)
        clients = {
            name: stack.enter_context(server.client(gather="server")) for name, server in servers.items()
        }
        rates = {
            workload: interleaved(
                {name: partial(_batches_per_second, client, workload) for name, client in clients.items()},
                ROUNDS,
            )
            for workload in ("V", "S", "I", SINGLE_CALLS)
        }
        probes = interleaved({name: partial(_slowest_probe_ms, each) for name, each in servers.items()}, 7)
    for name in SWITCHES:
        shares = ", ".join(f"{key} {each[name] / each[EVERYTHING_ON]:.2f}" for key, each in rates.items())
        yield Figure(name, probes[name], f"rates: {shares}", unit=" ms")
