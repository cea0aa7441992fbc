"""Two datasets that need no download: Gymnasium's Pendulum, under controllers from poor to good."""

from collections.abc import Callable

import numpy as np

from ..formats import ReaderOptions, from_arrays
from ..model import Array, Recording

VERSION = 1  # raise it when the data changes

_STEPS = 200
_GRAVITY, _DT, _MAX_SPEED, _MAX_TORQUE = 10.0, 0.05, 8.0, 2.0
_IMAGE_SIZE = 48


def _wrapped(angle: Array) -> Array:
    return (angle + np.pi) % (2 * np.pi) - np.pi


def _expert_torque(angle: Array, speed: Array) -> Array:
    """Pump energy until the pendulum would just reach the top, and hold it there. Angle 0 is upright."""
    missing_energy = 1.5 * _GRAVITY * (1 - np.cos(angle)) - speed**2 / 2
    swing = np.where(speed >= 0, 1, -1) * missing_energy
    return np.where(np.cos(angle) > 0.9, -12 * _wrapped(angle) - 2.5 * speed, swing)


def _simulate(episodes: int) -> tuple[Array, Array, Array, Array]:
    """Angles and speeds [episodes, T + 1], torques and rewards [episodes, T]."""
    # The legacy generator's output is frozen, which keeps the data the same under every NumPy.
    random = np.random.RandomState(0)
    skill = np.linspace(0, 1.3, episodes)  # the chance of an expert action
    angles, speeds = np.empty((2, episodes, _STEPS + 1))
    torques, rewards = np.empty((2, episodes, _STEPS))
    angles[:, 0], speeds[:, 0] = random.uniform(-np.pi, np.pi, episodes), random.uniform(-1, 1, episodes)
    for step in range(_STEPS):
        angle, speed = angles[:, step], speeds[:, step]
        expert = _expert_torque(angle, speed) + random.normal(0, 0.2, episodes)
        torque = np.where(random.rand(episodes) < skill, expert, random.uniform(-2, 2, episodes))
        torques[:, step] = torque = np.clip(torque, -_MAX_TORQUE, _MAX_TORQUE).astype(np.float32)
        rewards[:, step] = -(_wrapped(angle) ** 2 + 0.1 * speed**2 + 0.001 * torque**2)
        acceleration = 1.5 * _GRAVITY * np.sin(angle) + 3 * torque
        speeds[:, step + 1] = np.clip(speed + acceleration * _DT, -_MAX_SPEED, _MAX_SPEED)
        angles[:, step + 1] = angle + speeds[:, step + 1] * _DT
    return angles, speeds, torques, rewards


def _draw(angles: Array) -> Array:
    """uint8[len(angles), 1, size, size]: a bright rod on black."""
    x = np.linspace(-1.2, 1.2, _IMAGE_SIZE, dtype=np.float32)
    y = -x[:, None]
    tip_x, tip_y = (part.astype(np.float32)[:, None, None] for part in (-np.sin(angles), np.cos(angles)))
    along = np.clip(x * tip_x + y * tip_y, 0, 1)
    distance = np.hypot(x - along * tip_x, y - along * tip_y)
    return (255 * np.clip((0.14 - distance) / 0.05, 0, 1)).astype(np.uint8)[:, None]


def _recording(observations: Array, torques: Array, rewards: Array) -> Recording:
    shape, steps = observations.shape[2:], rewards.size
    arrays = {
        "observations": observations[:, :-1].reshape(steps, *shape),
        "next_observations": observations[:, 1:].reshape(steps, *shape),
        "actions": torques.reshape(steps, 1).astype(np.float32),
        "rewards": rewards.reshape(steps).astype(np.float32),
        "terminals": np.zeros(steps, bool),
        "timeouts": np.arange(steps) % _STEPS == _STEPS - 1,
    }
    recording = from_arrays(arrays, [], ReaderOptions())
    header = recording.header
    header.format = "demo"
    header.attributes = {"environment": "Pendulum-v1", "policy": "from random to expert, by episode"}
    return recording


def pendulum() -> Recording:
    angles, speeds, torques, rewards = _simulate(250)
    observations = np.stack([np.cos(angles), np.sin(angles), speeds], axis=-1).astype(np.float32)
    return _recording(observations, torques, rewards)


def pendulum_pixels() -> Recording:
    angles, _, torques, rewards = _simulate(30)
    return _recording(np.stack([_draw(episode) for episode in angles]), torques, rewards)


DATASETS: dict[str, Callable[[], Recording]] = {"pendulum": pendulum, "pendulum-pixels": pendulum_pixels}
