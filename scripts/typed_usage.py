"""Calls that mypy must accept, and mistakes that it must find. This is never run.

`make lint` fails on an ignore that is not needed, so each one below proves that its mistake is found.
"""

import numpy as np

import replayserve


def use(client: replayserve.Client, dataset: replayserve.Dataset) -> None:
    best = dataset.view(top_fraction=0.1, split={"part": "train"}, reward_clip=(-1, None), episodes=range(9))
    batch: replayserve.TransitionMiniBatch = next(best.batches(256, seed=0, order="shuffled", epochs=2))
    dataset.take(np.arange(3), n_steps=3, fields=["observations", "discounts"], view={"reward_scale": 2})
    dataset.window_batches(64, 20, pad_after=19, lengths={"observations": 2}, prefetch=4)
    client.upload("name", "file.hdf5", episode_ends="timeouts", overwrite=True)
    client.create_buffer("name", 1000, alpha=0.6).sample(len(batch), beta=0.4, timeout=5)

    dataset.batches(256, n_step=3)  # type: ignore[call-arg]
    dataset.batches(256, order="random")  # type: ignore[arg-type]
    dataset.sample(256, epochs=2)  # type: ignore[call-arg]
    dataset.sample_windows(64, 20, n_steps=3)  # type: ignore[call-arg]
    dataset.view(top_fracton=0.1)  # type: ignore[call-arg]
    dataset.view(observation_normalize="zscore")  # type: ignore[arg-type]
    client.upload("name", "file.hdf5", image_size="84")  # type: ignore[arg-type]
    client.create_buffer("name", 1000, streams=8)  # type: ignore[call-arg]
    replayserve.local("file.hdf5", episode_end="timeouts")  # type: ignore[call-arg]
