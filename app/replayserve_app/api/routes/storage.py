"""Where a dataset's columns are stored, and their bytes, for trainers that gather batches themselves."""

import time
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from replayserve import frame
from replayserve._http.columns import checksum_of
from replayserve._storage.description import this_machine
from replayserve.errors import InvalidRequest

from ...model import Array
from ...runtime.rates import Flow
from ...store.generation import Generation
from ...store.manifest import Commit
from ..context import context_of, service_of
from ..openapi import FRAME, Name, PinQuery, StorageInfo
from ..replies import FrameReply, frame_reply, json_reply

router = APIRouter(prefix="/v1/datasets", tags=["storage"])


class BytesQuery(PinQuery):
    column: str = Field(examples=["observations"])
    heap: bool = Field(False, description="Read an encoded column's heap, and not its rows' ranges.")
    start: int = Field(0, ge=0, le=2**62, description="The first byte.")
    stop: int | None = Field(None, ge=0, le=2**62, description="By default, the end of the column.")


@router.get("/{name}/storage", response_model=StorageInfo)
async def get_storage(name: Name, query: Annotated[PinQuery, Query()], request: Request) -> Response:
    """The columns whose rows a plan numbers, and where their files are."""
    service = service_of(request)

    def describe() -> dict[str, Any]:
        generation, commit = _pinned(request, name, query)
        generation.check_sizes(commit, generation.header.columns)
        folder, store = generation.folder.absolute(), Path(service.settings.data_dir).absolute()
        return {
            "name": name,
            "fingerprint": commit.fingerprint,
            "first_fingerprint": generation.first.fingerprint,
            "generation": generation.id,
            "total_rows": commit.rows,
            "columns": generation.header.describe_columns(),
            "heap_bytes": {name: commit.heap_bytes[name] for name in generation.columns.encoded},
            "machine": this_machine(),
            "folder": _as_text(folder),
            "folder_in_store": _as_text(folder.relative_to(store)) if folder.is_relative_to(store) else None,
        }

    return json_reply(await service.look_up(describe))


@router.get("/{name}/storage/bytes", response_class=Response, responses=FRAME)
async def get_bytes(name: Name, query: Annotated[BytesQuery, Query()], request: Request) -> FrameReply:
    """A range of one stored column, as the array `bytes`. `meta.checksum` is their XXH3-128."""
    generation, commit = await service_of(request).look_up(_pinned, request, name, query)
    content = _bytes_of(generation, commit, query)
    content = content[query.start : query.stop]
    context_of(request).admission.admit(request, content.nbytes, 0)

    def render() -> bytes:
        generation.check_sizes(commit, [query.column])
        meta = {"fingerprint": commit.fingerprint, "checksum": checksum_of(content)}
        return frame.encode(meta, {"bytes": content})

    reply = await frame_reply(request, render, content.nbytes)
    flow = Flow("dataset", service_of(request).datasets.catalog.listed_name(name), "batches", "mirrors")
    context_of(request).rates.count(flow, time.monotonic(), 0, len(reply.body))
    return reply


def _bytes_of(generation: Generation, commit: Commit, query: BytesQuery) -> Array:
    arrays, encoded = generation.columns.arrays, generation.columns.encoded
    offered = encoded if query.heap else generation.header.columns
    if query.column not in offered:
        raise InvalidRequest(
            f"there is no {'encoded ' * query.heap}column {query.column!r:.100}; "
            f"choose from: {', '.join(offered):.2000}"
        )
    if query.heap:
        return encoded[query.column].heap[: commit.heap_bytes[query.column]]
    rows = encoded[query.column].ranges if query.column in encoded else arrays[query.column]
    return rows[: commit.rows].reshape(-1).view(np.uint8)


def _pinned(request: Request, name: str, query: PinQuery) -> tuple[Generation, Commit]:
    generation = service_of(request).datasets.catalog.get(name)
    return generation, generation.commit(query.fingerprint, name)


def _as_text(path: Path) -> str:
    """JSON cannot hold a path that is not UTF-8. No trainer finds the result, so it uses the server."""
    return str(path).encode(errors="replace").decode()
