"""Unpacks zips safely, even if they come from an untrusted source."""

import shutil
import stat
import tempfile
import zipfile
from pathlib import Path, PurePosixPath

from replayserve._names import is_part_of_dataset
from replayserve.errors import BadFile

from .input import Input
from .names import inner_path

# Each member counts this many bytes more than its size, so that very many empty ones exceed the limit too.
_MEMBER_OVERHEAD = 512


def checked_members(file: Input, archive: zipfile.ZipFile) -> dict[PurePosixPath, zipfile.ZipInfo]:
    """The archive's files by path, after refusing any that are unsafe or too large.

    zipfile never reads past a member's declared size, so the sum of those sizes bounds what is unpacked.
    """
    members = {}
    for member in archive.infolist():
        path = inner_path(member.filename)
        if stat.S_ISLNK(member.external_attr >> 16):
            raise BadFile(f"has a symbolic link at {member.filename!r}, which could reach other files")
        if member.flag_bits & 1:
            raise BadFile("is an encrypted zip; pack it without a password")
        if path.parts and not member.filename.endswith(("/", "\\")) and is_part_of_dataset(path):
            members[path] = member
    file.check_size(sum(member.file_size + _MEMBER_OVERHEAD for member in members.values()))
    return members


def unpack(file: Input) -> Path:
    folder = Path(tempfile.mkdtemp(dir=file.scratch))
    with zipfile.ZipFile(file.path) as archive:
        for path, member in checked_members(file, archive).items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            with archive.open(member) as packed, (folder / path).open("wb") as unpacked:
                shutil.copyfileobj(packed, unpacked, 1 << 20)
    return folder
