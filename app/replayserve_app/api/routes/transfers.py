"""Whole datasets in and out: upload, append, copy, export and delete."""

import asyncio
import json
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field
from starlette.responses import FileResponse
from starlette.types import Message, Receive, Scope, Send

from ...datasets import transfers
from ...formats import WRITERS, ReaderOptions, check_stated_format
from ...refusals import Abandoned
from ...runtime.service import Service
from ...sampling.recipe import Recipe, Strict
from ..admission import departure
from ..bodies import check_upload_size, header, idempotency_key, is_frame, read_json, save_upload
from ..context import context_of, service_of
from ..openapi import BINARY_TYPES, DatasetInfo, Name, ViewQuery, body
from ..replies import json_reply
from .datasets import queried_view, view_of

router = APIRouter(prefix="/v1/datasets", tags=["transfers"])

Result = TypeVar("Result")

FILE: dict[int | str, dict[str, Any]] = {200: {"content": {"application/octet-stream": {}}}}
_WARNINGS_BYTES = 3000  # By default, nginx refuses a reply whose head is over 4 KB.


class AppendQuery(ReaderOptions):
    filename: str | None = Field(None, max_length=255, description="What messages call the file.")

    def reader_options(self) -> ReaderOptions:
        return ReaderOptions(**self.model_dump(include=set(ReaderOptions.model_fields)))


class UploadQuery(AppendQuery):
    overwrite: bool = False


class CheckQuery(UploadQuery):
    nbytes: int = Field(0, ge=0, le=2**62, description="The size of the body.")


class ExportQuery(ViewQuery):
    format: str = Field("d4rl", json_schema_extra={"enum": list(WRITERS)})
    lossy: bool = Field(False, description="Export even if the format cannot hold everything.")
    versioned: bool = Field(True, description="Minari only. Name the zip's folder `<name>-v<n>`, an id.")


class Target(Strict):
    name: str = Field(description="The new dataset.")
    overwrite: bool = False


class CopyRequest(Target):
    view: Recipe | None = None
    fingerprint: str | None = Field(None, max_length=64)


class AppendSource(Strict):
    source: str = Field(description="A dataset on this server.")
    view: Recipe | None = None
    fingerprint: str | None = Field(None, max_length=64)


def destination_of(request: Request, name: str, overwrite: bool) -> transfers.Destination:
    catalog = service_of(request).datasets.catalog
    return transfers.Destination(catalog, name, overwrite, idempotency_key(request))


def scratch_folder(request: Request, *, is_export: bool = False) -> AbstractAsyncContextManager[Path]:
    jobs = context_of(request).jobs
    jobs.check_slot(is_export=is_export)
    return jobs.scratch_folder(service_of(request).datasets.catalog.scratch)


async def _write(
    request: Request, name: str, work: Callable[[], Result], scratch: Path | None = None
) -> Result:
    jobs = context_of(request).jobs
    async with jobs.slot(request, ("dataset", name)):
        return await jobs.run(request, work, scratch)


async def created(service: Service, name: str) -> Response:
    return json_reply(await service.look_up(service.datasets.info, name), 201)


async def _receive_upload(request: Request, query: AppendQuery, scratch: Path) -> transfers.Upload:
    key = idempotency_key(request)
    await save_upload(request, scratch / "body")
    label = query.filename or "The upload"
    return transfers.Upload(scratch / "body", is_frame(request), query.reader_options(), label, key)


@router.put("/{name}", status_code=201, response_model=DatasetInfo, openapi_extra=body(None, *BINARY_TYPES))
async def upload(name: Name, query: Annotated[UploadQuery, Query()], request: Request) -> Response:
    """The body is a file, a zip, or a frame of arrays. An `Idempotency-Key` header makes a retry safe."""
    service, destination = service_of(request), destination_of(request, name, query.overwrite)
    if await service.look_up(destination.is_pending):
        async with scratch_folder(request) as scratch:
            received = await _receive_upload(request, query, scratch)
            await _write(request, name, lambda: destination.store_upload(received, service.settings), scratch)
    return await created(service, name)


@router.post("/{name}/check-upload", status_code=204)
async def check_upload(name: Name, query: Annotated[CheckQuery, Query()], request: Request) -> None:
    """Refuse as an upload with this query would be refused, as far as that is known without its body."""
    await service_of(request).look_up(destination_of(request, name, query.overwrite).is_pending)
    check_stated_format(query.reader_options(), query.filename or "The upload")
    async with scratch_folder(request):  # making one measures the free space
        check_upload_size(request, query.nbytes)


