"""Combines the recipe of a view with the recipe of a view that is derived from it.

One recipe applies its keys in a fixed order. If that order would apply a child's key before a key of its
parent that affects it, the child becomes a new recipe, which names the first as its `parent`.
"""

import json
import math
from collections.abc import Mapping
from typing import Any

from ._http.requests import to_json

Recipe = dict[str, Any]

# `rewards_from` counts among them, since it comes first and every other key may depend on it.
_EPISODE_KEYS = (
    "rewards_from",
    "unfinished",
    "where",
    "episodes",
    "exclude",
    "ending",
    "min_return",
    "max_return",
    "top_fraction",
    "split",
)
# Keys affect each other within one of these chains, in this order. Keys that share no chain are independent.
_CHAINS = (
    ("subsample",),
    ("reward_clip", "reward_normalize", "reward_scale", "reward_shift"),
    ("observation_normalize", "normalize"),
    ("action_normalize", "normalize", "action_clip"),
)
_ORDER = (*_EPISODE_KEYS, *_CHAINS[0], *_CHAINS[1], "observation_normalize", *_CHAINS[3])
# For each key, the related keys that a single recipe would not apply before it, including the key itself.
_NOT_BEFORE = {key: chain[place:] for chain in _CHAINS for place, key in enumerate(chain)} | {
    key: _ORDER[place:] for place, key in enumerate(_EPISODE_KEYS)
}
_NOT_BEFORE["exclude"] = _NOT_BEFORE["episodes"]  # in one recipe, both number the same episodes


def given_keys(recipe: Mapping[str, Any]) -> Recipe:
    """The keys that a caller has set, as JSON values."""
    return {key: value for key, value in json.loads(to_json(recipe)).items() if value is not None}


def combined(parent: Mapping[str, Any], child: Mapping[str, Any]) -> Recipe:
    """The recipe that applies `child` to what `parent` shows."""
    if "parent" in child:
        parent = combined(parent, child["parent"])
        child = {key: value for key, value in child.items() if key != "parent"}
    # A recipe has a single `eps`. A child that gives one is merged only if its parent has none, and all of
    # the parent's keys come before the child's.
    later_keys = _ORDER[min(map(_ORDER.index, child.keys() & _ORDER), default=len(_ORDER)) :]
    if "normalize" in child:  # its `eps` is not meant for the parent's methods
        later_keys += ("reward_normalize", "observation_normalize")
    if any(later in parent for key in child for later in _NOT_BEFORE.get(key, ())) or (
        "eps" in child and any(later in parent for later in (*later_keys, "eps"))
    ):
        return {"parent": dict(parent), **({"eps": parent["eps"]} if "eps" in parent else {}), **child}
    return {**parent, **child}


def with_reward_clip(recipe: Mapping[str, Any], low: float, high: float) -> Recipe:
    """A clip that directly follows another only narrows it, so any number of calls give one recipe."""
    earlier = (None, None)
    if not any(key in recipe for key in _NOT_BEFORE["reward_normalize"]):
        recipe = dict(recipe)
        earlier = recipe.pop("reward_clip", earlier)
    bounds = [
        min(max(unbounded if bound is None else bound, low), high)
        for bound, unbounded in zip(earlier, (-math.inf, math.inf), strict=True)
    ]
    clip = [float(bound) if math.isfinite(bound) else None for bound in bounds]
    return combined(recipe, {"reward_clip": clip})


def without_subsample(recipe: Mapping[str, Any]) -> Recipe:
    """The same episodes with all of their transitions."""
    return {
        key: without_subsample(value) if key == "parent" else value
        for key, value in recipe.items()
        if key != "subsample"
    }
