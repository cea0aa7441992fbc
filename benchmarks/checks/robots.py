"""Workload R beside LeRobot's own loaders, and what importing it costs. It needs `install_peers.sh lerobot`.

Set `ROBOT_FOLDER` to keep the recorded dataset between runs.
"""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import psutil
from benchmarks.checks.measuring import Figure, PeakMemory, interleaved, seconds_of, serving
from tests import real_lerobot
from tests.harness import Server, environment

PROGRAM = [real_lerobot.PYTHON, Path(__file__).parents[1] / "contenders" / "lerobot_loaders.py"]
SECONDS = 1.5
STORAGES = ("raw", "zstd", "jpeg", "source")
THEIRS = {
    "torchcodec, uint8": {"backend": "torchcodec", "uint8": True, "workers": 0},
    "torchcodec, uint8, 2 workers": {"backend": "torchcodec", "uint8": True, "workers": 2},
    "torchcodec, float32": {"backend": "torchcodec", "uint8": False, "workers": 0},
    "PyAV, float32": {"backend": "pyav", "uint8": False, "workers": 0},
}
# By storage, place of gathering and whether frames stay uint8: the least multiple of LeRobot's best.
OURS = {
    ("raw", "trainer", True): 50,
    ("raw", "server", True): 12,
    ("raw", "trainer", False): None,
    ("zstd", "trainer", True): None,
    ("jpeg", "trainer", True): 5,
    ("jpeg", "server", True): 5,
    ("source", "trainer", True): 1.3,
    ("source", "server", True): 1.3,
}


def measure(folder: Path) -> Iterator[Figure]:
    # One thread each, since torch's idle threads spin, which would count against LeRobot most.
    variables = environment(OMP_NUM_THREADS="1", **real_lerobot.variables(folder / "cache"))
    r = Path(os.environ.get("ROBOT_FOLDER") or folder / "r")
    if not r.exists():
        subprocess.run([*PROGRAM, "record", r], env=variables, check=True, capture_output=True)
    with serving(folder / "server") as server, server.client() as client:
        datasets = {storage: client.upload(storage, r, image_storage=storage) for storage in STORAGES}
        yield from _loading(server, r, variables)
        source_bytes = sum(path.stat().st_size for path in r.rglob("*") if path.is_file())
        for storage, dataset in datasets.items():
            size, most = dataset.info.nbytes, 1.2 if storage == "source" else None
            detail = f"{size / 1e6:,.0f} against {source_bytes / 1e6:,.0f} MB"
            yield Figure(
                f"Size as `{storage}`, in sizes of the folder", size / source_bytes, detail, at_most=most
            )
        tenfold = datasets["source"].copy("tenfold")
        for _ in range(9):
            tenfold.extend(datasets["source"])
        tenfold.dump(folder / "ten", "lerobot")
    shutil.rmtree(folder / "server")
    yield from _importing(folder, r, folder / "ten")


def _cpu_seconds(*pids: int) -> float:
    families = (each for pid in pids for each in [psutil.Process(pid), *psutil.Process(pid).children(True)])
    return sum(sum(process.cpu_times()[:2]) for process in families)


def _loading(server: Server, r: Path, variables: dict[str, str]) -> Iterator[Figure]:
    contenders: dict[object, dict[str, object]] = dict(THEIRS)
    for key in OURS:
        contenders[key] = {"url": server.url, **dict(zip(("name", "gather", "uint8"), key, strict=True))}

    def samples_per_cpu_second(worker: subprocess.Popen[str], pids: list[int]) -> float:
        before = _cpu_seconds(*pids)
        print(SECONDS, file=worker.stdin, flush=True)
        samples, spent = int(worker.stdout.readline()), _cpu_seconds(*pids)
        # What is being made ahead counts too, since this round began with as much that was ready.
        while time.sleep(0.1) or spent < (spent := _cpu_seconds(*pids)) - 0.015:
            pass
        return samples / (spent - before)

    with ExitStack() as stack:
        measures = {}
        for key, contender in contenders.items():
            command, pipes = (
                [*PROGRAM, "load", r, json.dumps(contender)],
                dict.fromkeys(("stdin", "stdout"), subprocess.PIPE),
            )
            worker = stack.enter_context(subprocess.Popen(command, env=variables, text=True, **pipes))
            pids = [worker.pid] + [server.process.pid] * (key in OURS)
            measures[key] = partial(samples_per_cpu_second, worker, pids)
            measures[key]()  # to warm up
        rates = interleaved(measures)
    for label in THEIRS:
        yield Figure(f"LeRobot with {label}", rates[label], unit=" samples per CPU-second")
    best = max(rates[label] for label in THEIRS)
    for (storage, gather, is_uint8), least in OURS.items():
        rate, dtype = rates[storage, gather, is_uint8], "uint8" if is_uint8 else "float32"
        measure = f'`{storage}`, `gather="{gather}"`, {dtype}, in multiples of LeRobot\'s best'
        yield Figure(measure, rate / best, f"{rate:,.0f} samples per CPU-second", at_least=least)


def _importing(folder: Path, r: Path, ten: Path) -> Iterator[Figure]:
    """Whole runs of `replayserve serve`, from its launch until it is ready."""
    for storage in ("raw", "jpeg", "source"):
        seconds, megabytes = {}, 0.0
        for path in (r, ten):
            server = Server(folder / "importing", path, f"--option=image_storage={storage}")
            with PeakMemory(lambda server=server: server.process and server.process.pid) as peak:
                seconds[path] = seconds_of(server.start)
            server.stop()
            megabytes = max(megabytes, peak.megabytes)
            shutil.rmtree(folder / "importing")
        detail = f"{seconds[ten]:.0f} against {seconds[r]:.1f} s"
        yield Figure(
            f"Importing 10 R as `{storage}`, in imports of R", seconds[ten] / seconds[r], detail, at_most=10
        )
        yield Figure(f"Peak anonymous memory of those as `{storage}`", megabytes, at_most=1000, unit=" MB")
