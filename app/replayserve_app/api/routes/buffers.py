"""Replay buffers as wholes, and the links between their steps."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

import numpy as np
from fastapi import APIRouter, Request, Response

from replayserve import frame
from replayserve.errors import BadFile, DiskFull, InvalidRequest, TooLarge

from ...buffers.buffer import Buffer
from ...buffers.options import BufferSettings
from ...buffers.rings import Rings
from ...buffers.shared import SharedBuffer
from ...buffers.steps import check_ids
from ...datasets import transfers
from ...model import Array
from ..bodies import idempotency_key, read_frame, read_json
from ..context import context_of, service_of
from ..openapi import BINARY_TYPES, FRAME, BufferInfo, BufferList, DatasetInfo, Name, body
from ..replies import FrameReply, json_reply
from .transfers import Target, created, scratch_folder

router = APIRouter(prefix="/v1/buffers", tags=["buffers"])

_IDS_BODY = body(None, *BINARY_TYPES)


def _info(shared: SharedBuffer) -> dict[str, Any]:
    return {"name": shared.name, **shared.buffer.info()}


def turn_of(request: Request, shared: SharedBuffer) -> AbstractAsyncContextManager[Buffer]:
    """For a request whose body has been read."""
    return shared.turn(lambda: context_of(request).admission.start_waiting(request))


@router.get("", response_model=BufferList)
async def list_buffers(request: Request) -> Response:
    service = service_of(request)
    unavailable, buffers = await service.look_up(service.buffers.unavailable), service.buffers.by_name.copy()
    return json_reply(
        {"buffers": [_info(buffers[name]) for name in sorted(buffers)], "unavailable": unavailable}
    )


@router.put(
    "/{name}",
    status_code=201,
    response_model=BufferInfo,
    openapi_extra=body(
        BufferSettings,
        plain={"capacity": 100000},
        prioritized={"capacity": 100000, "n_streams": 8, "alpha": 0.6},
    ),
)
async def create_buffer(name: Name, request: Request) -> Response:
    service, settings = service_of(request), await read_json(request, BufferSettings)
    return json_reply(
        _info(await service.look_up(service.buffers.create, name, settings, idempotency_key(request))), 201
    )


@router.get("/{name}", response_model=BufferInfo)
async def get_buffer(name: Name, request: Request) -> Response:
    return json_reply(_info(await service_of(request).buffer(name)))


@router.delete("/{name}", status_code=204)
async def delete_buffer(name: Name, request: Request) -> None:
    service = service_of(request)
    try:
        shared = await service.buffer(name)
    except (BadFile, TooLarge, DiskFull):
        return await service.look_up(service.buffers.discard, name)
    async with turn_of(request, shared):
        await service.gather(service.buffers.delete, shared)


@router.post("/{name}/reset", response_model=BufferInfo)
async def reset(name: Name, request: Request) -> Response:
    """Drop every step. The columns stay, and ids go on counting."""
    service = service_of(request)
    shared = await service.buffer(name)
    async with turn_of(request, shared) as buffer:
        await service.gather(buffer.reset, idempotency_key(request))
        return json_reply(_info(shared))


@router.post(
    "/{name}/to_dataset",
    status_code=201,
    response_model=DatasetInfo,
    openapi_extra=body(Target, plain={"name": "run-1"}),
)
async def to_dataset(name: Name, request: Request) -> Response:
    """Store the steps as a dataset, oldest episode first. Other requests to the buffer wait meanwhile."""
    service, target = service_of(request), await read_json(request, Target)
    shared, catalog, key = await service.buffer(name), service.datasets.catalog, idempotency_key(request)
    if await service.look_up(
        lambda: catalog.check_creatable(target.name, overwrite=target.overwrite, key=key)
    ):
        async with (
            scratch_folder(request) as scratch,
            context_of(request).queues.turn(request, shared),
            context_of(request).jobs.slot(request, ("dataset", target.name)),
            shared.long_turn() as buffer,
        ):
            await context_of(request).jobs.run(
                request,
                lambda: transfers.store(
                    catalog, target.name, buffer.recording(), scratch, overwrite=target.overwrite, key=key
                ),
                scratch,
            )
    return await created(service, target.name)


@router.post("/{name}/prev", response_class=Response, responses=FRAME, openapi_extra=_IDS_BODY)
async def previous_ids(name: Name, request: Request) -> FrameReply:
    """For a frame of `ids`, the step before each in its episode. The first maps to itself."""
    return await _neighbours(name, request, -1)


@router.post("/{name}/next", response_class=Response, responses=FRAME, openapi_extra=_IDS_BODY)
async def next_ids(name: Name, request: Request) -> FrameReply:
    """For a frame of `ids`, the step after each in its episode. The last maps to itself."""
    return await _neighbours(name, request, +1)


@router.post("/{name}/unfinished", response_class=Response, responses=FRAME)
async def unfinished(name: Name, request: Request) -> FrameReply:
    """The `ids` of the newest step of each stream whose episode goes on."""
    shared = await service_of(request).buffer(name)
    return await _ids(shared, request, Rings.unfinished, shared.buffer.settings.n_rings)


@router.post("/{name}/ids", response_class=Response, responses=FRAME)
async def all_ids(name: Name, request: Request) -> FrameReply:
    """The `ids` of all steps held, ascending."""
    shared = await service_of(request).buffer(name)
    return await _ids(
        shared, request, lambda rings: np.sort(rings.ids_at(rings.used_rows())), shared.buffer.size
    )


async def _neighbours(name: str, request: Request, direction: int) -> FrameReply:
    shared, ids = await service_of(request).buffer(name), check_ids((await read_frame(request)).arrays)
    if len(ids) and not shared.buffer.size:
        raise InvalidRequest(f"step {ids[0]} is not in the buffer, which is empty")
    return await _ids(shared, request, lambda rings: rings.neighbours(ids, direction), len(ids))


async def _ids(
    shared: SharedBuffer, request: Request, find: Callable[[Rings], Array], count: int
) -> FrameReply:
    service = service_of(request)
    async with turn_of(request, shared) as buffer:
        context_of(request).admission.admit(request, 8 * count, 0)
        ids = await service.gather(find, buffer.contents.rings) if buffer.contents else np.zeros(0, np.int64)
    return FrameReply(frame.encode({}, {"ids": ids}))
