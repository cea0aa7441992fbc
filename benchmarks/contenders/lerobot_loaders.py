"""Workload R, in LeRobot's own environment: recording it, and loading it with LeRobot or with the adapter.

`record FOLDER` writes the dataset. `load FOLDER CONTENDER` draws batches for as many seconds as each line of
its input says, and answers with the number of samples. A contender is JSON, with LeRobot's `backend`, `uint8`
and `workers`, or with our `url`, `name`, `gather` and `uint8`.
"""

import json
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from lerobot.datasets import lerobot_dataset, video_utils

import replayserve
from replayserve.adapters.lerobot import LeRobotDataset

FPS, EPISODES, STEPS, BATCH_SIZE = 30, 4, 200, 8
HEIGHT, WIDTH = 480, 640
CAMERAS = [f"observation.images.{name}" for name in ("top", "left", "right")]
DELTAS = {"action": [step / FPS for step in range(100)]}


def scene(random: np.random.Generator) -> np.ndarray:
    """A picture whose detail falls off as a photograph's does, with room to pan over it.

    With the noise that `record` adds, a frame takes about 26 kB as AV1, as one of a real photograph does.
    """
    size = HEIGHT + STEPS, WIDTH + 2 * STEPS
    frequency = np.hypot(np.fft.fftfreq(size[0])[:, None], np.fft.rfftfreq(size[1])) + 1 / 400
    light, *tints = np.fft.irfft2(np.fft.rfft2(random.normal(size=(4, *size))) / frequency**1.63, size)
    picture = light[..., None] + 0.3 * np.stack(tints, axis=-1)
    return 128 + 45 * picture / picture.std()


def record(folder: str) -> None:
    camera = {"dtype": "video", "shape": (HEIGHT, WIDTH, 3), "names": ["height", "width", "channels"]}
    vector = {"dtype": "float32", "shape": (14,), "names": None}
    features = dict.fromkeys(CAMERAS, camera) | dict.fromkeys(("observation.state", "action"), vector)
    dataset = lerobot_dataset.LeRobotDataset.create("local/r", FPS, features, folder, image_writer_threads=2)
    random = np.random.default_rng(0)
    for _ in range(EPISODES):
        scenes = {key: scene(random).astype(np.float32) for key in CAMERAS}
        for step in range(STEPS):
            frame: dict[str, Any] = {
                key: random.random(14, np.float32) for key in ("observation.state", "action")
            }
            for key, picture in scenes.items():
                noise = 2 * random.standard_normal((HEIGHT, WIDTH, 3), np.float32)
                frame[key] = (
                    (picture[step:, 2 * step :][:HEIGHT, :WIDTH] + noise).clip(0, 255).astype(np.uint8)
                )
            dataset.add_frame(frame | {"task": "fold the towel"})
        dataset.save_episode(parallel_encoding=False)
    dataset.finalize()


def _uint8_frames(path: Any, timestamps: list[float], *_: Any) -> torch.Tensor:
    """LeRobot 0.4.4's torchcodec path without its conversion to float, which later releases can skip."""
    decoder = video_utils._default_decoder_cache.get_decoder(str(path))
    return decoder.get_frames_at([round(time * decoder.metadata.average_fps) for time in timestamps]).data


def batches(folder: str, contender: dict[str, Any]) -> Iterator[dict[str, Any]]:
    if "url" in contender:
        dataset = replayserve.Client(contender["url"], gather=contender["gather"]).dataset(contender["name"])
        yield from LeRobotDataset(dataset, DELTAS, return_uint8=contender["uint8"]).batches(BATCH_SIZE)
    if contender["uint8"]:
        lerobot_dataset.decode_video_frames = _uint8_frames
    theirs = lerobot_dataset.LeRobotDataset(
        "local/r", folder, delta_timestamps=DELTAS, video_backend=contender["backend"]
    )
    workers = contender["workers"]
    loader = torch.utils.data.DataLoader(
        theirs, BATCH_SIZE, shuffle=True, num_workers=workers, persistent_workers=workers > 0
    )
    while True:
        yield from loader


def load(folder: str, contender: dict[str, Any]) -> None:
    stream = batches(folder, contender)
    for line in sys.stdin:
        samples, deadline = 0, time.perf_counter() + float(line)
        while not samples or time.perf_counter() < deadline:
            batch = next(stream)
            assert (
                batch[CAMERAS[2]].shape == (BATCH_SIZE, 3, HEIGHT, WIDTH) and batch["action"].shape[1] == 100
            )
            samples += BATCH_SIZE
        print(samples, flush=True)


if __name__ == "__main__":
    record(sys.argv[2]) if sys.argv[1] == "record" else load(sys.argv[2], json.loads(sys.argv[3]))
