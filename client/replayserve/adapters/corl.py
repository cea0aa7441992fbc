"""A stand-in for the `ReplayBuffer` of CORL's single-file PyTorch trainers."""

from typing import Any

import numpy as np
import torch
from typing_extensions import Unpack

from ..buffer import Buffer
from ..dataset import Dataset
from ..errors import InvalidRequest
from ..frame import Array
from ..options import CommonOptions, NStepOptions, Order
from ._iterators import IteratorCache

__all__ = ["ReplayBuffer"]


class _Options(CommonOptions, NStepOptions, total=False):
    order: Order
    prefetch: int | None


class ReplayBuffer:
    """Gives CORL's trainers their list of tensors, from a dataset or a replay buffer."""

    def __init__(
        self,
        source: Dataset | Buffer,
        device: Any = "cpu",
        *,
        seed: int | None = None,
        return_gamma: float | None = None,
        **options: Unpack[_Options],
    ):
        """With `return_gamma` a batch has a sixth tensor, Cal-QL's `mc_returns`.

        The other `options` are those of `batches`. Raises `InvalidRequest` if the observations are nested.
        """
        info = source.info
        if info.columns and "observations" not in info.columns:
            raise InvalidRequest(
                f"CORL needs observations that are one array, and {source.name!r} nests them"
            )
        self._normalization = info.get("normalization", {}).get("observation") or {"shift": 0, "scale": 1}
        self._fields = ["observations", "actions", "rewards", "next_observations", "terminals"]
        returns = {} if return_gamma is None else {"return_gamma": return_gamma}
        self._fields += ["returns_to_go"] * len(returns)
        # Pickles of release 0.1.0 have this attribute, so it keeps its name.
        self._streams = IteratorCache(source, seed, device=device, fields=self._fields, **returns, **options)

    @property
    def state_mean(self) -> Array:
        """For `wrap_env`: the states served are `(state - state_mean) / state_std`."""
        return -np.asarray(self._normalization["shift"], np.float64)

    @property
    def state_std(self) -> Array:
        """What the states were divided by, in the shape of one state; 1 if they are not normalised."""
        return 1 / np.asarray(self._normalization["scale"], np.float64)

    def sample(self, batch_size: int) -> list[torch.Tensor]:
        """States `(B, S)`, actions `(B, A)`, rewards `(B, 1)`, next states and dones `(B, 1)`, all float32.

        A time limit does not count as done. It raises what `Dataset.sample` does.
        """
        batch = self._streams.next(batch_size)
        return [getattr(batch, name).float() for name in self._fields]

    def close(self) -> None:
        """End the threads that fetch ahead."""
        self._streams.close()
