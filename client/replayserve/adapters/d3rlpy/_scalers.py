"""d3rlpy's scalers, fitted from the server's statistics."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from d3rlpy import preprocessing

from ...errors import InvalidRequest
from ...frame import Array
from ._layout import ObservationLayout, member


def for_observations(
    layout: ObservationLayout, statistics: Callable[[], Mapping[str, Any]], kind: str
) -> preprocessing.ObservationScaler:
    """Images need no `statistics`, which would take long for them."""
    _check_kind(kind, "standard", "min_max")
    scalers: list[preprocessing.ObservationScaler] = []
    for name in layout.names:
        if name in layout.images:
            scalers.append(preprocessing.PixelObservationScaler())
            continue
        stats = member(statistics()["observation"], name)
        mean, std, low, high = (np.atleast_1d(stats[key]) for key in ("mean", "std", "min", "max"))
        if kind == "standard":
            scalers.append(preprocessing.StandardObservationScaler(mean, std))
        else:
            scalers.append(preprocessing.MinMaxObservationScaler(*_widened(low, high)))
    return scalers[0] if layout.names == ["observations"] else preprocessing.TupleObservationScaler(scalers)


def for_actions(statistics: Mapping[str, Any]) -> preprocessing.MinMaxActionScaler:
    stats = statistics["action"]
    return preprocessing.MinMaxActionScaler(*_widened(np.array(stats["min"]), np.array(stats["max"])))


def for_rewards(statistics: Mapping[str, Any], kind: str, multiplier: float) -> preprocessing.RewardScaler:
    _check_kind(kind, "standard", "min_max", "return")
    subject = "return" if kind == "return" else "reward"
    stats = statistics[subject]
    if kind == "standard":
        return preprocessing.StandardRewardScaler(stats["mean"], stats["std"], multiplier=multiplier)
    if stats["min"] == stats["max"]:
        raise InvalidRequest(
            f"the {kind!r} scaler divides by the range of {subject}s, which is zero: all are {stats['min']}"
        )
    if kind == "return":
        return preprocessing.ReturnBasedRewardScaler(stats["max"], stats["min"], multiplier)
    return preprocessing.MinMaxRewardScaler(stats["min"], stats["max"], multiplier)


def _widened(low: Array, high: Array) -> tuple[Array, Array]:
    """Widen the range of each constant dimension, since d3rlpy divides by it. The dimension scales to 0."""
    constant = low == high
    return low - constant, high + constant


def _check_kind(kind: str, *kinds: str) -> None:
    if kind not in kinds:
        raise InvalidRequest(f"kind is {kind!r}; choose from {', '.join(kinds)}")
