"""Steps that a program hands over, as the named arrays of a frame."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ..errors import InvalidRequest
from ..frame import MAX_HEADER_BYTES, Array, Encoder
from .nesting import flatten
from .texts import is_text, numbered

# An add's strings travel in the header of its frame, with the names and shapes of its arrays.
MOST_TEXT_BYTES = MAX_HEADER_BYTES * 7 // 8


def named_arrays(given: Mapping[str, Any]) -> tuple[dict[str, Array], list[str]]:
    """The leaves of all values that are not None, and the names of tuple branches."""
    leaves: dict[str, Any] = {}
    tuples: list[str] = []
    for name, value in given.items():
        if value is None or (name == "extras" and not value):
            continue
        if name.endswith(("observations", "extras")) or (name == "actions" and _has_parts(value, given)):
            flatten(name, value, leaves, tuples)
        else:
            leaves[name] = value
    return {name: as_array(name, value) for name, value in leaves.items()}, tuples


def _has_parts(actions: Any, given: Mapping[str, Any]) -> bool:
    """Whether actions are a dict or a tuple of parts. A tuple that could be an array of actions is one."""
    if not isinstance(actions, tuple):
        return isinstance(actions, Mapping)
    if any(isinstance(member, Mapping) for member in actions):
        return True
    try:
        shape = np.shape(actions)
    except (ValueError, TypeError, RuntimeError):  # its members differ in shape, or are tensors
        return True
    steps = as_array("rewards", given.get("rewards")).shape[:1]
    return shape[:1] != steps and shape[1:2] == steps != ()


def as_array(name: str, value: Any) -> Array:
    if type(value) is np.ndarray:
        return value
    try:
        return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    except (ValueError, TypeError) as error:
        raise InvalidRequest(f"{name} is not an array: {error}") from None


def buffer_rows(
    given: Mapping[str, Any], has_action_parts: Callable[[], bool]
) -> tuple[dict[str, Array], list[str]]:
    """Like `named_arrays`, for an add to a buffer. Text is an object array of `str`.

    A scalar reward means that all values describe a single step. A scalar stream, priority or string applies
    to every row. `has_action_parts` asks the buffer, and decides about a tuple that could be an array.
    """
    actions = given.get("actions")
    if isinstance(actions, tuple) and not _has_parts(actions, given) and has_action_parts():
        given = {**given, "actions": dict(enumerate(actions))}
    arrays, tuples = named_arrays(given)
    if "rewards" not in arrays:
        raise InvalidRequest("an add needs rewards")
    for name, array in arrays.items():
        if array.dtype.kind in "UTO" and is_text(array):
            strings = array.astype(object)
            arrays[name] = strings if array.ndim else np.broadcast_to(strings, arrays["rewards"].shape[:1])
    if arrays["rewards"].ndim == 0:
        return {name: array[None] for name, array in arrays.items()}, tuples
    for name in ("streams", "priorities"):
        if name in arrays and arrays[name].ndim == 0:
            arrays[name] = np.full(len(arrays["rewards"]), arrays[name])
    return arrays, tuples


def text_bytes(arrays: Iterable[Array]) -> int:
    """At most how much the text among `buffer_rows` adds to a frame's header."""
    columns = (set(rows.flat) for rows in arrays if rows.dtype.hasobject and is_text(rows))
    return sum(len(string.encode(errors="replace")) + 5 for strings in columns for string in strings)


def steps_frame(
    observations: Any,
    actions: Any,
    rewards: Any,
    terminals: Any,
    timeouts: Any,
    next_observations: Any,
    extras: Any,
) -> Encoder:
    given = {"observations": observations, "actions": actions, "rewards": rewards, "terminals": terminals}
    given |= {"timeouts": timeouts, "next_observations": next_observations, "extras": extras}
    arrays, tuples = named_arrays(given)
    arrays, texts = numbered(arrays)
    return Encoder({"tuples": tuples, **texts}, arrays)
