"""The numbers behind a view's reward, observation and action transforms."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from replayserve._arrays.nesting import nest
from replayserve.errors import InvalidRequest

from ..model import Array, Column, is_observation
from .recipe import Bounds, Recipe
from .spans import PLAIN_REWARDS
from .statistics import Summary, summarise_column
from .table import EpisodeTable, map_rewards

# Shift and scale, for (x + shift) * scale, in a column's shape.
Affine = tuple[Array, Array]


@dataclass
class Transforms:
    """What one recipe does to the values that its parent shows."""

    reward_map: Array
    scalings: dict[str, Array]
    numbers: dict[str, Any]  # for a view's info


def transforms_of(recipe: Recipe, basis: EpisodeTable) -> Transforms:
    """Statistics come from `basis`."""
    numbers: dict[str, Any] = {}
    reward_map = np.array([*_bounds(recipe.reward_clip), 0.0, 1.0, 1.0, 0.0])
    if recipe.reward_normalize is not None:
        affine = _reward_affine(transformed(basis, Transforms(reward_map.copy(), {}, {})), recipe)
        reward_map[2:4], numbers["reward"] = affine, _as_json(affine)
    reward_map[4:] = recipe.reward_scale, recipe.reward_shift

    columns = basis.header.columns
    scalings: dict[str, Array] = {}

    def from_stored(name: str) -> dict[str, Any]:
        """Users apply these numbers to an environment's values, so they include what a parent did."""
        shift, scale = _after(basis.scalings.get(name), scalings[name])[:2].reshape(2, *columns[name].shape)
        return _as_json((shift, scale))

    if recipe.observation_normalize is not None:
        leaves: dict[str, Any] = dict.fromkeys(filter(is_observation, columns))  # None where left alone
        for name in leaves:
            if columns[name].dtype.kind == "f":
                affine = _affine(
                    basis, name, recipe.observation_normalize, "observation_normalize", recipe.eps, _to_unit
                )
                scalings[name] = _scaling(affine, None)
                leaves[name] = from_stored(name)
        numbers["observation"] = nest(leaves, basis.header.tuples)["observations"]
    actions = columns["actions"]
    if actions.dtype.kind == "f" and (recipe.action_normalize is not None or recipe.action_clip):
        affine = np.zeros(actions.shape), np.ones(actions.shape)
        if recipe.action_normalize is not None:
            affine = _affine(
                basis, "actions", recipe.action_normalize, "action_normalize", recipe.eps, _to_symmetric
            )
        scalings["actions"] = _scaling(affine, recipe.action_clip)
        if recipe.action_normalize is not None:
            numbers["action"] = from_stored("actions")
    return Transforms(reward_map, scalings, numbers)


def transformed(table: EpisodeTable, transforms: Transforms) -> EpisodeTable:
    columns, scalings = dict(table.header.columns), dict(table.scalings)
    for name, scaling in transforms.scalings.items():
        scalings[name] = _after(scalings.get(name), scaling)
        columns[name] = Column(np.promote_types(columns[name].dtype, np.float32), columns[name].shape)
    maps = table.reward_map, transforms.reward_map
    changing = [part for part in maps if not np.array_equal(part, PLAIN_REWARDS)]
    # A first reward of 0 says that there is none.
    first_rewards = np.where(
        table.first_rewards != 0, map_rewards(table.first_rewards, transforms.reward_map), 0
    )
    return replace(
        table,
        header=replace(table.header, columns=columns),
        first_rewards=first_rewards,
        reward_map=np.concatenate(changing or [PLAIN_REWARDS]),
        scalings=scalings,
    )


def _after(first: Array | None, second: Array) -> Array:
    """The one scaling that does what these two do in turn. See `Gather.scaling`."""
    if first is None:
        return second
    shift, scale, low, high = second
    # A scale of 0 gives a constant, which only equal bounds can express.
    is_constant = first[1] * scale == 0
    first_bounds = np.where(is_constant, np.clip(0, first[2], first[3]), first[2:])
    bounds = np.clip(np.sort((first_bounds + shift) * scale, axis=0), low, high)
    return np.stack([first[0] + shift / np.where(is_constant, np.inf, first[1]), first[1] * scale, *bounds])


def _reward_affine(clipped: EpisodeTable, recipe: Recipe) -> Affine:
    if recipe.reward_normalize != "return_range":
        return _affine(clipped, "rewards", recipe.reward_normalize, "reward_normalize", recipe.eps, _to_unit)
    returns = clipped.returns()
    returns = returns[np.isfinite(returns)]
    spread = float(np.ptp(returns)) if len(returns) else 0.0
    if not spread:
        raise InvalidRequest(
            "reward_normalize 'return_range' divides by the range of returns, which is zero: "
            "all chosen episodes have the same return. Use reward_scale instead"
        )
    return np.array(0.0), np.array(1 / spread)


def _affine(
    basis: EpisodeTable, name: str, how: Any, option: str, eps: float, min_max: Callable[[Summary], Affine]
) -> Affine:
    if not isinstance(how, str):
        return _given_affine(how, name, basis.header.columns[name].shape, option)
    summary = summarise_column(basis, name)
    shift, scale = min_max(summary) if how == "min_max" else (-summary.mean, _inverse(summary.std + eps))
    return np.nan_to_num(shift), scale


def _to_unit(summary: Summary) -> Affine:
    return -summary.min, _inverse(summary.max - summary.min)


def _to_symmetric(summary: Summary) -> Affine:
    return -(summary.min + summary.max) / 2, _inverse((summary.max - summary.min) / 2)


def _inverse(spread: Array) -> Array:
    """A constant dimension is only shifted, to 0, so that the transform can be undone."""
    return 1 / np.where(spread > np.finfo(np.float64).tiny, spread, 1)


def _given_affine(numbers: Any, name: str, shape: tuple[int, ...], option: str) -> Affine:
    try:
        for key in name.split("/")[1:]:
            numbers = numbers[int(key)] if isinstance(numbers, list) else numbers[key]
        shift, scale = (
            np.broadcast_to(np.array(numbers[key], np.float64), shape) for key in ("shift", "scale")
        )
        if len(numbers) == 2 and np.isfinite([shift, scale]).all():
            return shift, scale
    except (LookupError, TypeError, ValueError, OverflowError):
        pass
    raise InvalidRequest(
        f"{option} needs finite numbers 'shift' and 'scale' of shape {list(shape)} for {name}, "
        f"as a view's `normalization` gives them; it has {numbers!r:.200}"
    )


def _bounds(bounds: Bounds | None) -> tuple[float, float]:
    low, high = bounds or (None, None)
    return -np.inf if low is None else low, np.inf if high is None else high


def _scaling(affine: Affine, clip: Bounds | None) -> Array:
    return np.stack(
        np.broadcast_arrays(*(np.ravel(part) for part in (*affine, *_bounds(clip)))), dtype=np.float64
    ).copy()


def _as_json(affine: Affine) -> dict[str, Any]:
    return {"shift": affine[0].tolist(), "scale": affine[1].tolist()}
