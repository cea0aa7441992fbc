"""A file or a folder as the body of a request, in bounded memory."""

import os
import re
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from tqdm import tqdm

from .._names import is_part_of_dataset
from ..errors import BadFile

CHUNK_BYTES = 1 << 20
_IMAGE_NAME = re.compile(rb"[^,;\t|\"\r\n]+\.(?:png|jpe?g|bmp|gif|tiff?|webp)", re.IGNORECASE)


def progress_bar(label: str, total: int | None, progress: bool | None, *, delay: float = 0) -> tqdm:
    """Make a bar that shows after `delay` seconds. If `progress` is None, it shows only on a terminal."""
    return tqdm(
        desc=label,
        total=total,
        unit="B",
        unit_scale=True,
        delay=delay if progress else 0.5,
        disable=None if progress is None else not progress,
    )


class FileChunks:
    def __init__(self, file: BinaryIO, label: str, progress: bool | None):
        self.nbytes = file.seek(0, os.SEEK_END)
        self._file, self._label, self._progress = file, label, progress

    def __iter__(self) -> Iterator[bytes]:
        with progress_bar(f"Uploading {self._label}", self.nbytes, self._progress) as bar:
            for start in range(0, self.nbytes, CHUNK_BYTES):
                size = min(CHUNK_BYTES, self.nbytes - start)
                with _reading(self._label):  # a plain OSError would be retried as a network error
                    self._file.seek(start)
                    chunk = self._file.read(size)
                if len(chunk) != size:
                    raise BadFile(f"{self._label} shrank while it was being uploaded")
                yield chunk
                bar.update(size)


@contextmanager
def _reading(label: object) -> Iterator[None]:
    try:
        yield
    except (OSError, zipfile.BadZipFile) as error:
        raise BadFile(f"{label} cannot be read: {getattr(error, 'strerror', None) or error}") from error


@contextmanager
def upload_body(path: Path, progress: bool | None) -> Iterator[FileChunks]:
    """Yield the body that uploads `path`. A folder, or a file with its companions, is zipped first."""
    with ExitStack() as stack:
        with _reading(path):
            members = members_of(path)
            file: Any
            if members == [path] and not path.is_dir():
                file = stack.enter_context(path.open("rb"))
            else:
                file = stack.enter_context(tempfile.TemporaryFile())
                _zip(members, file)
        yield FileChunks(file, path.name, progress)


def members_of(path: Path) -> list[Path]:
    """The files and folders that make up the dataset at `path`."""
    return [path.resolve()] if path.is_dir() else [path, *_images_of(path), *_description_of(path)]


def _zip(members: list[Path], file: BinaryIO) -> None:
    root = members[0].parent
    with zipfile.ZipFile(file, "w", strict_timestamps=False) as archive:
        for member in members:
            # A folder has an entry of its own, or a zip of .npy files would be taken for an .npz file.
            archive.write(member, member.relative_to(root))
            for path in sorted(member.rglob("*")) if member.is_dir() else ():
                # A link is stored as the file that it names. A Hugging Face snapshot has nothing but links.
                if path.is_file() and is_part_of_dataset(path.relative_to(member)):
                    archive.write(path, path.relative_to(root))


def _description_of(path: Path) -> list[Path]:
    """Find the .json file of a ManiSkill recording."""
    if (
        path.suffix.lower() not in (".h5", ".hdf5")
        or not (description := path.with_suffix(".json")).is_file()
    ):
        return []
    with description.open("rb") as file:
        return [description] if re.search(rb'"(env_info|episodes)"', file.read(1 << 16)) else []


def _images_of(path: Path) -> list[Path]:
    """Find the files or folders with the images that a CSV file lists, by the same rules as the server."""
    if path.suffix.lower() not in (".csv", ".tsv", ".txt"):
        return []
    with path.open("rb") as file:
        if not (first := _IMAGE_NAME.search(file.read(1 << 16))):
            return []
        folder, image = path.parent, Path(os.fsdecode(first[0].strip()).replace("\\", "/"))
        if named := [place for place in (path.with_suffix(".zip"), path.with_suffix("")) if place.exists()]:
            return named[:1]
        if (folder / image).is_file():
            file.seek(0)
            names = {Path(os.fsdecode(name.strip())) for line in file for name in _IMAGE_NAME.findall(line)}
            inside = (name for name in sorted(names) if not name.is_absolute() and ".." not in name.parts)
            return [folder / name for name in inside if (folder / name).is_file()]
    return [place for place in sorted(folder.iterdir()) if _holds(place, image.name)]


def _holds(place: Path, name: str) -> bool:
    if place.is_dir():
        return (place / name).is_file()
    if place.suffix.lower() != ".zip" or not zipfile.is_zipfile(place):
        return False
    with zipfile.ZipFile(place) as archive:
        return any(member.rpartition("/")[2] == name for member in archive.namelist())
