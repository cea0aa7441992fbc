"""Converts a file's own metadata to strict JSON of bounded size."""

import json
import math
from collections.abc import Mapping
from itertools import islice
from typing import Any

import numpy as np

from .._containers.rows import Rows

MAX_VALUES = 128  # This applies to each array or mapping.
MAX_TEXT = 16 << 10
MAX_DEPTH = 16
MAX_TOTAL = 64 << 10
# An export to Minari needs these whole, so each has a room of its own, in which only its size counts.
_SPACES = ("observation_space", "action_space")
MAX_SPACE = 1 << 20


def as_attributes(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Convert `metadata`, replacing large values by a description. Converting the result changes nothing."""
    attributes, room = {}, MAX_TOTAL
    spaces = {key: space for key in _SPACES if (space := _whole_space(metadata.get(key)))}
    for key, value in _plain(metadata, 0).items():
        size = len(json.dumps(value))
        attributes[key] = value if size <= max(room, 64) else f"<{size} characters>"
        room -= 0 if key in spaces else len(json.dumps(attributes[key]))
    return attributes | spaces


def _whole_space(value: Any) -> dict[str, Any] | None:
    """A serialised Gymnasium space as strict JSON, unless `value` is something else or is too large."""
    if not isinstance(value, dict) or "type" not in value:
        return None
    try:
        text = json.dumps(value, ensure_ascii=False).encode(errors="replace")
    except (TypeError, ValueError):
        return None
    return json.loads(text, parse_constant=lambda name: str(float(name))) if len(text) <= MAX_SPACE else None


def nested(arrays: Mapping[str, Rows]) -> dict[str, Any]:
    """Turn slash-separated names into nested dictionaries, so that "a/b" becomes {"a": {"b": ...}}."""
    tree: dict[str, Any] = {}
    for name, rows in arrays.items():
        *groups, leaf = name.split("/")
        node = tree
        for group in groups:
            node = node.setdefault(group, {})
        node[leaf] = rows
    return tree


def _plain(value: Any, depth: int) -> Any:
    if depth > MAX_DEPTH:
        return "<nested too deeply>"
    if isinstance(value, Rows | np.ndarray):
        if math.prod(value.shape) > MAX_VALUES or value.dtype.itemsize > 4 * MAX_TEXT:
            return f"<{value.dtype.name}{list(value.shape)}>"
        value = (value.load() if isinstance(value, Rows) else value).tolist()
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str):
        value = value.encode(errors="replace")  # h5py passes undecodable bytes on as surrogates.
    if isinstance(value, bytes):
        return value.decode(errors="replace") if len(value) <= MAX_TEXT else f"<{len(value)} characters>"
    if isinstance(value, Mapping):
        items = islice(value.items(), MAX_VALUES)
        return {_plain(str(key)[:256], depth): _plain(item, depth + 1) for key, item in items}
    if isinstance(value, list | tuple):
        count = _count(value)
        return [_plain(item, depth + 1) for item in value] if count <= MAX_VALUES else f"<{count} values>"
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    return value if value is None or isinstance(value, int) else f"<{type(value).__name__}>"


def _count(values: list[Any] | tuple[Any, ...]) -> int:
    return sum(_count(item) if isinstance(item, list | tuple) else 1 for item in values)
