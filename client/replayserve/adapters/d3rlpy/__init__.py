"""A replay buffer for d3rlpy 2's `fit` and `fit_online`, and scalers that need no pass over the data."""

from ._pickers import StackedMultiStepPicker as _StackedMultiStepPicker  # noqa: F401 (older pickles name it)
from ._replay_buffer import ReplayBuffer

__all__ = ["ReplayBuffer"]
