"""What a server says about the files of one dataset."""

import functools
import hashlib
import socket
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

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


class ColumnFile(NamedTuple):
    """A column has a file with an entry for each row. An encoded one also has a heap."""

    column: str
    is_heap: bool = False

    def name(self, column_number: int) -> str:
        return f"{column_number}.{'heap' if self.is_heap else 'bin'}"


@dataclass(frozen=True)
class Storage:
    """The answer of `GET /v1/datasets/{name}/storage`, which docs/http.md describes."""

    name: str
    fingerprint: str
    first_fingerprint: str
    generation: str
    total_rows: int
    columns: Mapping[str, Column]
    heap_bytes: Mapping[str, int]  # by encoded column
    machine: str
    folder: str
    folder_in_store: str | None

    @classmethod
    def fetch(
        cls, transport: Transport, name: str, fingerprint: str, interrupter: Interrupter | None = None
    ) -> "Storage":
        path, keys = f"{route('datasets', name)}/storage", cls.__annotations__.keys()
        content: dict[str, Any] = transport.request_json(
            "GET",
            path,
            query={"fingerprint": fingerprint},
            keys=keys - {"heap_bytes"},
            interrupter=interrupter,
            frequent=True,
        )
        try:
            columns = parse_columns(content["columns"])
            heap_bytes = {name: content["heap_bytes"][name] for name, each in columns.items() if each.codec}
            sizes = [content["total_rows"], *(size for column in columns.values() for size in column.shape)]
            sizes += heap_bytes.values()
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
        content |= {"name": name, "columns": columns, "heap_bytes": heap_bytes}
        return cls(**{key: content[key] for key in keys})

    @functools.cached_property
    def column_numbers(self) -> dict[str, int]:
        """Each column's place in order of name, which is the same on every server that has this content."""
        return {name: number for number, name in enumerate(sorted(self.columns))}

    def files_of(self, columns: Iterable[str]) -> list[ColumnFile]:
        kinds = ((name, is_heap) for name in columns for is_heap in (False, True))
        return [
            ColumnFile(name, is_heap) for name, is_heap in kinds if name in self.heap_bytes or not is_heap
        ]

    @property
    def is_on_this_machine(self) -> bool:
        return self.machine == this_machine()

    def nbytes(self, file: ColumnFile) -> int:
        name = file.column
        return (
            self.heap_bytes[name] if file.is_heap else self.total_rows * self.columns[name].stored.row_bytes
        )
