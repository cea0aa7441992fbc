"""The infos that come with an environment's steps: the time limits in them, and their form as text."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...errors import InvalidRequest
from ...frame import Array

_TIME_LIMIT = "TimeLimit.truncated"
_ARRAY = "__array__"
# Stable-Baselines3 adds these at an episode's end, so no reward can depend on them.
_ADDED = ("terminal_observation", "episode")


def time_limits(infos: Sequence[Mapping[str, Any]] | Mapping[str, Any]) -> Array:
    """Flags that broadcast to `(n_envs,)`, from a dict for each environment or one dict of arrays."""
    if isinstance(infos, Mapping):
        return np.asarray(infos.get(_TIME_LIMIT, False), bool)
    return np.array([bool(info.get(_TIME_LIMIT)) for info in infos])


def to_text(info: Any) -> str:
    """One environment's info as JSON, in which arrays keep their dtype."""
    return json.dumps({key: value for key, value in info.items() if key not in _ADDED}, default=_plain)


def from_text(text: str) -> dict[str, Any]:
    """The inverse of `to_text`. A step that was stored without an info has empty text."""
    return json.loads(text, object_hook=_restored) if text else {}


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufU":
        return {_ARRAY: value.tolist(), "dtype": value.dtype.str}
    raise InvalidRequest(
        f"an info has a {type(value).__name__}, and copy_info_dict stores only numbers, strings and arrays"
    )


def _restored(members: dict[str, Any]) -> Any:
    return np.array(members[_ARRAY], members["dtype"])[()] if _ARRAY in members else members
