"""A stand-in for D2C's data loaders, which hand over all transitions at once."""

from collections import OrderedDict

import numpy as np

from ..dataset import Dataset
from ..errors import InvalidRequest
from ..frame import Array
from ._iterators import global_seed

__all__ = ["DataLoader"]

_FIELDS = {
    "s1": "observations",
    "a1": "actions",
    "s2": "next_observations",
    "a2": "next_actions",
    "reward": "rewards",
    "cost": "costs",
    "done": "terminals",
}
_PAGE_BYTES = 2 << 20
_EPS = 1e-3


class DataLoader:
    """Downloads a dataset's transitions as the arrays that D2C's trainers take."""

    def __init__(
        self,
        dataset: Dataset,
        state_normalize: bool = False,
        reward_normalize: bool = False,
        *,
        seed: int | None = None,
    ):
        """`seed` decides which transitions a shuffled split keeps. Nested observations are refused."""
        if "observations" not in dataset.info.columns:
            raise InvalidRequest(
                f"D2C needs observations that are one array, and {dataset.name!r} nests them"
            )
        self._dataset, self._seed = dataset, seed
        self._state_normalize, self._reward_normalize = state_normalize, reward_normalize
        # The last `get_transitions` normalised the states as (state + shift) * scale.
        self.state_shift_scale: tuple[Array, Array] | tuple[None, None] = None, None

    def get_transitions(
        self, split_ratio: float | None = None, split_shuffle: bool = True
    ) -> OrderedDict[str, Array]:
        """All `N` transitions, or the share `split_ratio` of them, as float32 arrays.

        `s1` and `s2` are `(N, S)`, `a1` and `a2` are `(N, A)`, and `reward`, `cost` and `done` are `(N,)`.
        Raises `InvalidRequest` unless `split_ratio` is above 0 and at most 1.
        """
        dataset = self._dataset
        if split_ratio is not None:
            if not 0 < split_ratio <= 1:
                raise InvalidRequest(f"split_ratio is {split_ratio}; it must be above 0 and at most 1")
            seed = global_seed() if self._seed is None else self._seed
            dataset = dataset.view(
                subsample={"fraction": split_ratio, "shuffle": split_shuffle, "seed": seed}
            )
        transitions = _download(dataset)
        # A view cannot do this: it uses the statistics of whole episodes, and D2C those of kept transitions.
        if self._state_normalize:
            states = transitions["s1"]
            shift = -states.mean(axis=0, dtype=np.float64)
            scale = 1 / (states.std(axis=0, dtype=np.float64) + _EPS)
            for key in ("s1", "s2"):
                transitions[key] += shift
                transitions[key] *= scale
            self.state_shift_scale = shift.astype(np.float32), scale.astype(np.float32)
        if self._reward_normalize:
            rewards = transitions["reward"]
            rewards -= rewards.min()
            rewards /= rewards.max() or 1
        return transitions


def _download(dataset: Dataset) -> OrderedDict[str, Array]:
    info, fields = dataset.info, dict(_FIELDS)
    if "costs" not in info.columns:
        fields["cost"] = "cost"
        if "cost" not in info.columns:
            del fields["cost"]
    total = info.total_transitions
    states, actions = info.columns["observations"]["shape"], info.columns["actions"]["shape"]
    shapes = {"s1": states, "s2": states, "a1": actions, "a2": actions}
    arrays = OrderedDict((key, np.zeros((total, *shapes.get(key, ())), np.float32)) for key in _FIELDS)
    size = min(total, max(1, _PAGE_BYTES * total // sum(array.nbytes for array in arrays.values())))
    with dataset.batches(size, order="sequential", epochs=1, fields=list(fields.values())) as pages:
        for start, page in zip(range(0, total, size), pages, strict=True):
            for key, field in fields.items():
                part = arrays[key][start : start + size]
                part[...] = getattr(page, field).reshape(part.shape)
    return arrays
