"""A stand-in for the `ReplayBuffer` of CORL's single-file PyTorch trainers."""

from typing import Any

import numpy as np
import torch

from ..buffer import Buffer
from ..dataset import Dataset
from ..errors import InvalidRequest
from ..frame import Array
from ._iterators import Streams

__all__ = ["ReplayBuffer"]


class ReplayBuffer:
    def __init__(
        self,
        source: Dataset | Buffer,
        device: Any = "cpu",
        *,
        seed: int | None = None,
        return_gamma: float | None = None,
        **options: Any,
    ):
        """With `return_gamma` a batch has a sixth tensor, Cal-QL's `mc_returns`.

        Other `options` are those of `batches`.
        """
        info = source.info
        if info.columns and "observations" not in info.columns:
            raise InvalidRequest(
                f"CORL needs observations that are one array, and {source.name!r} nests them"
            )
        self._normalization = info.get("normalization", {}).get("observation") or {"shift": 0, "scale": 1}
        self._fields = ["observations", "actions", "rewards", "next_observations", "terminals"]
        if return_gamma is not None:
            self._fields.append("returns_to_go")
            options["return_gamma"] = return_gamma
        self._streams = Streams(source, seed, device=device, fields=self._fields, **options)

    @property
    def state_mean(self) -> Array:
        """For `wrap_env`: the states served are `(state - state_mean) / state_std`."""
        return -np.asarray(self._normalization["shift"], np.float64)

    @property
    def state_std(self) -> Array:
        return 1 / np.asarray(self._normalization["scale"], np.float64)

    def sample(self, batch_size: int) -> list[torch.Tensor]:
        """States, actions, rewards, next states and dones, all float32. A time limit is not done."""
        batch = self._streams.next(batch_size)
        return [getattr(batch, name).float() for name in self._fields]

    def close(self) -> None:
        self._streams.close()
