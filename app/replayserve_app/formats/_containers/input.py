"""Opens a file or folder for a reader, and tells from its content what kind of container it is."""

import json
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py

from replayserve.errors import BadFile, TooLarge

from .hdf5 import audited_arrays, open_hdf5
from .names import inner_path
from .npz import npz_arrays
from .rows import Rows
from .unread import advice_on_file

_PICKLE_STARTS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_LFS_START = b"version https://git-lfs"
_LFS_REFUSAL = "is a Git LFS pointer, not the data; fetch that with `git lfs pull`"


@dataclass
class Input:
    """A path to read, with the limits that apply to it. A `with` block closes whatever the reader opened."""

    path: Path
    scratch: Path | None = None
    max_bytes: int | None = None
    # This is set for an upload of a single file, because the files beside it belong to the server.
    alone: bool = False
    untrusted: bool = False  # If this is set, symbolic links to images may not leave their folder.
    resources: ExitStack = field(default_factory=ExitStack)

    def __enter__(self) -> "Input":
        return self

    def __exit__(self, *exception: object) -> None:
        self.resources.close()

    def at(self, path: Path) -> "Input":
        """Another path of the same dataset, under the same limits and closed along with this one."""
        return Input(path, self.scratch, self.max_bytes, False, self.untrusted, self.resources)

    @contextmanager
    def visiting(self, path: Path) -> Iterator["Input"]:
        """Like `at`, but an HDF5 file is closed after the block. Its arrays can still be read."""
        visited = self.at(path)
        try:
            yield visited
        finally:
            visited.close_hdf5()

    def close_hdf5(self) -> None:
        if file := vars(self).pop("hdf5", None):
            file.close()

    def member(self, name: str) -> Path:
        """The file that a dataset's metadata calls `name`, which must lie within this folder."""
        path = self.path / inner_path(name)
        if self.untrusted and not path.resolve().is_relative_to(self.path.resolve()):
            raise BadFile(f"names the path {name[:200]!r}, which leaves the dataset's folder")
        if not path.is_file():
            raise BadFile(f"is missing the file {name[:200]!r}")
        with path.open("rb") as handle:
            if handle.read(len(_LFS_START)) == _LFS_START:
                raise BadFile(f"has the file {name[:200]!r}, which {_LFS_REFUSAL}")
        return path

    def json(self, name: str) -> dict[str, Any]:
        """The JSON object in the member `name`."""
        content = self.member(name).read_bytes()
        try:
            return {**json.loads(content)}
        except (ValueError, TypeError) as error:
            raise BadFile(f"has the file {name[:200]!r}, which is not a JSON object ({error})") from error

    def check_size(self, expanded: int) -> None:
        """Refuse the file if `expanded`, its size in bytes once unpacked or decoded, is over the limit."""
        if self.max_bytes is not None and expanded > self.max_bytes:
            raise TooLarge(f"expands to {expanded:,} bytes, more than the limit of {self.max_bytes:,}")

    @cached_property
    def container(self) -> str:
        """One of "folder", "hdf5", "npz", "npy", "parquet", "zip" and "text". Anything else is refused."""
        if self.path.is_dir():
            return "folder"
        if not self.path.exists():
            raise BadFile("does not exist")
        if not self.path.is_file():
            raise BadFile("is not a regular file")
        with self.path.open("rb") as handle:
            start = handle.read(1024)
        if not start:
            raise BadFile("is empty")
        if start.startswith(_LFS_START):
            raise BadFile(_LFS_REFUSAL)
        if start.startswith(_PICKLE_STARTS):
            raise BadFile("is a pickle, which is never loaded; save its arrays as HDF5 or .npz")
        if start.startswith(b"\x93NUMPY"):
            return "npy"
        if start.startswith(b"PAR1\x15"):
            return "parquet"
        if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            return self._zip_container()
        if start.startswith(b"\x89HDF") or h5py.is_hdf5(self.path):
            return "hdf5"
        if advice := advice_on_file(start, self.path.name):
            raise BadFile(advice)
        if b"\0" in start:
            raise BadFile("is not an HDF5, NumPy, Parquet or zip file, nor CSV or JSON in UTF-8")
        return "text"

    def _zip_container(self) -> str:
        try:
            with zipfile.ZipFile(self.path) as archive:
                names = archive.namelist()
        except zipfile.BadZipFile as error:
            raise BadFile(f"is a zip or .npz file that is cut off or damaged ({error})") from error
        if any(name.endswith("/data.pkl") for name in names):
            raise BadFile("is a PyTorch pickle, which is never loaded; save its arrays as HDF5 or .npz")
        if "[Content_Types].xml" in names or "mimetype" in names:
            raise BadFile("is a spreadsheet or another office document; save it as CSV")
        # No .npz format has just one array, so an archive of one is taken for a zipped .npy file.
        arrays = [name for name in names if name.endswith(".npy") and not name.startswith("__MACOSX/")]
        return "npz" if len(arrays) == len(names) > 1 else "zip"

    @cached_property
    def hdf5(self) -> h5py.File:
        """The open file, for reading attributes.

        Get `arrays` before opening anything below the root, because that checks that the links are safe.
        """
        self.resources.callback(self.close_hdf5)
        return open_hdf5(self.path)

    @cached_property
    def arrays(self) -> dict[str, Rows]:
        """Every array in an HDF5 or .npz file, by name. No data is read yet."""
        is_hdf5 = self.container == "hdf5"
        arrays = audited_arrays(self.hdf5) if is_hdf5 else npz_arrays(self.path, self.scratch)
        self.check_size(sum(rows.length * rows.column.row_bytes for rows in arrays.values()))
        return arrays
