"""Single steps, kept as bytes until they are sent. Making arrays of each costs several times as much."""

from typing import Any

import numpy as np

from ..frame import Array

_NAMES = ("observations", "actions", "rewards", "terminals", "next_observations", "timeouts")
# Their values cannot change, so they need no copy.
_NUMBERS = frozenset({bool, int, float, *(np.dtype(code).type for code in "?bBhHiIlLqQefd")})

Layout = tuple[Any, ...]  # for each of `_NAMES`, an array's dtype and shape, or else the value's type
Values = tuple[Any, ...]  # for each of `_NAMES`, an array's bytes, or else the value


def frozen(
    observation: Any, action: Any, reward: Any, terminal: Any, following: Any, timeout: Any
) -> tuple[Layout, Values] | None:
    """Copy a step whose observations are one array each, or return None for anything else.

    This runs for every step of an actor, so `is_plain` checks the rest just once for each layout.
    """
    if (
        type(reward) not in _NUMBERS
        or type(observation) is not np.ndarray
        or type(following) is not np.ndarray
    ):
        return None
    action_layout: Any = type(action)
    if action_layout is np.ndarray:
        action_layout, action = (action.dtype, action.shape), action.tobytes()
    return (
        (
            (observation.dtype, observation.shape), action_layout, type(reward), type(terminal),
            (following.dtype, following.shape), type(timeout),
        ),
        (observation.tobytes(), action, reward, terminal, following.tobytes(), timeout),
    )  # fmt: skip


def is_plain(layout: Layout) -> bool:
    """Whether such steps have only numbers and arrays of numbers. `timeouts` may be None."""
    return all(
        each[0].kind in "biuf" if type(each) is tuple else each in _NUMBERS
        for each in (layout[:-1] if layout[-1] is type(None) else layout)
    )


def step_bytes(values: Values) -> int:
    return sum(len(each) if type(each) is bytes else 8 for each in values)


def thawed(layout: Layout, steps: list[Any]) -> dict[str, Array]:
    """The arrays of an add, from the `Values` of steps that have one layout, joined in one list."""
    arrays = {}
    for start, (name, kind) in enumerate(zip(_NAMES, layout, strict=True)):
        values = steps[start :: len(_NAMES)]
        if type(kind) is tuple:
            arrays[name] = np.ndarray((len(values), *kind[1]), kind[0], b"".join(values))
        elif kind is not type(None):
            arrays[name] = np.array(values)
    return arrays
