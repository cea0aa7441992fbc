"""The name that a dataset gets from its file."""

import re
from pathlib import Path


def default_name(path: Path) -> str:
    """A dataset's name from its file's stem, or from its folder."""
    if path.is_dir():
        path = path.resolve()
        stem = path.parent.name if path.name == "data" else path.name  # Minari's inner folder
    else:
        stem = path.stem
    return re.sub(r"[^A-Za-z0-9._-]", "-", stem).lstrip("._-")[:128] or "dataset"
