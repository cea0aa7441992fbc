"""Replay buffers for Stable-Baselines3 and CleanRL that keep their steps on a server."""

from ._hindsight import HerReplayBuffer
from ._replay_buffer import ReplayBuffer

__all__ = ["HerReplayBuffer", "ReplayBuffer"]
