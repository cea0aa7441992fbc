"""The numbers behind a view's transforms of rewards and of other columns."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from replayserve._arrays.nesting import nest
from replayserve.errors import InvalidRequest

from ..model import Array, Column, is_observation
from ..moments import Summary
from .recipe import Bounds, Recipe
from .spans import PLAIN_REWARDS
from .specs import choose
from .summaries import channel_shape, summarise_column, summarise_elements
from .table import EpisodeTable, map_rewards

# The shift and scale of (x + shift) * scale. Both have the shape of one row of the column.
Affine = tuple[Array, Array]


@dataclass
class Transforms:
    """What one recipe does to the values that its parent shows."""

    reward_map: Array
    scalings: dict[str, Array]
    numbers: dict[str, Any]  # reported as `normalization` in the view's info


def transforms_of(recipe: Recipe, basis: EpisodeTable, inherited: Mapping[str, Any]) -> Transforms:
    """Work out the recipe's transforms, using the statistics of `basis`.

    `inherited` is the `normalization` of the view's parent.
    """
    numbers = dict(inherited)
    reward_map = np.array([*_bounds(recipe.reward_clip), 0.0, 1.0, 1.0, 0.0])
    if recipe.reward_normalize is not None:
        affine = _reward_affine(transformed(basis, Transforms(reward_map.copy(), {}, {})), recipe)
        reward_map[2:4], numbers["reward"] = affine, _as_json(*affine)
    reward_map[4:] = recipe.reward_scale, recipe.reward_shift

    scalings = _scalings_by_role(recipe, basis)
    if recipe.normalize:
        so_far = transformed(basis, Transforms(PLAIN_REWARDS, scalings, {}))
        for name, scaling in _scalings_by_column(recipe, so_far).items():
            scalings[name] = _after(scalings.get(name), scaling)
    _report(numbers, recipe, basis, scalings)

    actions = basis.header.columns["actions"]
    if actions.dtype.kind == "f" and recipe.action_clip:
        scaling = scalings.setdefault("actions", _scaling((np.zeros(actions.shape), np.ones(actions.shape))))
        scaling[2:] = np.clip(scaling[2:], *_bounds(recipe.action_clip))
    return Transforms(reward_map, scalings, numbers)


def _scalings_by_role(recipe: Recipe, basis: EpisodeTable) -> dict[str, Array]:
    """Work out `observation_normalize` and `action_normalize`."""
    scalings = {}
    for name, column in basis.header.columns.items():
        if column.dtype.kind == "f" and (is_observation(name) or name == "actions"):
            option = "action_normalize" if name == "actions" else "observation_normalize"
            if getattr(recipe, option) is not None and (affine := _affine(basis, name, recipe, option)):
                scalings[name] = _scaling(affine)
    return scalings


def _scalings_by_column(recipe: Recipe, basis: EpisodeTable) -> dict[str, Array]:
    """Work out `normalize`, in which the nearest key applies to each column."""
    columns, methods, scalings = basis.header.columns, recipe.normalize or {}, {}
    keys: dict[str, str] = {}
    for key in sorted(methods, key=len):  # branches before their members
        if key == "rewards":
            raise InvalidRequest("normalize has rewards, which returns depend on; use reward_normalize")
        members = choose([key], columns, "normalize")
        floats = [name for name in members if columns[name].dtype.kind == "f"]
        if not floats:
            raise InvalidRequest(
                f"normalize has {key}, but {members[0]} is {columns[members[0]]}; "
                "only floating-point columns can be normalised"
            )
        keys |= dict.fromkeys(floats, key)
    for name, key in keys.items():
        how, shape, by_channel = methods[key], columns[name].shape, channel_shape(basis, name)
        if not isinstance(how, str):
            if affine := _given_affine(how, name, key, shape, "normalize"):
                scalings[name] = _scaling(affine)
        else:
            summary = summarise_column(basis, name, quantiles=how == "quantile")
            shift, scale = (
                np.broadcast_to(np.reshape(part, by_channel or shape), shape)
                for part in _fitted(summary, how, recipe.eps)
            )
            scalings[name] = _scaling((shift, scale))
    return scalings


def _report(numbers: dict[str, Any], recipe: Recipe, basis: EpisodeTable, own: Mapping[str, Array]) -> None:
    """Bring `numbers` up to date with the recipe's `own` scalings.

    They include the parents' scalings, since users apply these numbers to an environment's raw values.
    """
    header, scalings = basis.header, _composed(basis.scalings, own)

    def of_column(name: str, *, is_brief: bool = True) -> dict[str, Any] | None:
        if name not in scalings:
            return None
        affine = scalings[name][:2].reshape(2, *header.columns[name].shape)
        if is_brief and (by_channel := channel_shape(basis, name)):
            corner = affine[:, 0, 0] if len(by_channel) == 1 else affine[:, :, 0, 0]
            if all(
                (part == first.reshape(by_channel)).all() for part, first in zip(affine, corner, strict=True)
            ):
                affine = corner.reshape(2, *by_channel)
        return _as_json(*affine)

    is_by_element = recipe.observation_normalize is not None
    if is_by_element or any(map(is_observation, own)):
        names = filter(is_observation, header.columns)
        leaves = {name: of_column(name, is_brief=not is_by_element) for name in names}
        numbers["observation"] = nest(leaves, header.tuples)["observations"]
    if "actions" in own:
        numbers["action"] = of_column("actions")
    if recipe.normalize or "columns" in numbers:
        numbers["columns"] = {name: of_column(name) for name in header.columns if name in scalings}


def transformed(table: EpisodeTable, transforms: Transforms) -> EpisodeTable:
    columns = dict(table.header.columns)
    for name in transforms.scalings:
        # It has no codec, so that copies and exports take the scaled rows and not the stored bytes.
        columns[name] = Column(np.promote_types(columns[name].dtype, np.float32), columns[name].shape)
    maps = table.reward_map, transforms.reward_map
    changing = [part for part in maps if not np.array_equal(part, PLAIN_REWARDS)]
    mapped = map_rewards(table.first_rewards, transforms.reward_map)
    return replace(
        table,
        header=replace(table.header, columns=columns),
        first_rewards=np.where(table.first_rewards != 0, mapped, 0),  # 0 means that there is none
        reward_map=np.concatenate(changing or [PLAIN_REWARDS]),
        scalings=_composed(table.scalings, transforms.scalings),
    )


def _composed(first: Mapping[str, Array], second: Mapping[str, Array]) -> dict[str, Array]:
    return {**first, **{name: _after(first.get(name), scaling) for name, scaling in second.items()}}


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
        affine = _affine(clipped, "rewards", recipe, "reward_normalize")
        assert affine  # only a member of a branch can be left alone
        return affine
    returns = clipped.returns()
    returns = returns[np.isfinite(returns)]
    spread = float(np.ptp(returns)) if len(returns) else 0.0
    if not spread:
        raise InvalidRequest(
            "reward_normalize 'return_range' divides by the range of returns, which is zero: "
            "all chosen episodes have the same return. Use reward_scale instead"
        )
    return np.array(0.0), np.array(1 / spread)


def _affine(basis: EpisodeTable, name: str, recipe: Recipe, option: str) -> Affine | None:
    """Work out how the recipe's `option` normalises the column `name`, if it does."""
    how = getattr(recipe, option)
    if not isinstance(how, str):
        return _given_affine(how, name, name.partition("/")[0], basis.header.columns[name].shape, option)
    # With these options, "min_max" scales actions to -1..1, and everything else to 0..1.
    how = "zero_to_one" if how == "min_max" and name != "actions" else how
    return _fitted(summarise_elements(basis, name), how, recipe.eps)


