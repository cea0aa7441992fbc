"""Rows of a buffer or a dataset, as Stable-Baselines3 lays out the members of Gymnasium's spaces."""

from math import prod
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_action_dim, get_obs_shape

from ..._arrays.columns import is_observation
from ..._arrays.nesting import flatten
from ...dataset import Dataset
from ...errors import InvalidRequest
from .._writing import squeezed


def rows(observations: Any, space: spaces.Space[Any]) -> Any:
    """`(N, ...)` in the dtype and shape of the space, or a dict of such arrays."""
    if not isinstance(space, spaces.Dict):
        return np.asarray(observations, space.dtype).reshape(-1, *get_obs_shape(space))
    leaves: dict[str, Any] = {}
    for key, value in observations.items():  # the space is flat, and the server nests a key with a slash
        flatten(key, value, leaves, [])
    return {key: rows(leaves[key], member) for key, member in space.items()}


def check_fit(
    dataset: Dataset, observation_space: spaces.Space[Any], action_space: spaces.Space[Any]
) -> None:
    """Raise `InvalidRequest` unless the dataset could have come from an environment with these spaces."""
    info, wanted = dataset.info, dict[str, Any]()
    flatten("observations", _shapes(observation_space), wanted, [])
    found = {name: list(column["shape"]) for name, column in info.columns.items() if is_observation(name)}
    if found.keys() != wanted.keys() or any(squeezed(found[key]) != squeezed(wanted[key]) for key in found):
        raise InvalidRequest(f"{dataset.name!r} has {found}, and the algorithm's environment has {wanted}")
    width = prod(info.columns["actions"]["shape"])
    if width != get_action_dim(action_space) or info.discrete_action == isinstance(action_space, spaces.Box):
        raise InvalidRequest(
            f"{dataset.name!r} has {'discrete' if info.discrete_action else 'continuous'} actions of width "
            f"{width}, which do not fit {action_space}"
        )


def unit_scaling(space: spaces.Box, dataset: Dataset) -> dict[str, Any]:
    """The `action_normalize` that takes the bounds of `space` to -1 and 1."""
    if not space.is_bounded():
        raise InvalidRequest(f"actions are scaled by the bounds of their space, and {space} has none")
    shape = dataset.info.columns["actions"]["shape"]
    low, high = (bound.astype(np.float64).reshape(shape) for bound in (space.low, space.high))
    return {"shift": (-(low + high) / 2).tolist(), "scale": (2 / (high - low)).tolist()}


def _shapes(space: spaces.Space[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _shapes(member) for key, member in space.items()}
    return list(get_obs_shape(space))