@router.post(
    "/{name}/episodes",
    response_model=DatasetInfo,
    openapi_extra=body(AppendSource, *BINARY_TYPES, from_dataset={"source": "pendulum"}),
)
async def append(name: Name, query: Annotated[AppendQuery, Query()], request: Request) -> Response:
    """Add the episodes of a body like an upload's, or of the dataset that a JSON body names."""
    service = service_of(request)
    datasets, key = service.datasets, idempotency_key(request)
    datasets.catalog.check_writable(name)
    await service.look_up(datasets.catalog.get, name)
    if header(request, b"content-type").startswith(b"application/json"):
        source = await read_json(request, AppendSource)
        context_of(request).jobs.check_slot()
        view = await view_of(request, source.source, source.fingerprint, source.view)
        commit = await _write(
            request, name, lambda: datasets.catalog.append(name, transfers.recording_of(view), key=key)
        )
    else:
        async with scratch_folder(request) as scratch:
            received = await _receive_upload(request, query, scratch)
            work = partial(transfers.append, datasets.catalog, name, received, service.settings)
            commit = await _write(request, name, work, scratch)
    return json_reply(await service.look_up(datasets.info, name, commit.fingerprint))


@router.post(
    "/{name}/copy",
    status_code=201,
    response_model=DatasetInfo,
    openapi_extra=body(CopyRequest, best={"name": "pendulum-best", "view": {"top_fraction": 0.1}}),
)
async def copy(name: Name, request: Request) -> Response:
    """Store a view as a dataset of its own."""
    service, target = service_of(request), await read_json(request, CopyRequest)
    destination = destination_of(request, target.name, target.overwrite)
    if await service.look_up(destination.is_pending):
        view = await view_of(request, name, target.fingerprint, target.view)
        async with scratch_folder(request) as scratch:
            await _write(request, target.name, lambda: destination.store_view(view, scratch), scratch)
    return await created(service, target.name)


@dataclass
class Export:
    scratch: Path
    path: Path
    is_bundle: bool
    episodes: int
    warnings: list[dict[str, Any]]


class _FileReply(FileResponse):
    chunk_size = 1 << 20
    cleanup: AsyncExitStack
    left: asyncio.Future[Any]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Each request writes the file anew, so a range of it would not match an earlier one.
        scope["headers"] = [(name, value) for name, value in scope["headers"] if name != b"range"]

        async def send_unless_abandoned(message: Message) -> None:
            if self.left.done():
                raise Abandoned
            await send(message)

        async with self.cleanup:
            await super().__call__(scope, receive, send_unless_abandoned)


def _warnings_header(warnings: list[dict[str, Any]]) -> str:
    """JSON in printable ASCII, whatever names the messages quote. Long messages are cut until it fits."""
    longest = max(len(warning["message"]) for warning in warnings)
    while True:
        cut = [each | {"message": _shortened(each["message"], longest)} for each in warnings]
        text = json.dumps(cut, separators=(",", ":"))
        if len(text) <= _WARNINGS_BYTES or not longest:
            return text
        longest = longest * 9 // 10


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}..."


async def write_export(request: Request, name: str, query: ExportQuery, stack: AsyncExitStack) -> Export:
    """Write the file into a scratch folder, which lasts as long as `stack`."""
    warnings: list[dict[str, Any]] = []
    jobs, view = context_of(request).jobs, await queried_view(request, name, query)
    scratch = await stack.enter_async_context(scratch_folder(request, is_export=True))
    choices = query.model_dump(include={"lossy", "versioned"})
    work = partial(transfers.export, view, name, query.format, scratch, warn=warnings.append, **choices)
    async with jobs.slot(request, None):
        path, is_bundle = await jobs.run(request, work, scratch)
    await jobs.count_scratch(request, scratch)  # it counts until the client has read the whole file
    return Export(scratch, path, is_bundle, len(view.table.spans), warnings)


def file_reply(request: Request, path: Path, headers: dict[str, str], stack: AsyncExitStack) -> Response:
    """Send a file. The reply takes over what `stack` holds, and releases it afterwards."""
    headers = {"accept-ranges": "none", "x-content-type-options": "nosniff", **headers}
    reply = _FileReply(path, headers=headers, media_type="application/octet-stream", filename=path.name)
    reply.cleanup, reply.left = stack.pop_all(), departure(request)
    return reply


@router.get("/{name}/export", response_class=Response, responses=FILE)
async def export(name: Name, query: Annotated[ExportQuery, Query()], request: Request) -> Response:
    """A file. Formats of several files come as a zip, with the header `X-Replayserve-Bundle`.

    If anything was lost, the header `X-Replayserve-Warnings` names it, as a JSON list of warnings.
    """
    async with AsyncExitStack() as stack:
        written = await write_export(request, name, query, stack)
        headers = {"x-replayserve-bundle": "zip"} if written.is_bundle else {}
        if written.warnings:
            headers["x-replayserve-warnings"] = _warnings_header(written.warnings)
        return file_reply(request, written.path, headers, stack)


@router.delete("/{name}", status_code=204)
async def delete(
    name: Name, request: Request, fingerprint: Annotated[str | None, Query(max_length=64)] = None
) -> None:
    """With a `fingerprint`, it is refused if the dataset has changed since it had that, even by an append.

    `unavailable` stands for the fingerprint of a dataset that cannot be opened.
    """
    service = service_of(request)
    async with context_of(request).queues.turn(request, ("dataset", name)):
        await service.look_up(service.datasets.catalog.delete, name, fingerprint)
