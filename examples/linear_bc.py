"""Fits a linear policy to a dataset's actions with NumPy alone, and says where its batches were gathered."""

import argparse
import time

import numpy as np

import replayserve

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("dataset", nargs="?", help="a dataset of vectors; by default the server's first")
parser.add_argument("--steps", type=int, default=10_000)
arguments = parser.parse_args()

with replayserve.Client() as client:
    dataset = client.dataset(arguments.dataset or client.datasets()[0].name)
    view = dataset.view(observation_normalize="standard")
    batches = view.batches(256, seed=0, fields=["observations", "actions"])
    print(f"{dataset.name}: gathering in the {batches.gather}")

    width = dataset.get_observation_shape()[0]
    weights = np.zeros((width, dataset.info.columns["actions"]["shape"][0]), np.float32)
    bias, started = np.zeros_like(weights[0]), time.perf_counter()
    for _ in range(arguments.steps):
        batch = next(batches)
        errors = batch.observations @ weights + bias - batch.actions
        weights -= batch.observations.T @ errors / (10 * width * len(batch))
        bias -= errors.mean(axis=0) / 10
    rate = arguments.steps / (time.perf_counter() - started)
    print(f"loss {np.square(errors).mean():.3f} after {arguments.steps:,} steps, at {rate:,.0f} a second")
