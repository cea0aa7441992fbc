"""Minari's dataset ids, on which its exporter and whoever moves an export must agree.

An id is the path of a dataset within Minari's folder, `[namespace/]name-v<version>`. Minari lists a dataset
only if its metadata has that path as its id, and cannot list any once one path is not an id.
"""

import re
from pathlib import PurePath
from typing import Any

SOURCE_ID = "source_dataset_id"  # the key in the metadata for the id that the steps had before
ID_WARNING = "minari_id"  # the code of the warning for a path that is not an id

_ID = re.compile(r"(?:[-\w][-\w/]*[-\w]/)?[-\w]+-v([0-9]+)")


def is_id(text: Any) -> bool:
    return isinstance(text, str) and bool(_ID.fullmatch(text))


def versioned(name: str, source_id: Any) -> str:
    """Make an id without a namespace. If `name` has no version, it gets that of `source_id`, or 0."""
    name = re.sub(r"[^-\w]", "-", name) or "dataset"
    version = source_id.rpartition("-v")[2] if is_id(source_id) else 0
    return name if is_id(name) else f"{name}-v{version}"


def id_at(path: PurePath, source_id: Any) -> str:
    """The id for a dataset at `path`, where it is unknown which of the parents is Minari's folder."""
    if is_id(source_id) and (path.match(source_id) or not is_id(path.name)):
        return source_id
    return versioned(path.name, None)
