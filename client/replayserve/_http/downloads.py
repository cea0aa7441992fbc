"""Saving an export to a local file or folder, in bounded memory."""

import json
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .._arrays.minari import ID_WARNING
from ..errors import BadFile, Error
from ..info import ExportedPath
from .messages import Response
from .placing import put_in_place as put_in_place
from .transport import WHOLE_DATASET_SECONDS, Transport
from .uploads import CHUNK_BYTES, progress_bar


def download(
    transport: Transport, route: str, query: Mapping[str, Any], path: Path, progress: bool | None
) -> ExportedPath:
    """Download to `path`, which appears only when whole. A bundle is unpacked unless `path` is a .zip."""
    with _writing(path):
        holder = tempfile.TemporaryDirectory(dir=path.parent, prefix=".download-")
    with holder:
        received = Path(holder.name, "received")

        def save(response: Response) -> Mapping[str, str]:
            with _writing(path):  # a plain OSError would be retried as a network error
                file = received.open("wb", buffering=0)
            with file, progress_bar(f"Downloading {path.name}", response.length, progress) as bar:
                while chunk := response.read(CHUNK_BYTES):
                    with _writing(path):
                        rest = memoryview(chunk)
                        while rest:
                            rest = rest[file.write(rest) :]
                    bar.update(len(chunk))
            return response.fields

        fields = transport.request(
            "GET", route, query=query, extra_seconds=WHOLE_DATASET_SECONDS, read=save
        ).body
        with _writing(path):
            is_unpacked = "x-replayserve-bundle" in fields and path.suffix != ".zip"
            placed = _unbundle(received, path) if is_unpacked else put_in_place(received, path)
    sent = json.loads(fields.get("x-replayserve-warnings", "[]"))
    if is_unpacked:  # The folder no longer has the name that it had in the zip.
        sent = [warning for warning in sent if warning["code"] != ID_WARNING]
    placed.warnings = [*sent, *placed.warnings]
    return placed


def _unbundle(bundle: Path, path: Path) -> ExportedPath:
    """Unpack a bundle. It holds a folder, or a file and a zip of its images, which gets the file's stem."""
    folder = bundle.with_name("unpacked")
    try:
        shutil.unpack_archive(bundle, folder, "zip")
    except (shutil.ReadError, zipfile.BadZipFile) as error:
        raise BadFile(f"the download of {path} is damaged: {error}") from error
    placed = ExportedPath(path)
    for member in sorted(folder.iterdir(), key=lambda member: member.suffix != ".zip"):
        if member.is_file() and member.suffix == ".zip":
            put_in_place(member, path.with_suffix(".zip"))
        else:
            placed = put_in_place(member, path)
    return placed


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(f"{path} cannot be written: {error.strerror}") from error
