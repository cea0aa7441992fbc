"""Each way of getting batches onto a GPU, beside sampling with NumPy or with torch on that GPU."""

import os
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import torch
from benchmarks.checks.measuring import Figure, interleaved, rate, seconds_of, serving, write_i, write_v
from benchmarks.contenders import numpy_arrays, run_starts
from benchmarks.workloads import FIELDS, WORKLOADS, Workload

from replayserve import Client

DEVICE = os.environ.get("DEVICE", "cuda")  # "cpu" tries this script where there is no GPU


def _batches(client: Client, workload: Workload, gather: str, device: str | None = None) -> Iterator[object]:
    dataset = client.dataset("i" if workload.images else "v")
    options = {"fields": FIELDS, "gather": gather, "device": device}
    if workload.window_length:
        return dataset.window_batches(workload.batch_size, workload.window_length, **options)
    return dataset.batches(workload.batch_size, n_frames=workload.n_frames, **options)


def _indexed(workload: Workload) -> Iterator[object]:
    """A torch buffer on the device, indexed for each batch. It is spared padding, as NumPy is."""
    columns = {name: torch.from_numpy(rows).to(DEVICE) for name, rows in workload.columns().items()}
    length = workload.window_length or workload.n_frames
    starts = torch.from_numpy(run_starts(len(columns["rewards"]), length + workload.images)).to(DEVICE)
    offsets = torch.arange(length, device=DEVICE)
    while True:
        rows = torch.randint(len(starts), (workload.batch_size,), device=DEVICE)
        if length > 1:
            rows = starts[rows, None] + offsets
        if workload.images:
            frames, last = columns["observations"][:, 0], rows[:, -1]
            yield [
                frames[rows],
                frames[rows + 1],
                *(columns[name][last] for name in ("actions", "rewards", "terminals")),
            ]
        else:
            yield [columns[name][rows] for name in FIELDS]


def _finished_rate(batches: Iterator[object]) -> float:
    """Batches per second, counting a GPU's queued work only once it has run."""
    wait = torch.cuda.synchronize if DEVICE == "cuda" else lambda: None
    count = round(rate(batches, 0.1) * 0.4) + 1
    wait()
    return count / seconds_of(lambda: (deque(islice(batches, count), 0), wait()))


def _moved(workload: Workload) -> Iterator[object]:
    for batch in numpy_arrays.batches(workload, take=True):
        yield [torch.from_numpy(field).to(DEVICE) for field in batch]


def _ratio(measure: str, rates: dict[str, float], first: str, second: str) -> Figure:
    return Figure(
        measure, rates[first] / rates[second], f"{rates[first]:,.0f} against {rates[second]:,.0f} a second"
    )


def measure(folder: Path) -> Iterator[Figure]:
    files, server_device = (write_v(folder), write_i(folder)), "cuda" if DEVICE == "cuda" else "torch-cpu"
    with (
        serving(folder / "cpu", *files) as cpu_server,
        serving(folder / "cuda", *files, f"--device={server_device}") as cuda_server,
    ):
        for name in ("V", "V4096", "S", "I"):
            with cpu_server.client() as cpu, cuda_server.client() as cuda:
                workload = WORKLOADS[name]
                streams = {
                    "cpu": _batches(cpu, workload, "server"),
                    "cuda": _batches(cuda, workload, "server"),
                }
                streams |= {
                    place: _batches(cpu, workload, place, DEVICE) for place in ("server", "trainer", "device")
                }
                streams |= {"numpy": _moved(workload), "torch": _indexed(workload)}
                rates = interleaved({key: partial(_finished_rate, each) for key, each in streams.items()}, 5)
            figure = _ratio(
                f'{name}: `gather="device"` over a torch buffer on the GPU', rates, "device", "torch"
            )
            figure.at_least = {"V": 3, "I": 1}.get(name)
            yield figure
            for place in ("trainer", "server"):
                yield _ratio(
                    f'{name}: `gather="{place}"` over NumPy `take` and `.to("cuda")`', rates, place, "numpy"
                )
            yield _ratio(f"{name}: `--device cuda` over `--device cpu`", rates, "cuda", "cpu")
