"""TorchRL's dumps of a replay buffer, and memory-mapped TensorDicts."""

from .reader import FORMAT as FORMAT
