"""Saving an export to a local file or folder, in bounded memory."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import BadFile, Error
from .messages import Response
from .transport import WHOLE_DATASET_SECONDS, Transport
from .uploads import CHUNK_BYTES, progress_bar


def download(
    transport: Transport, route: str, query: Mapping[str, Any], path: Path, progress: bool | None
) -> Path:
    """Download to `path`, which appears only when whole. A bundle is unpacked unless `path` is a .zip."""
    with _writing(path):
        holder = tempfile.TemporaryDirectory(dir=path.parent, prefix=".download-")
    with holder:
        received = Path(holder.name, "received")

        def save(response: Response) -> bool:
            with _writing(path):  # a plain OSError would be retried as a network error
                file = received.open("wb", buffering=0)
            with file, progress_bar(f"Downloading {path.name}", response.length, progress) as bar:
                while chunk := response.read(CHUNK_BYTES):
                    with _writing(path):
                        rest = memoryview(chunk)
                        while rest:
                            rest = rest[file.write(rest) :]
                    bar.update(len(chunk))
            return "x-replayserve-bundle" in response.fields

        is_bundle = transport.request(
            "GET", route, query=query, extra_seconds=WHOLE_DATASET_SECONDS, read=save
        ).body
        with _writing(path):
            if is_bundle and path.suffix != ".zip":
                _unbundle(received, path)
            else:
                received.replace(path)
    return path


def _unbundle(bundle: Path, path: Path) -> None:
    """Unpack a bundle. It holds a folder, or a file and a zip of its images, which gets the file's stem."""
    folder = bundle.with_name("unpacked")
    try:
        shutil.unpack_archive(bundle, folder, "zip")
    except (shutil.ReadError, zipfile.BadZipFile) as error:
        raise BadFile(f"the download of {path} is damaged: {error}") from error
    for member in sorted(folder.iterdir(), key=lambda member: member.suffix != ".zip"):
        is_images = member.is_file() and member.suffix == ".zip"
        put_in_place(member, path.with_suffix(".zip") if is_images else path)


def put_in_place(export: Path, path: Path) -> None:
    """Move `export` to `path`. A folder there that has files is replaced only if it is a Minari dataset."""
    if export.is_dir() and (path / "data" / "metadata.json").is_file():
        (path / "data").replace(export.with_name(".replaced"))
        (export / "data").replace(path / "data")
    else:
        export.replace(path)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(f"{path} cannot be written: {error.strerror}") from error
