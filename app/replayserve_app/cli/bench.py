"""`replayserve bench`: what a trainer on this machine would get from a server."""

import json
import statistics
import time
from collections.abc import Iterator
from math import prod
from typing import Annotated, Any

import typer

from replayserve import BatchIterator, Client, Dataset
from replayserve._arrays.columns import image_shapes
from replayserve.errors import NotFound, TooLarge

from ..text import format_size, format_table, printable
from .arguments import URL_HELP, AsJson, Token

_HEADINGS = "DATASET", "BATCH", "FRAMES", "BATCHES/S", "ROWS/S", "ON THE WIRE", "ONE CALL", "GATHER"
_MOST_STACKED_BYTES = 256 << 20  # stacks from a robot's cameras would be too large for a reply
_GATHER_HELP = "server, trainer or device; may be repeated. By default, each that needs no download."


def bench(
    url: Annotated[str | None, typer.Argument(help=URL_HELP)] = None,
    dataset: Annotated[
        list[str] | None, typer.Option(help="By default each of the server's datasets.")
    ] = None,
    batch_size: Annotated[int | None, typer.Option(help="By default 256, or 32 for images.")] = None,
    n_frames: Annotated[
        int | None, typer.Option(help="By default 4 for images, unless they are large.")
    ] = None,
    length: Annotated[int | None, typer.Option(help="Measure windows of this many steps.")] = None,
    device: Annotated[str | None, typer.Option(help="Deliver torch tensors on this device.")] = None,
    seconds: Annotated[float, typer.Option(min=0.01, help="Per dataset and place of gathering.")] = 2.0,
    token: Token = None,
    as_json: AsJson = False,
    gather: Annotated[list[str] | None, typer.Option(help=_GATHER_HELP)] = None,
) -> None:
    """Measure the batch rate and the round trip over your own link, for each place of gathering."""
    results = []
    with Client(url, token) as client:
        names = dataset or [info.name for info in client.datasets()]
        if not names:
            raise NotFound(f"{client.url} has no datasets to measure; upload one, or serve with --demo")
        for name in names:
            handle = client.dataset(name)
            images = sum(map(prod, image_shapes(handle.info.columns).values()))  # their bytes in one step
            options: dict[str, Any] = {"batch_size": batch_size or (32 if images else 256), "device": device}
            stacked_bytes = 2 * 4 * images * options["batch_size"]  # with the next observations
            options["n_frames"] = n_frames or (4 if 0 < stacked_bytes <= _MOST_STACKED_BYTES else 1)
            options |= {"length": length} if length else {}
            results.append({"dataset": name, **options, **_compare(client, handle, options, gather, seconds)})
    if as_json:
        print(json.dumps(results, indent=2))
        return
    print(format_table([_HEADINGS, *(row for result in results for row in _table_rows(result))]))
    skipped = [each for result in results for each in result["skipped"].items()]
    for place, cause in dict.fromkeys(skipped):
        print(printable(f"Gathering in the {place} was not measured: {cause}"))


def _compare(
    client: Client, dataset: Dataset, options: dict[str, Any], asked: list[str] | None, seconds: float
) -> dict[str, Any]:
    """Each place's figures, beside those of the first one asked for, or else of the one that "auto" takes."""
    usual = _batches(dataset, {**options, "gather": asked[0] if asked else "auto"}).gather
    skipped = {}
    if not asked and usual == "server":
        skipped["trainer"] = "it needs a mirror, which --gather trainer downloads"
    if not asked and not options["device"]:
        skipped["device"] = "it needs --device"
    elif skipped:
        skipped["device"] = "it needs a mirror, which --gather device downloads"
    places = {}
    for gather in asked or [place for place in ("server", "trainer", "device") if place not in skipped]:
        chosen = {**options, "gather": gather}
        try:
            places[_batches(dataset, chosen).gather] = _measure(client, dataset, chosen, seconds)
        except TooLarge as error:
            if asked or gather == usual:
                raise
            skipped[gather] = error.detail
    return {"gather": usual, **places[usual], "places": places, "skipped": skipped}


def _table_rows(result: dict[str, Any]) -> Iterator[tuple[object, ...]]:
    name, size, frames = result["dataset"], result["batch_size"], result["n_frames"]
    for place, figures in result["places"].items():
        rate, on_wire = figures["batches_per_second"], format_size(figures["wire_bytes_per_second"]) + "/s"
        one_call = f"{figures['round_trip_seconds'] * 1000:.2f} ms"
        yield name, size, frames, round(rate), round(rate * size), on_wire, one_call, place


def _batches(dataset: Dataset, options: dict[str, Any]) -> BatchIterator[Any]:
    return (dataset.window_batches if "length" in options else dataset.batches)(**options)


def _measure(client: Client, dataset: Dataset, options: dict[str, Any], seconds: float) -> dict[str, float]:
    sample = dataset.sample_windows if "length" in options else dataset.sample
    sample(**options)  # this one may download a mirror, load kernels or fill a device
    calls: list[float] = []
    while len(calls) < 3 or sum(calls) < seconds / 8:
        start = time.perf_counter()
        sample(**options)
        _wait_for(options["device"])
        calls.append(time.perf_counter() - start)

    def drain(duration: float) -> float:
        count, start = 0, time.perf_counter()
        while time.perf_counter() - start < duration:
            next(batches)
            count += 1
        _wait_for(options["device"])
        return count / (time.perf_counter() - start)

    with _batches(dataset, options) as batches:
        drain(seconds / 8)  # warm up, so that requests reach their full size and prefetched batches are used
        received, start = client.received_bytes, time.perf_counter()
        rate = drain(seconds * 3 / 4)
        wire_rate = (client.received_bytes - received) / (time.perf_counter() - start)
    return {
        "batches_per_second": rate,
        "wire_bytes_per_second": wire_rate,
        "round_trip_seconds": statistics.median(calls),
    }


def _wait_for(device: str | None) -> None:
    """A gather on a GPU is only queued, and must not count before it has run."""
    if device and device.startswith("cuda"):
        import torch

        torch.cuda.synchronize(device)
