"""Which episodes a recipe keeps. Episodes are given as arrays of their numbers, in ascending order."""

import math

import numpy as np

from replayserve.errors import InvalidRequest

from ..model import Array
from .numbering import shuffled_prefix
from .recipe import Recipe, Split
from .spans import FLAGS, TERMINATED, TRUNCATED
from .table import EpisodeTable
from .where import matching_episodes


def choose_episodes(whole: EpisodeTable, recipe: Recipe) -> tuple[Array, Array]:
    """Return the episodes that `recipe` keeps, and the episodes whose statistics normalise them."""
    chosen = matching_episodes(whole, recipe.where or {})
    if not recipe.unfinished:
        chosen = chosen[~_have_ending(whole, chosen, "unfinished")]
        if not len(chosen):
            raise InvalidRequest(
                "the view is empty: unfinished=False drops every episode, since none ends in a terminal "
                "or a time limit"
            )
    chosen = _by_number(chosen, recipe)
    if recipe.ending:
        chosen = chosen[_have_ending(whole, chosen, recipe.ending)]
        if not len(chosen):
            raise InvalidRequest(f"the view is empty: no episode is {recipe.ending}")
    return _split(whole, _by_return(whole, chosen, recipe), recipe.split)


def share_of(fraction: float, total: int) -> int:
    # The margin keeps 0.29 of 100, which is 28.999... in binary, at 29.
    return max(1, math.floor(fraction * total * (1 + 1e-15)))


def _have_ending(whole: EpisodeTable, chosen: Array, ending: str) -> Array:
    flags = whole.spans[chosen, FLAGS] & (TERMINATED | TRUNCATED)
    if ending == "unfinished":
        return flags == 0
    return flags & (TERMINATED if ending == "terminated" else TRUNCATED) != 0


def _by_number(chosen: Array, recipe: Recipe) -> Array:
    if recipe.episodes == []:
        raise InvalidRequest("the view is empty: its `episodes` lists none")
    kept = np.full(len(chosen), recipe.episodes is None)
    for key, numbers in (("episodes", recipe.episodes), ("exclude", recipe.exclude)):
        if numbers:
            if max(numbers) >= len(chosen):
                raise InvalidRequest(f"the view's `{key}` has {max(numbers)}; use 0 to {len(chosen) - 1}")
            kept[numbers] = key == "episodes"
    if not kept.any():
        raise InvalidRequest("the view is empty: its `exclude` lists every episode")
    return chosen[kept]


def _by_return(whole: EpisodeTable, chosen: Array, recipe: Recipe) -> Array:
    if (recipe.min_return, recipe.max_return, recipe.top_fraction) == (None, None, None):
        return chosen
    returns = whole.returns()
    candidates = returns[chosen]
    if recipe.min_return is not None:
        chosen = chosen[returns[chosen] >= recipe.min_return]
    if recipe.max_return is not None:
        chosen = chosen[returns[chosen] <= recipe.max_return]
    if not len(chosen):
        raise InvalidRequest(
            "the view is empty: "
            f"no episode passes min_return={recipe.min_return} and max_return={recipe.max_return}; "
            f"returns run from {np.fmin.reduce(candidates):g} to {np.fmax.reduce(candidates):g}"
        )
    if recipe.top_fraction is not None:
        best_first = np.argsort(-returns[chosen], kind="stable")
        chosen = np.sort(chosen[best_first[: share_of(recipe.top_fraction, len(chosen))]])
    return chosen


def _split(whole: EpisodeTable, chosen: Array, split: Split | str | None) -> tuple[Array, Array]:
    """Return the episodes of the chosen part, and the episodes whose statistics normalise it."""
    if split is None:
        return chosen, chosen
    if isinstance(split, Split):
        total = len(chosen)
        train = chosen[np.sort(shuffled_prefix(split.seed, total, share_of(split.train_fraction, total)))]
        part = train if split.part == "train" else np.setdiff1d(chosen, train)
        cause = f"train_fraction {split.train_fraction} of {total} episodes leaves none for the test part"
    else:
        named = whole.header.splits
        if split not in named:
            raise InvalidRequest(
                f"the dataset names no split {split!r:.100}; it has: {', '.join(named) or 'none'}"
            )
        part, train = (chosen[np.isin(chosen, named.get(name, []))] for name in (split, "train"))
        cause = f"the split {split!r} has none of the chosen episodes"
    if not len(part):
        raise InvalidRequest(f"the view is empty: {cause}")
    return part, train if len(train) else part
