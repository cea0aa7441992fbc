"""The datasets and replay buffers of RLPD, FQL, QC and OGBench, whose batches are dicts of NumPy arrays.

It imports neither JAX nor torch.
"""

from ._dataset import Dataset
from ._goals import GCDataset, HGCDataset
from ._replay_buffer import ReplayBuffer

__all__ = ["Dataset", "GCDataset", "HGCDataset", "ReplayBuffer"]
