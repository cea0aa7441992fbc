"""Errors that only the server raises, and translations of other libraries' failures into `Error`s."""

import errno
from collections.abc import Iterable, Mapping
from typing import Any

from replayserve.errors import BadFile, DiskFull, Error, InvalidRequest, Overloaded


class InternalError(Error):
    code = "internal_error"


class Abandoned(Error):
    """The client has left, so the work was stopped.

    It is not a `Timeout`, because that is an `OSError`, which the store would take for a fault of the disk.
    """

    code, http_status = "timeout", 408

    def __init__(self, detail: str = "the client left before it was answered"):
        super().__init__(detail)


class Damaged(BadFile):
    """A file in the data folder is not as it was written."""

    cause = ""

    @classmethod
    def of(cls, subject: str, cause: str) -> "Damaged":
        error = cls(f"{subject} is damaged: {cause:.300}; restore it from a backup, or delete it")
        error.cause = cause
        return error


class ColumnChoices(Exception):
    """The cause of a refusal that the option `columns` can mend. As a cause, it outlasts any rewording."""

    def __init__(self, document: dict[str, Any]):
        super().__init__("the file's columns need roles")
        self.document = document


def choices_behind(error: BaseException | None) -> dict[str, Any] | None:
    if isinstance(error, ColumnChoices):
        return error.document
    return choices_behind(error.__cause__) if error else None


def unavailable(name: str, error: Error) -> dict[str, str]:
    """A listing's entry for something that is stored but cannot be served."""
    state = error.code if error.code in ("owned_elsewhere", "too_large") else "unreadable"
    return {
        "name": name,
        "state": "damaged" if isinstance(error, Damaged) else state,
        "cause": str(error),
    }


def raise_if_disk_full(error: BaseException) -> None:
    """Raise `DiskFull` if `error` is the system's or SQLite's way of reporting a full disk."""
    no_space = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    if no_space or "database or disk is full" in str(error) or "No space left on device" in str(error):
        raise DiskFull(
            "the server's disk is full, and nothing was changed; free some space and retry"
        ) from error


def raise_if_out_of_descriptors(error: BaseException) -> None:
    if getattr(error, "errno", None) in (errno.EMFILE, errno.ENFILE):
        raise Overloaded(
            "the server is out of file descriptors; retry. Raise its `ulimit -n`, or lower max_connections"
        ) from error


def invalid(errors: Iterable[Mapping[str, Any]]) -> InvalidRequest:
    """Join pydantic's first few errors into one message that names each field and its value."""
    causes = []
    for error in list(errors)[:5]:
        # The members of a union appear in a location too, as types with brackets.
        parts = [str(part) for part in error["loc"] if part not in ("body", "query", "path")]
        field = ".".join(part for part in parts if "[" not in part)[:100]
        message = error["msg"].removeprefix("Value error, ")
        if error["type"] == "extra_forbidden":
            causes.append(f"unknown option {field!r}")
        elif error["type"] == "missing":
            causes.append(f"{field or 'a body'} is required")
        else:
            causes.append(f"{field} is {error.get('input')!r:.100}: {message}" if field else message)
    return InvalidRequest("; ".join(dict.fromkeys(causes)))
