"""Unpacking zips that nobody vouches for."""

import shutil
import stat
import tempfile
import zipfile
from pathlib import Path, PurePosixPath, PureWindowsPath

from replayserve.errors import BadFile

from .folders import is_ignored
from .input import Input

# What a file costs on disk beyond its bytes, so that a flood of empty members meets the size limit too.
_MEMBER_OVERHEAD = 512


def inner_path(name: str) -> PurePosixPath:
    """`name` as a relative path that stays below where it starts."""
    path = PurePosixPath(name.replace("\\", "/"))
    if path.is_absolute() or PureWindowsPath(name).drive or ".." in path.parts or "\0" in name:
        raise BadFile(f"names the path {name[:200]!r}, which leaves the dataset's folder")
    return path


def checked_members(file: Input, archive: zipfile.ZipFile) -> dict[PurePosixPath, zipfile.ZipInfo]:
    """The archive's files. zipfile never reads past a member's declared size, so their sum is a bound."""
    members = {}
    for member in archive.infolist():
        path = inner_path(member.filename)
        if stat.S_ISLNK(member.external_attr >> 16):
            raise BadFile(f"has a symbolic link at {member.filename!r}, which could reach other files")
        if member.flag_bits & 1:
            raise BadFile("is an encrypted zip; pack it without a password")
        if path.parts and not member.filename.endswith(("/", "\\")) and not any(map(is_ignored, path.parts)):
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
