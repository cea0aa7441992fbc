"""Files to episodes and back. Each format is one module, listed in `registry`."""

from .discovery import find_datasets, is_dataset, source_files
from .export import file_suffix, write
from .opening import from_arrays, open_recording
from .options import ReaderOptions
from .registry import WRITERS

__all__ = [
    "WRITERS",
    "ReaderOptions",
    "file_suffix",
    "find_datasets",
    "from_arrays",
    "is_dataset",
    "open_recording",
    "source_files",
    "write",
]
