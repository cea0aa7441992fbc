"""The benchmarks' data and batch shapes. Needs only NumPy, so that every peer's environment can import it."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

FIELDS = ("observations", "actions", "rewards", "next_observations", "terminals")
EPISODE_LENGTH = 1000
CAPACITY = 1_000_000
OBSERVATION_SIZE = 17
ACTION_SIZE = 6
IMAGE_SIZE = 84
PRIORITY_ALPHA = 0.6
PRIORITY_BETA = 0.4

Columns = dict[str, np.ndarray]


def vector_columns(n_steps: int = CAPACITY) -> Columns:
    """The data of V under D4RL's keys, the same on every call."""
    rng = np.random.default_rng(0)
    # Each episode has one more state than steps: its final observation.
    rows = np.arange(n_steps) + np.arange(n_steps) // EPISODE_LENGTH
    states = rng.standard_normal((rows[-1] + 2, OBSERVATION_SIZE), dtype=np.float32)
    return {
        "observations": states.take(rows, axis=0),
        "next_observations": states.take(rows + 1, axis=0),
        "actions": rng.random((n_steps, ACTION_SIZE), dtype=np.float32) * 2 - 1,
        "rewards": rng.standard_normal(n_steps, dtype=np.float32),
        **_episode_ends(n_steps),
    }


def image_columns(n_steps: int = 100_000) -> Columns:
    """The data of I: sprites moving over a banded background, since noise would defeat compression.

    As in Atari datasets, there are no `next_observations`.
    """
    rng = np.random.default_rng(0)
    n_bands, n_sprites, sprite_size = 7, 6, 4
    frames = np.empty((n_steps, 1, IMAGE_SIZE, IMAGE_SIZE), np.uint8)
    frames[:] = rng.integers(128, size=(n_bands, 1), dtype=np.uint8).repeat(IMAGE_SIZE // n_bands, axis=0)
    steps = np.arange(n_steps)[:, None, None]
    pixels = np.arange(sprite_size)
    for _ in range(n_sprites):
        top, left = rng.integers(-2, 3, (2, n_steps, 1, 1)).cumsum(axis=1) % (IMAGE_SIZE - sprite_size)
        sprite = rng.integers(128, 256, (sprite_size, sprite_size), dtype=np.uint8)
        frames[steps, 0, top + pixels[:, None], left + pixels] = sprite
    return {
        "observations": frames,
        "actions": rng.integers(ACTION_SIZE, size=n_steps),
        "rewards": rng.integers(-1, 2, n_steps).astype(np.float32),
        **_episode_ends(n_steps),
    }


def _episode_ends(n_steps: int) -> Columns:
    """Episodes end by turns at a time limit and in a terminal state."""
    phase = np.arange(1, n_steps + 1) % (2 * EPISODE_LENGTH)
    return {"terminals": phase == 0, "timeouts": phase == EPISODE_LENGTH}


def write_d4rl(path: Path | str, columns: Columns) -> None:
    import h5py

    with h5py.File(path, "w") as file:
        for name, values in columns.items():
            file[name] = values


@dataclass(frozen=True)
class Workload:
    name: str
    description: str
    batch_size: int
    images: bool = False
    n_frames: int = 1
    window_length: int | None = None
    prioritized: bool = False
    actors: int = 0  # With any, its rate is the steps stored, and not the batches.
    min_seconds: float = 0  # of a round

    def columns(self) -> Columns:
        return image_columns() if self.images else vector_columns()

    def batch_layout(self) -> dict[str, tuple[tuple[int, ...], np.dtype]]:
        """Each field's shape and dtype in one batch, in the order of FIELDS."""
        rows = (self.batch_size, self.window_length) if self.window_length else (self.batch_size,)
        float32 = np.dtype(np.float32)
        if self.images:
            observation = (*rows, self.n_frames, IMAGE_SIZE, IMAGE_SIZE), np.dtype(np.uint8)
            action = (*rows, 1), np.dtype(np.int64)
        else:
            observation = (*rows, OBSERVATION_SIZE), float32
            action = (*rows, ACTION_SIZE), float32
        scalar = (*rows, 1), float32
        return dict(zip(FIELDS, (observation, action, scalar, observation, scalar), strict=True))

    def batch_bytes(self) -> int:
        return sum(math.prod(shape) * dtype.itemsize for shape, dtype in self.batch_layout().values())


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("V", "256 vector transitions", 256),
        Workload("V4096", "4096 vector transitions", 4096),
        Workload("I", "32 image transitions, 4 stacked frames", 32, images=True, n_frames=4),
        Workload("S", "64 windows of 20 steps", 64, window_length=20),
        Workload("P", "256 prioritized transitions, then an update", 256, prioritized=True),
        # A round must span what a durable buffer does once a second.
        Workload("W", "steps stored from 4 actors", 256, actors=4, min_seconds=2),
    )
}
