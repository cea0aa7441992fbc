"""Text in frames: an array of numbers, whose strings are `meta["texts"][<the array's name>]`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import FrameError
from ..frame import Array
from .columns import TEXT


def is_text(array: Array) -> bool:
    return array.dtype.kind in "UT" or (
        array.dtype.kind == "O" and array.size > 0 and all(isinstance(value, str) for value in array.flat)
    )


def distinct_strings(array: Array) -> tuple[list[str], list[int]]:
    """The strings in the order of their first use, and each element's number among them."""
    distinct: dict[str, int] = {}
    numbers = [distinct.setdefault(string, len(distinct)) for string in array.ravel().tolist()]
    return list(distinct), numbers


def numbered(arrays: Mapping[str, Array]) -> tuple[dict[str, Array], dict[str, Any]]:
    """The arrays with numbers in place of text, and what a frame's `meta` needs to undo that."""
    arrays, texts = dict(arrays), {}
    for name, array in arrays.items():
        if is_text(array):
            strings, numbers = distinct_strings(array)
            arrays[name] = np.array(numbers, TEXT.dtype).reshape(array.shape)
            texts[name] = [string.encode(errors="replace").decode() for string in strings]  # no surrogates
    return arrays, {"texts": texts} if texts else {}


def texts_of(meta: Mapping[str, Any], arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Those of a frame's arrays that stand for text, as object arrays of `str`. Raises `FrameError`."""
    texts = meta.get("texts", {})
    if not isinstance(texts, dict):
        raise FrameError(f"meta.texts is {texts!r:.100}; it must map the names of arrays to lists of strings")
    return {name: _strings_at(name, strings, arrays.get(name)) for name, strings in texts.items()}


def _strings_at(name: str, strings: Sequence[str], numbers: Array | None) -> Array:
    if not isinstance(strings, list) or not all(isinstance(string, str) for string in strings):
        raise FrameError(f"meta.texts must have a list of strings for {name!r:.100}")
    if numbers is None or numbers.dtype.kind not in "iu" or ((numbers < 0) | (numbers >= len(strings))).any():
        raise FrameError(f"{name!r:.100} must be an array of numbers below {len(strings)}, for its strings")
    return np.array(strings, object)[numbers.ravel()].reshape(numbers.shape)
