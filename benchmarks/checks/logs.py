"""Logs of ten million steps as Parquet and CSV, beside those of one million. Needs 10 GB of free disk."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from benchmarks.checks.measuring import Figure

SMALL, LARGE, BLOCK, EPISODE, WIDTH = 1_000_000, 10_000_000, 200_000, 1000, 11
# What `serve` does to a file, without the server that would then map the result.
IMPORT = """
import sys
from pathlib import Path
from replayserve_app.datasets.imports import Imports
from replayserve_app.formats import ReaderOptions
from replayserve_app.store.generation import Generation
stored = Generation.open(Imports(Path(sys.argv[2])).of_file(Path(sys.argv[1]), ReaderOptions()))
assert stored.describe(stored.latest)["total_episodes"] == int(sys.argv[3])
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def _block(start: int, environments: int) -> pa.Table:
    random = np.random.default_rng(start)
    states = random.normal(size=(BLOCK // EPISODE, EPISODE + 1, WIDTH)).astype(np.float32)
    rows = start + np.arange(BLOCK)
    columns = {"episode_id": rows // EPISODE, "step": rows % EPISODE}
    for name, values in (("state", states[:, :-1]), ("next_state", states[:, 1:])):
        columns |= {f"{name}_{i}": values[..., i].ravel() for i in range(WIDTH)}
    columns |= {
        name: random.normal(size=BLOCK).astype(np.float32) for name in ("action_0", "action_1", "reward")
    }
    columns |= {"terminated": np.zeros(BLOCK, bool), "truncated": rows % EPISODE == EPISODE - 1}
    order = np.arange(BLOCK).reshape(-1, environments, EPISODE).swapaxes(1, 2).ravel()
    return pa.table(columns).take(order)


def _write(path: Path, steps: int, environments: int) -> None:
    opener = pyarrow.csv.CSVWriter if path.suffix == ".csv" else pyarrow.parquet.ParquetWriter
    with opener(path, _block(0, environments).schema) as writer:
        for start in range(0, steps, BLOCK):
            writer.write_table(_block(start, environments))


def _imported(path: Path, steps: int, environments: int) -> tuple[float, float, float]:
    """Seconds, peak resident megabytes and the file's gigabytes."""
    _write(path, steps, environments)
    os.sync()
    store, start = path.with_name("store"), time.perf_counter()
    command = [sys.executable, "-c", IMPORT, path, store, str(steps // EPISODE)]
    peak = subprocess.run(command, check=True, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL).stdout
    result = time.perf_counter() - start, int(peak) * 1024 / 1e6, path.stat().st_size / 1e9
    shutil.rmtree(store)
    path.unlink()
    return result


def measure(folder: Path) -> Iterator[Figure]:
    for what, name, environments in [
        ("Parquet", "log.parquet", 1),
        ("CSV", "log.csv", 1),
        ("Parquet, with 8 environments interleaved", "log.parquet", 8),
    ]:
        small, _, _ = _imported(folder / name, SMALL, environments)
        large, peak, size = _imported(folder / name, LARGE, environments)
        yield Figure(
            f"Peak resident memory for ten million steps of {what}",
            peak,
            f"{size:.1f} GB file",
            at_most=1000,
            unit=" MB",
        )
        yield Figure(
            "Time for that, relative to one million",
            large / small,
            f"{large:.0f} s and {small:.1f} s",
            at_most=11,
        )
