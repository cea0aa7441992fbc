"""What a server says about the files of one dataset."""

import functools
import hashlib
import socket
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._arrays.columns import Column, parse_columns
from .._http.pool import Interrupter
from .._http.requests import route
from .._http.transport import Transport
from ..errors import Error

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


@functools.cache
def this_machine() -> str:
    """A name that all processes on this machine share, including those in its containers."""
    identity = _BOOT_ID.read_bytes() if _BOOT_ID.exists() else socket.gethostname().encode()
    return hashlib.sha256(identity).hexdigest()[:32]


@dataclass(frozen=True)
class Storage:
    """The answer of `GET /v1/datasets/{name}/storage`, which docs/http.md describes."""

    name: str
    fingerprint: str
    first_fingerprint: str
    generation: str
    total_rows: int
    columns: Mapping[str, Column]
    machine: str
    folder: str
    folder_in_store: str | None

    @classmethod
    def fetch(
        cls, transport: Transport, name: str, fingerprint: str, interrupter: Interrupter | None = None
    ) -> "Storage":
        path, keys = f"{route('datasets', name)}/storage", cls.__annotations__.keys()
        content: dict[str, Any] = transport.request_json(
            "GET", path, query={"fingerprint": fingerprint}, keys=keys, interrupter=interrupter, frequent=True
        )
        try:
            columns = parse_columns(content["columns"])
            sizes = [content["total_rows"], *(size for column in columns.values() for size in column.shape)]
            if not all(type(size) is int and size > 0 for size in sizes):
                raise ValueError("a size is not a positive integer")
            texts = (
                content["fingerprint"],
                content["generation"],
                content["folder"],
                content["folder_in_store"] or "",
            )
            if not all(isinstance(text, str) for text in texts):
                raise ValueError("a name is not text")
            if not all(column.dtype.kind in "biuf" for column in columns.values()):
                raise ValueError("a column is not numeric")
        except (ValueError, LookupError, TypeError, AttributeError, SyntaxError) as error:
            raise Error(f"{transport.url} describes the files of {name} wrongly: {error!r:.200}") from None
        content |= {"name": name, "columns": columns}
        return cls(**{key: content[key] for key in keys})

    @functools.cached_property
    def column_numbers(self) -> dict[str, int]:
        """Each column's place in order of name, which is the same on every server that has this content."""
        return {name: number for number, name in enumerate(sorted(self.columns))}

    @property
    def is_on_this_machine(self) -> bool:
        return self.machine == this_machine()

    def nbytes(self, column: str) -> int:
        return self.total_rows * self.columns[column].row_bytes
