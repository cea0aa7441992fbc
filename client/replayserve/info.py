"""What a server says about a dataset, a buffer or an export."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    _ConcretePath = Path
else:  # Before Python 3.12, `Path` itself cannot be subclassed.
    _ConcretePath = type(Path())


class Info(dict[str, Any]):
    """What a server says about a dataset or a buffer: a JSON object whose keys are also attributes.

    Both have `name`, `columns` (each with its `dtype` and the `shape` of one row), `discrete_action` and
    `action_size`. A dataset's also has `fingerprint`, `total_episodes`, `total_transitions` and `warnings`,
    and a buffer's has `size` and its settings. An unknown attribute raises `AttributeError`, which lists the
    known ones.
    """

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"the info has no {name!r}; it has {', '.join(self)}") from None

    def __dir__(self) -> list[str]:
        return [*self, *super().__dir__()]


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
