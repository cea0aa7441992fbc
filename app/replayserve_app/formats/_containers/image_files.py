"""Reads frames that a dataset lists by file name, from a zip, from a folder, or from beside the dataset."""

import zipfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from replayserve.errors import BadFile

from ...model import Array, Column
from .archives import checked_members
from .folders import IMAGE_SUFFIXES, entries
from .images import decode, frame_by_frame, from_planes, resize_planes
from .input import Input
from .names import inner_path, listed
from .rows import Rows

_MAX_FILE_BYTES = 128 << 20


@dataclass(frozen=True)
class ImageLocation:
    """The folder or zip at `path` holds a dataset's images, in its subfolder `prefix`."""

    path: Path
    prefix: PurePosixPath


def locate_images(file: Input, first_name: str) -> ImageLocation:
    """Find where the images are by looking for the first one.

    A zip or folder named after the file is tried first, then the file's own folder, and then the other zips
    and folders beside it, of which exactly one must have the image.
    """
    name = inner_path(first_name)
    neighbours = [] if file.alone else entries(file.path.parent)
    namesakes = [path for path in neighbours if path.stem == file.path.stem or path.name == file.path.stem]
    for path in namesakes + ([] if file.alone else [file.path.parent]):
        if location := _location_in(path, name):
            return location
    # Every export gives its images the same names, so skip a zip or folder that is named after another
    # file of this kind: it holds that file's images.
    taken = {path.stem for path in neighbours if path.is_file() and path.suffix == file.path.suffix}
    searched = (_location_in(path, name) for path in neighbours if path.stem not in taken)
    locations = [location for location in searched if location]
    if len(locations) > 1:
        places = listed(location.path.name for location in locations)
        raise BadFile(
            f"names the image {first_name!r}, which is in {places}; name the right one after the file"
        )
    if not locations:
        remedy = "zip it together with its images" if file.alone else f"put {file.path.stem}.zip beside it"
        raise BadFile(f"names the image {first_name[:200]!r}, which was not found; {remedy}")
    return locations[0]


def _location_in(path: Path, name: PurePosixPath) -> ImageLocation | None:
    if path.is_dir():
        return ImageLocation(path, PurePosixPath()) if (path / name).is_file() else None
    if path.suffix.lower() != ".zip" or not zipfile.is_zipfile(path):
        return None
    with zipfile.ZipFile(path) as archive:
        members = checked_members(Input(path), archive)
    # Zipping a folder puts its name before every member's.
    prefixes = {PurePosixPath(), *(PurePosixPath(member.parts[0]) for member in members)}
    fitting = [prefix for prefix in prefixes if prefix / name in members]
    return ImageLocation(path, min(fitting)) if fitting else None


def companions(file: Input, first_name: str) -> list[Path]:
    """The paths outside `file` that hold its images."""
    location = locate_images(file, first_name)
    if location.path != file.path.parent:
        return [location.path]
    if len(parts := inner_path(first_name).parts) > 1:
        return [location.path / parts[0]]
    return [path for path in location.path.iterdir() if path.suffix.lower() in IMAGE_SUFFIXES]


class ImageFiles:
    """A dataset's images, decoded on demand. `first` is the first one, with shape (C, H, W)."""

    def __init__(self, file: Input, names: list[str]) -> None:
        self._names, self._untrusted = names, file.untrusted
        self._location = locate_images(file, names[0])
        self._archive = None
        if self._location.path.is_file():
            self._archive = file.resources.enter_context(zipfile.ZipFile(self._location.path))
            self._members = checked_members(file, self._archive)
        self.comment = b"" if self._archive is None else self._archive.comment
        self.first = self._planes(0)

    def frames(self, column: Column, size: int | None = None) -> Rows:
        """All the images in the shape of `column`, resized to `size` by `size` if that is given."""

        def frame(number: Array) -> Array:
            planes = self._planes(int(number))
            if size is not None:
                planes = resize_planes(planes, size)
            image = from_planes(planes, column)
            if image.shape != column.shape or len(planes) != len(self.first):
                raise BadFile(
                    f"has the image {self._names[int(number)]!r} of shape {planes.shape}, "
                    f"unlike the first one, which is {self.first.shape} (channels, height, width)"
                )
            return image

        return frame_by_frame(Rows.of(np.arange(len(self._names))), frame, column.shape)

    def _planes(self, number: int) -> Array:
        name = self._names[number]
        return np.moveaxis(np.atleast_3d(decode(self._bytes(name), f"the file {name!r}")), 2, 0)

    def _bytes(self, name: str) -> bytes:
        inner = self._location.prefix / inner_path(name)
        if self._archive is not None:
            if inner in self._members:
                with self._archive.open(self._members[inner]) as packed:
                    return packed.read(_MAX_FILE_BYTES)
        elif (path := self._location.path / inner).is_file():
            if self._untrusted and not path.resolve().is_relative_to(self._location.path.resolve()):
                raise BadFile(f"names the path {name!r}, which leaves the dataset's folder")
            with path.open("rb") as loose:
                return loose.read(min(path.stat().st_size, _MAX_FILE_BYTES))
        raise BadFile(f"names the image {name[:200]!r}, which is not with the others")
