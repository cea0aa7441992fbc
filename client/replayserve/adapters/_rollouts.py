"""Steps that TorchRL has collected, as the arguments of an add."""

from collections.abc import Sequence
from typing import Any

import torch
from tensordict import TensorDictBase, is_tensor_collection
from tensordict.utils import is_non_tensor

from ..errors import InvalidRequest

Key = str | tuple[str, ...]


def as_add(
    steps: TensorDictBase, observation_keys: Sequence[Key] | None, extras: Sequence[str]
) -> dict[str, Any]:
    """`steps` has the batch size `[N]`. Those of the `extras` that it has at its root become columns."""
    following = _entry(steps, "next")
    # Where only `done` is given, TorchRL takes it for a termination.
    terminals = following.get("terminated", None)
    terminals = _entry(steps, ("next", "done")) if terminals is None else terminals
    timeouts = following.get("truncated", torch.zeros_like(terminals))
    return {
        "observations": _observations(steps, observation_keys),
        "actions": _plain(_entry(steps, "action")),
        "rewards": _entry(steps, ("next", "reward")),
        "next_observations": _observations(following, observation_keys),
        "terminals": terminals,
        "timeouts": timeouts | (following.get("done", terminals) & ~terminals),
        "extras": {name: _plain(steps.get(name)) for name in extras if name in steps},
    }


def _observations(side: TensorDictBase, keys: Sequence[Key] | None) -> Any:
    if not keys:
        return _plain(_entry(side, "observation", "; name the observation's keys in observation_keys"))
    return {key if isinstance(key, str) else "/".join(key): _plain(_entry(side, key)) for key in keys}


def _entry(steps: TensorDictBase, key: Key, remedy: str = "") -> Any:
    if (value := steps.get(key, None)) is None:
        found = ", ".join(map(str, steps.keys(include_nested=True, leaves_only=True)))
        raise InvalidRequest(f"the steps have no {key!r}, only {found:.1000}{remedy}")
    return value


def _plain(value: Any) -> Any:
    """Tensors, lists of strings, and dicts of those."""
    if is_non_tensor(value):
        return value.tolist()
    if is_tensor_collection(value):
        return {key: _plain(member) for key, member in value.items()}
    return value
