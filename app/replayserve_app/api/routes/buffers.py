"""Routes for whole replay buffers: listing, creating, resetting, deleting, and storing as a dataset."""

from contextlib import AbstractAsyncContextManager
from typing import Any

from fastapi import APIRouter, Request, Response

from replayserve.errors import BadFile, DiskFull, TooLarge

from ...buffers.buffer import Buffer
from ...buffers.options import BufferRecipe, BufferSettings
from ...buffers.shared import SharedBuffer
from ...buffers.views import check_recipe, normalization_of
from ..bodies import idempotency_key, read_json
from ..context import context_of, service_of
from ..openapi import BufferInfo, BufferList, DatasetInfo, Name, ViewQuery, body
from ..replies import json_reply
from .transfers import Target, created, destination_of, scratch_folder

router = APIRouter(prefix="/v1/buffers", tags=["buffers"])


class BufferTarget(Target):
    view: BufferRecipe | None = None


def _info(shared: SharedBuffer) -> dict[str, Any]:
    return {"name": shared.name, **shared.buffer.info()}


def turn_of(
    request: Request, shared: SharedBuffer, *, writes: bool = False
) -> AbstractAsyncContextManager[Buffer]:
    """Wait for exclusive use of a buffer. The request's body must have been read already."""
    return shared.turn(lambda: context_of(request).admission.start_waiting(request), writes=writes)


@router.get("", response_model=BufferList)
async def list_buffers(request: Request) -> Response:
    service = service_of(request)
    unavailable, by_name = await service.look_up(service.buffers.unavailable), service.buffers.by_name.copy()
    infos = [_info(by_name[name]) for name in sorted(by_name)]
    return json_reply({"buffers": infos, "unavailable": unavailable})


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
    shared = await service.look_up(service.buffers.create, name, settings, idempotency_key(request))
    return json_reply(_info(shared), 201)


@router.get("/{name}", response_model=BufferInfo)
async def get_buffer(name: Name, request: Request, view: str | None = None) -> Response:
    """With a `view`, which is a recipe as JSON, it checks that, and adds its `normalization`."""
    service = service_of(request)
    # The query is not a model, which would refuse the unknown options that this route has always ignored.
    shared, recipe = await service.buffer(name), ViewQuery(view=view).recipe()
    info, contents = _info(shared), shared.buffer.contents
    if recipe:
        check_recipe(recipe)
        numbers = await service.look_up(normalization_of, contents.table, recipe) if contents else {}
        info["normalization"] = numbers
    return json_reply(info)


@router.delete("/{name}", status_code=204)
async def delete_buffer(name: Name, request: Request) -> None:
    service = service_of(request)
    try:
        shared = await service.buffer(name)
    except (BadFile, TooLarge, DiskFull):
        return await service.look_up(service.buffers.discard, name)
    async with turn_of(request, shared, writes=True):
        await service.gather(service.buffers.delete, shared)
    context_of(request).rates.forget("buffer", name)


@router.post("/{name}/reset", response_model=BufferInfo)
async def reset(name: Name, request: Request) -> Response:
    """Drop every step. The columns stay, and ids go on counting."""
    service = service_of(request)
    shared = await service.buffer(name)
    async with turn_of(request, shared, writes=True) as buffer:
        await service.gather(buffer.reset, idempotency_key(request))
        return json_reply(_info(shared))


@router.post(
    "/{name}/to_dataset",
    status_code=201,
    response_model=DatasetInfo,
    openapi_extra=body(BufferTarget, plain={"name": "run-1"}),
)
async def to_dataset(name: Name, request: Request) -> Response:
    """Store the steps as a dataset, oldest episode first. Other requests to the buffer wait meanwhile."""
    context, service = context_of(request), service_of(request)
    target = await read_json(request, BufferTarget)
    shared, destination = await service.buffer(name), destination_of(request, target.name, target.overwrite)
    if await service.look_up(destination.is_pending):
        async with (
            scratch_folder(request) as scratch,
            context.queues.turn(request, shared),
            context.jobs.slot(request, ("dataset", target.name)),
            shared.long_turn() as buffer,
        ):
            await context.jobs.run(
                request, lambda: destination.store(buffer.recording(target.view), scratch), scratch
            )
    return await created(service, target.name)
