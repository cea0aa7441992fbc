"""QC's chunks of steps, made from windows that are padded after their episode's end."""

from typing import Any

import numpy as np

from ..._arrays.nesting import map_leaves
from ...frame import Array

_SHOWN = ("observations", "next_observations", "actions", "next_actions", "rewards")
# Two more flags tell whether the chunk's last step is the last transition of its episode.
LOOKAHEAD = 2


def window_options(length: int) -> dict[str, Any]:
    """The options for windows of `length + LOOKAHEAD` steps, one from each step."""
    return {
        "pad_after": length + LOOKAHEAD - 1,
        "padding": "edge",
        "fields": [*_SHOWN, "terminals", "timeouts", "masks"],
        "lengths": dict.fromkeys(_SHOWN, length),
    }


def as_sequences(windows: Any, discount: float, *, lacks_successors: bool) -> dict[str, Any]:
    """With `lacks_successors`, an episode's last step is a transition only if it is terminal."""
    length = windows.rewards.shape[1]
    places, flags = np.arange(length), windows.terminals[..., 0]
    # Where a window is padded, its last flags are those of the episode's last step.
    is_padded, is_terminated = windows.masks[:, -1:] == 0, flags[:, -1:] > 0
    has_end = is_padded & (is_terminated | (windows.timeouts[:, -1] > 0))
    usable = windows.masks.sum(axis=1, keepdims=True)
    if lacks_successors:
        usable -= is_padded & ~is_terminated
    valid = (places < usable).astype(np.float32)
    rewards = windows.rewards[..., 0] * valid * float(discount) ** places
    return {
        "observations": map_leaves(lambda rows: rows[:, 0].copy(), windows.observations),
        "full_observations": map_leaves(_time_before_channels, windows.observations),
        "actions": windows.actions,
        "masks": 1 - np.maximum.accumulate(flags[:, :length], axis=1),
        "rewards": rewards.cumsum(axis=1).astype(np.float32),
        "terminals": (has_end & (places >= usable - 1)).astype(np.float32),
        "valid": valid,
        "next_observations": map_leaves(_time_before_channels, windows.next_observations),
        "next_actions": windows.next_actions,
    }


def _time_before_channels(rows: Array) -> Array:
    """QC has sequences of images as `(B, height, width, steps, channels)`."""
    return np.moveaxis(rows, 1, 3) if rows.ndim == 5 else rows
