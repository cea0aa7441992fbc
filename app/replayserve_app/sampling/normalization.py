"""The numbers behind a view's reward, observation and action transforms."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from replayserve._arrays.nesting import nest
from replayserve.errors import InvalidRequest

from ..model import Array, Column, is_observation
from .recipe import Bounds, Recipe
from .spans import PLAIN_REWARDS
from .statistics import summarise_column
from .table import EpisodeTable, map_rewards

# The shift and scale of (x + shift) * scale. Both have the shape of one row of the column.
Affine = tuple[Array, Array]


@dataclass
class Transforms:
    """What one recipe does to the values that its parent shows."""

    reward_map: Array
    scalings: dict[str, Array]
    numbers: dict[str, Any]  # reported as `normalization` in the view's info


def transforms_of(recipe: Recipe, basis: EpisodeTable) -> Transforms:
    """Work out the recipe's transforms, using the statistics of `basis`."""
    numbers: dict[str, Any] = {}
    reward_map = np.array([*_bounds(recipe.reward_clip), 0.0, 1.0, 1.0, 0.0])
    if recipe.reward_normalize is not None:
        affine = _reward_affine(transformed(basis, Transforms(reward_map.copy(), {}, {})), recipe)
        reward_map[2:4], numbers["reward"] = affine, _as_json(*affine)
    reward_map[4:] = recipe.reward_scale, recipe.reward_shift

    columns = basis.header.columns
    scalings: dict[str, Array] = {}

    def from_stored(name: str) -> dict[str, Any]:
        """Include the parents' scalings, since users apply these numbers to an environment's raw values."""
        scaling = _after(basis.scalings.get(name), scalings[name])
        return _as_json(*scaling[:2].reshape(2, *columns[name].shape))

    if recipe.observation_normalize is not None:
        leaves: dict[str, Any] = dict.fromkeys(filter(is_observation, columns))  # None where left alone
        for name in leaves:
            if columns[name].dtype.kind == "f":
                scalings[name] = _scaling(_affine(basis, name, recipe, "observation_normalize"), None)
                leaves[name] = from_stored(name)
        numbers["observation"] = nest(leaves, basis.header.tuples)["observations"]
    actions = columns["actions"]
    if actions.dtype.kind == "f" and recipe.action_normalize is not None:
        affine = _affine(basis, "actions", recipe, "action_normalize")
        scalings["actions"] = _scaling(affine, recipe.action_clip)
        numbers["action"] = from_stored("actions")
    elif actions.dtype.kind == "f" and recipe.action_clip:
        scalings["actions"] = _scaling((np.zeros(actions.shape), np.ones(actions.shape)), recipe.action_clip)
    return Transforms(reward_map, scalings, numbers)


def transformed(table: EpisodeTable, transforms: Transforms) -> EpisodeTable:
    columns, scalings = dict(table.header.columns), dict(table.scalings)
    for name, scaling in transforms.scalings.items():
        scalings[name] = _after(scalings.get(name), scaling)
        columns[name] = Column(np.promote_types(columns[name].dtype, np.float32), columns[name].shape)
    maps = table.reward_map, transforms.reward_map
    changing = [part for part in maps if not np.array_equal(part, PLAIN_REWARDS)]
    mapped = map_rewards(table.first_rewards, transforms.reward_map)
    return replace(
        table,
        header=replace(table.header, columns=columns),
        first_rewards=np.where(table.first_rewards != 0, mapped, 0),  # 0 means that there is none
        reward_map=np.concatenate(changing or [PLAIN_REWARDS]),
        scalings=scalings,
    )


def _after(first: Array | None, second: Array) -> Array:
    """Compose two scalings into one that applies `first` and then `second`. See `Gather.scaling`."""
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
        return _affine(clipped, "rewards", recipe, "reward_normalize")
    returns = clipped.returns()
    returns = returns[np.isfinite(returns)]
    spread = float(np.ptp(returns)) if len(returns) else 0.0
    if not spread:
        raise InvalidRequest(
            "reward_normalize 'return_range' divides by the range of returns, which is zero: "
            "all chosen episodes have the same return. Use reward_scale instead"
        )
    return np.array(0.0), np.array(1 / spread)


def _affine(basis: EpisodeTable, name: str, recipe: Recipe, option: str) -> Affine:
    """Work out how the recipe's `option` normalises the column `name`."""
    how = getattr(recipe, option)
    if not isinstance(how, str):
        return _given_affine(how, name, basis.header.columns[name].shape, option)
    summary = summarise_column(basis, name)
    if how != "min_max":
        centre, spread = summary.mean, summary.std + recipe.eps
    elif name == "actions":  # these are scaled to -1..1, and everything else to 0..1
        centre, spread = (summary.min + summary.max) / 2, (summary.max - summary.min) / 2
    else:
        centre, spread = summary.min, summary.max - summary.min
    # A constant dimension is only shifted, to 0, so that the transform can be undone.
    return np.nan_to_num(-centre), 1 / np.where(spread > np.finfo(np.float64).tiny, spread, 1)


def _given_affine(numbers: Any, name: str, shape: tuple[int, ...], option: str) -> Affine:
    try:
        for key in name.split("/")[1:]:
            numbers = numbers[int(key)] if isinstance(numbers, list) else numbers[key]
        shift, scale = (np.broadcast_to(np.array(numbers[k], np.float64), shape) for k in ("shift", "scale"))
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
    parts = [np.ravel(part) for part in (*affine, *_bounds(clip))]
    return np.stack(np.broadcast_arrays(*parts), dtype=np.float64).copy()


def _as_json(shift: Array, scale: Array) -> dict[str, Any]:
    return {"shift": shift.tolist(), "scale": scale.tolist()}
