"""What a server says about a dataset, a buffer or an export."""

import sys
import warnings
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    _ConcretePath = Path
else:  # Before Python 3.12, `Path` itself cannot be subclassed.
    _ConcretePath = type(Path())


class Info(dict[str, Any]):
    """What a server says about a dataset or a buffer: a JSON object whose keys are also attributes.

    Both have `name`, `columns` (each with its `dtype` and the `shape` of one row), `discrete_action`,
    `action_size` and `warnings`. A dataset's also has `fingerprint`, `total_episodes` and
    `total_transitions`, and a buffer's has `size` and its settings. An unknown attribute raises
    `AttributeError`, which lists the known ones.
    """

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"the info has no {name!r}; it has {', '.join(self)}") from None

    def __dir__(self) -> list[str]:
        return [*self, *super().__dir__()]


class BufferWarning(UserWarning):
    """Steps were stored, but look as if the program that added them has a mistake. See `info.warnings`."""


class WarningQueue:
    """Shows each of a buffer's warnings once.

    A `Writer`'s thread only notes them. Shown there, a filter that makes them errors would end that thread.
    """

    def __init__(self, buffer_name: str):
        self._buffer_name = buffer_name
        self._codes: set[str] = set()
        self._unshown: deque[str] = deque()

    def note(self, entries: Iterable[Mapping[str, Any]]) -> None:
        for entry in entries:
            if entry["code"] not in self._codes:
                self._codes.add(entry["code"])
                self._unshown.append(
                    f"buffer {self._buffer_name!r} has the warning {entry['code']}, "
                    f"first at {entry['rows'][:3]}. {entry['message']}"
                )

    def show(self) -> None:
        while self._unshown:
            with suppress(IndexError):  # another thread was quicker
                warnings.warn(self._unshown.popleft(), BufferWarning, stacklevel=_levels_to_program())


def _levels_to_program() -> int:
    """The `stacklevel` at which the caller blames the first line outside this package."""
    level, frame = 1, sys._getframe(1)  # noqa: SLF001
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "replayserve":
        level, frame = level + 1, frame.f_back
    return level


class ExportWarning(UserWarning):
    """An export was written, but lacks something that the dataset has."""


class ExportedPath(_ConcretePath):
    """The path of an export.

    Attributes:
        warnings: What it lacks, each with a `code` and a `message` as a dataset's warnings have.
    """

    warnings: Sequence[dict[str, Any]] = ()


def export_warning(code: str, message: str) -> dict[str, Any]:
    """A warning about an export, in the form that a dataset's warnings have."""
    return {"code": code, "count": 1, "message": message, "rows": []}
