"""Importing V, and ten times V."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import h5py
from benchmarks.checks.measuring import Figure, PeakMemory, interleaved, rate, seconds_of, serving, write_v
from benchmarks.workloads import vector_columns, write_d4rl
from tests.harness import Server

from replayserve_app.datasets.imports import Imports
from replayserve_app.formats import ReaderOptions


def _plain_copy(path: Path, folder: Path) -> None:
    folder.mkdir()
    with h5py.File(path) as file:
        for name, column in file.items():
            with (folder / name).open("wb") as out:
                out.write(column[:].data)
                out.flush()
                os.fsync(out.fileno())


def measure(folder: Path) -> Iterator[Figure]:
    v, ten = write_v(folder), folder / "ten.hdf5"
    write_d4rl(ten, vector_columns(10_000_000))
    os.sync()
    out = folder / "out"

    def timed(path: Path, plain: bool = False) -> float:
        seconds = seconds_of(
            lambda: _plain_copy(path, out) if plain else Imports(out).of_file(path, ReaderOptions())
        )
        shutil.rmtree(out)
        return seconds

    times = interleaved(
        {
            "plain": lambda: timed(v, True),
            "v": lambda: timed(v),
            "plain ten": lambda: timed(ten, True),
            "ten": lambda: timed(ten),
        }
    )
    detail = f"{times['v']:.2f} against {times['plain']:.2f} s"
    yield Figure(
        "Importing V, in plain h5py reads with synced writes", times["v"] / times["plain"], detail, at_most=4
    )
    yield Figure(
        "Importing 10 V, in imports of V", times["ten"] / times["v"], f"{times['ten']:.2f} s", at_most=10
    )
    yield Figure(
        "A plain read and synced write of 10 V, in those of V",
        times["plain ten"] / times["plain"],
        f"{times['plain ten']:.2f} s",
    )

    server = Server(folder / "ten", ten)
    with PeakMemory(lambda: server.process and server.process.pid) as peak:
        first = seconds_of(server.start)
        server.stop()
        again = seconds_of(server.start)
        with server.client(gather="server").dataset("ten").batches(256) as batches:
            rate(batches)
        server.client().dataset("ten").compute_stats()
    server.stop()
    yield Figure(
        "From launch to ready on 10 V, the second time", again, f"{first:.1f} s the first", unit=" s"
    )
    yield Figure(
        "Peak anonymous memory on 10 V: import, batches, statistics", peak.megabytes, at_most=400, unit=" MB"
    )

    with serving(folder / "ten", v, ten) as both, both.client(gather="server") as client:
        streams = {name: client.dataset(name).batches(256) for name in ("v", "ten")}
        rates = interleaved(
            {name: lambda batches=batches: rate(batches) for name, batches in streams.items()}
        )
    detail = f"{rates['ten']:,.0f} against {rates['v']:,.0f} batches/s"
    yield Figure(
        "Batch rate on 10 V, as a share of that on V", rates["ten"] / rates["v"], detail, at_least=0.5
    )