def _fitted(summary: Summary, method: str, eps: float) -> Affine:
    if method == "standard":
        centre, spread = summary.mean, summary.std + eps
    elif method == "zero_to_one":
        centre, spread = summary.min, summary.max - summary.min
    else:
        assert method == "min_max" or summary.quantiles is not None
        low, high = (summary.min, summary.max) if summary.quantiles is None else summary.quantiles
        centre, spread = (low + high) / 2, (high - low) / 2
    # A constant dimension is only shifted, to 0, so that the transform can be undone.
    return np.nan_to_num(-centre), 1 / np.where(spread > np.finfo(np.float64).tiny, spread, 1)


def _given_affine(numbers: Any, name: str, branch: str, shape: tuple[int, ...], option: str) -> Affine | None:
    """Find a column's numbers among those that are nested like its `branch`. Null leaves it alone."""
    try:
        for key in name.removeprefix(branch).split("/")[1:]:
            numbers = numbers[int(key)] if isinstance(numbers, list) else numbers[key]
        if numbers is None:
            return None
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


def _scaling(affine: Affine) -> Array:
    parts = [np.ravel(part) for part in (*affine, -np.inf, np.inf)]
    return np.stack(np.broadcast_arrays(*parts), dtype=np.float64).copy()


def _as_json(shift: Array, scale: Array) -> dict[str, Any]:
    return {"shift": shift.tolist(), "scale": scale.tolist()}
