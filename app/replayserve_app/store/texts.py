"""A text column's distinct strings. Its heap has one on each line, as JSON, from number 1 on."""

import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ..model import TEXT, Array


def read_strings(heap: Path, start: int, stop: int) -> list[str]:
    """The strings in these bytes of a heap. Raise ValueError if they are damaged."""
    if start == stop:
        return []
    with heap.open("rb") as file:
        file.seek(start)
        content = file.read(stop - start)
    strings = json.loads(b"[%b]" % content.rstrip(b"\n").replace(b"\n", b","))
    if len(content) < stop - start or not all(isinstance(string, str) for string in strings):
        raise ValueError(f"{heap.name} is cut off, or has something other than strings")
    return strings


class TextWriter:
    """Numbers strings in the order of their first use. Number 0 is the empty string, as blank rows need."""

    def __init__(self, heap: Path, nbytes: int):
        self.nbytes = nbytes
        self._numbers = {string: i for i, string in enumerate(["", *read_strings(heap, 0, nbytes)])}

    def add(self, rows: Iterable[str]) -> tuple[Array, bytes]:
        """Return the rows' numbers, and what to append to the heap. Blank rows are falsy."""
        numbers, lines = [], []
        for string in (row or "" for row in rows):
            if string not in self._numbers:
                self._numbers[string] = len(self._numbers)
                lines.append(json.dumps(string).encode() + b"\n")
            numbers.append(self._numbers[string])
        added = b"".join(lines)
        self.nbytes += len(added)
        return np.array(numbers, TEXT.dtype), added
