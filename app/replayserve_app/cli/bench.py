"""`replayserve bench`: what a trainer on this machine would get from a server."""

import json
import statistics
import time
from typing import Annotated, Any

import typer

from replayserve import Client, Dataset
from replayserve._arrays.columns import image_shapes
from replayserve.errors import NotFound

from ..text import format_size, format_table
from .arguments import URL_HELP, AsJson, Token

_HEADINGS = "DATASET", "BATCH", "FRAMES", "BATCHES/S", "ROWS/S", "ON THE WIRE", "ONE CALL"


def bench(
    url: Annotated[str | None, typer.Argument(help=URL_HELP)] = None,
    dataset: Annotated[
        list[str] | None, typer.Option(help="By default each of the server's datasets.")
    ] = None,
    batch_size: Annotated[int | None, typer.Option(help="By default 256, or 32 for images.")] = None,
    n_frames: Annotated[int | None, typer.Option(help="By default 4 for images.")] = None,
    length: Annotated[int | None, typer.Option(help="Measure windows of this many steps.")] = None,
    device: Annotated[str | None, typer.Option(help="Deliver torch tensors on this device.")] = None,
    seconds: Annotated[float, typer.Option(min=0.01, help="Per dataset.")] = 2.0,
    token: Token = None,
    as_json: AsJson = False,
) -> None:
    """Measure the batch rate and the round trip over your own link."""
    results = []
    with Client(url, token) as client:
        names = dataset or [info.name for info in client.datasets()]
        if not names:
            raise NotFound(f"{client.url} has no datasets to measure; upload one, or serve with --demo")
        for name in names:
            handle = client.dataset(name)
            images = bool(image_shapes(handle.info.columns))
            options: dict[str, Any] = {"batch_size": batch_size or (32 if images else 256), "device": device}
            options |= {"n_frames": n_frames or (4 if images else 1)} | ({"length": length} if length else {})
            results.append({"dataset": name, **options, **_measure(client, handle, options, seconds)})
    print(json.dumps(results, indent=2) if as_json else format_table([_HEADINGS, *map(_table_row, results)]))


def _table_row(result: dict[str, Any]) -> tuple[object, ...]:
    rate, size = result["batches_per_second"], result["batch_size"]
    on_wire = format_size(result["wire_bytes_per_second"]) + "/s"
    one_call = f"{result['round_trip_seconds'] * 1000:.2f} ms"
    return result["dataset"], size, result["n_frames"], round(rate), round(rate * size), on_wire, one_call


def _measure(client: Client, dataset: Dataset, options: dict[str, Any], seconds: float) -> dict[str, float]:
    windows = "length" in options
    calls: list[float] = []
    while len(calls) < 3 or sum(calls) < seconds / 8:
        start = time.perf_counter()
        (dataset.sample_windows if windows else dataset.sample)(**options)
        calls.append(time.perf_counter() - start)

    def drain(duration: float) -> float:
        count, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < duration:
            next(batches)
            count += 1
        return count / elapsed

    with (dataset.window_batches if windows else dataset.batches)(**options) as batches:
        drain(seconds / 8)  # warm up, so that requests reach their full size and prefetched batches are used
        received, start = client.received_bytes, time.perf_counter()
        rate = drain(seconds * 3 / 4)
        wire_rate = (client.received_bytes - received) / (time.perf_counter() - start)
    return {
        "batches_per_second": rate,
        "wire_bytes_per_second": wire_rate,
        "round_trip_seconds": statistics.median(calls),
    }
