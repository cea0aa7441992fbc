"""Reads files into episodes, and writes episodes to files.

Each format is one module or package here, and is listed in `registry`. A module imports only from the
layers below its own:

1. The entry points: `opening`, `discovery`, `export` and `options`.
2. `registry`.
3. The formats, which do not import each other.
4. `_reading` and `_writing`, which do not import each other either.
5. `_containers`.
"""

from ._reading.lookalikes import may_hide_roles
from .discovery import are_datasets, find_datasets, folder_format, is_dataset, source_files
from .export import file_suffix, write
from .opening import check_stated_format, from_arrays, open_recording
from .options import ReaderOptions
from .registry import WRITERS

__all__ = [
    "WRITERS",
    "ReaderOptions",
    "are_datasets",
    "check_stated_format",
    "file_suffix",
    "find_datasets",
    "folder_format",
    "from_arrays",
    "is_dataset",
    "may_hide_roles",
    "open_recording",
    "source_files",
    "write",
]
