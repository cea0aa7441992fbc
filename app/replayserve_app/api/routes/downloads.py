"""Exports for browsers, whose own downloads can neither send a token nor show a refusal.

One request writes the file and is answered with a link, and a second fetches the file by the link's key. The
two meet only in the scratch folder, so they may reach different workers.
"""

import asyncio
import hashlib
import secrets
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field
from starlette.responses import RedirectResponse
from starlette.types import Receive, Scope, Send

from replayserve.errors import NotFound

from ..access import DOWNLOAD_PATH
from ..context import context_of, service_of
from ..openapi import DataWarning, Name
from .transfers import FILE, ExportQuery, file_reply, write_export

router = APIRouter(tags=["transfers"])

_UNCACHED = {"cache-control": "no-store"}
_MOST_REDIRECTS = 15  # browsers give up after 20


class Link(BaseModel):
    link: str = Field(description="Relative to the server's address. It works once, and needs no token.")
    filename: str
    nbytes: int
    total_episodes: int
    warnings: list[DataWarning] = Field(description="What the export lost.")


class _LinkReply(Response):
    """After it is sent, its request still holds the file's scratch folder and its share of the budget."""

    media_type = "application/json"
    cleanup: AsyncExitStack
    offered: Path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        context = scope["context"]
        async with self.cleanup:
            await super().__call__(scope, receive, send)
            await context.jobs.wait_until_taken(self.offered, context.service.settings.stall_seconds)
            # Whoever renames it first has it, so that it is never removed from under a download.
            await asyncio.to_thread(_move, self.offered, self.offered.with_name("withdrawn"))


@router.get("/v1/datasets/{name}/export-link", response_model=Link)
async def export_link(name: Name, query: Annotated[ExportQuery, Query()], request: Request) -> Response:
    """Write an export, and give a link to it that lasts for the server's `stall_seconds`."""
    key = secrets.token_urlsafe(32)
    async with AsyncExitStack() as stack:
        export = await write_export(request, name, query, stack)
        offered = export.scratch / _folder_name(key)
        nbytes = await asyncio.to_thread(_put_into, offered, export.path)
        content = Link(
            link=f"{DOWNLOAD_PATH[1:]}?key={key}",
            filename=export.path.name,
            nbytes=nbytes,
            total_episodes=export.episodes,
            warnings=[DataWarning(**each) for each in export.warnings],
        )
        reply = _LinkReply(content.model_dump_json(), headers=_UNCACHED)
        reply.cleanup, reply.offered = stack.pop_all(), offered
    return reply


@router.get(DOWNLOAD_PATH, response_class=Response, responses=FILE, openapi_extra={"security": []})
async def download(
    request: Request,
    key: Annotated[str, Query(pattern=r"^[A-Za-z0-9_-]{43}$")],  # in the query, since paths are logged
    misses: Annotated[int, Query(ge=0, description="How many replicas did not have the file.")] = 0,
) -> Response:
    """The file behind a link from `export-link`."""
    service, context = service_of(request), context_of(request)
    scratch = service.datasets.catalog.scratch
    if offered := await service.look_up(scratch.find, _folder_name(key)):
        async with AsyncExitStack() as stack:
            taken = await stack.enter_async_context(context.jobs.scratch_folder(scratch)) / "taken"
            if await asyncio.to_thread(_move, offered, taken):
                (path,) = taken.iterdir()
                context.admission.scratch.take_over(request.scope, path.stat().st_size)
                return file_reply(request, path, _UNCACHED, stack)
    if (service.settings.read_only or service.settings.ray) and misses < _MOST_REDIRECTS:
        # Another replica may have it. A balancer of connections chooses anew only for a new connection.
        headers = _UNCACHED | {"connection": "close"}
        return RedirectResponse(f"?key={key}&misses={misses + 1}", headers=headers)
    raise NotFound("this link has expired or was used already; export the dataset again")


def _folder_name(key: str) -> str:
    """A digest, so that neither a listing nor an error's message gives a key away."""
    return hashlib.sha256(key.encode()).hexdigest()


def _put_into(folder: Path, file: Path) -> int:
    folder.mkdir()
    return file.rename(folder / file.name).stat().st_size


def _move(folder: Path, target: Path) -> bool:
    with suppress(FileNotFoundError):
        folder.rename(target)
        return True
    return False
