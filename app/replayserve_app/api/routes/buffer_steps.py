"""A replay buffer's single steps: adding them, setting their priorities, and following their links."""

import asyncio
import time
from collections.abc import Callable, Mapping
from functools import partial
from math import prod
from typing import Any

import numpy as np
from fastapi import APIRouter, Request, Response

from replayserve import frame
from replayserve.errors import InvalidRequest

from ...buffers.buffer import Buffer
from ...buffers.options import AddOptions
from ...buffers.rings import Rings
from ...buffers.shared import SharedBuffer
from ...buffers.steps import check_ids, check_update
from ...model import Array
from ...runtime.rates import Flow
from ..bodies import parse_frame, parse_meta, read_body, read_frame
from ..context import context_of, service_of
from ..openapi import BINARY_TYPES, FRAME, Name, body
from ..replies import FrameReply, is_quick, json_reply
from .buffers import turn_of

router = APIRouter(prefix="/v1/buffers", tags=["buffers"])

_FRAME_BODY = body(None, *BINARY_TYPES)
_post_for_frame = partial(router.post, response_class=Response, responses=FRAME)  # its reply is a frame


@_post_for_frame("/{name}/steps", openapi_extra=_FRAME_BODY)
async def add(name: Name, request: Request) -> FrameReply:
    """A frame of `observations`, `actions`, `rewards`, `terminals` and `next_observations`.

    It may have `timeouts`, `starts`, `streams`, `priorities` and `extras/<name>`, and `actions/<part>` in
    place of `actions`. Text is numbers, with their strings in `meta.texts`. With `writer` and `sequence` in
    its `meta`, a retry is stored once. A row that the setting `autoreset` drops gets the id -1, and none is
    dropped if `meta.reset_rows` is false. The reply's `meta.warnings` has those that the add gave cause for.
    """
    service = service_of(request)
    shared, admission = await service.buffer(name), context_of(request).admission
    content = await read_body(request, "max_add_bytes")
    given, tuples = await parse_frame(request, content)
    arrays, nbytes, options = given.arrays, len(content), parse_meta(AddOptions, given.meta)
    del content  # so that only `arrays` keeps it in memory
    rows = prod(arrays["rewards"].shape[:1]) if "rewards" in arrays else 0
    admission.check_size(0, rows)
    was_dropped = False

    def start_waiting() -> asyncio.Future[Any]:
        """If there is no room to keep the steps during the wait, drop them. The client is told to retry."""
        nonlocal was_dropped
        if not admission.set_aside(request.scope):
            was_dropped = True
            arrays.clear()
            admission.running.release(request.scope)
        return admission.start_waiting(request)

    def store(buffer: Buffer, quick: bool) -> bytes:
        reply = buffer.earlier_reply(options) or buffer.add(buffer.check(arrays, tuples), options)
        # A quick add runs on the event loop, so it leaves this to the next turn, after the reply is sent.
        if not quick:
            buffer.catch_up()
        return reply

    async with shared.turn(start_waiting, writes=True) as buffer:
        if buffer.settings.samples_per_insert and not (was_dropped or buffer.earlier_reply(options)):
            buffer.check(arrays, tuples)  # so that bad steps are refused without waiting first
            await shared.wait_to_add(options, start_waiting)
        if was_dropped:
            raise admission.no_room_to_wait()
        admission.admit(request, 0, rows)
        quick = buffer.contents is not None and is_quick(request, nbytes, nbytes // 16)
        first_id = buffer.next_id
        reply = FrameReply(store(buffer, quick) if quick else await service.gather(store, buffer, quick))
        if added := buffer.next_id - first_id:  # neither a retry nor a dropped row counts
            context_of(request).rates.count(Flow("buffer", name, "added"), time.monotonic(), added, 0)
    reply.background = partial(service.upkeep, shared, only_if_needed=True)  # type: ignore[assignment]
    return reply


@router.post("/{name}/priorities", openapi_extra=_FRAME_BODY)
async def update_priorities(name: Name, request: Request) -> Response:
    """A frame of `ids` and `priorities`. Gives how many were `applied`, and how many were `stale`."""
    shared, given = await service_of(request).buffer(name), await read_frame(request)
    async with turn_of(request, shared) as buffer:
        return json_reply(await apply_update(request, buffer, given.arrays))


async def apply_update(request: Request, buffer: Buffer, arrays: Mapping[str, Array]) -> dict[str, int]:
    """Set priorities, and count the applied and stale ones. The caller must hold the buffer's turn."""
    ids, priorities = check_update(arrays)
    work = partial(buffer.update_priorities, ids, priorities)
    return work() if is_quick(request, 0, 8 * len(ids)) else await service_of(request).gather(work)


@_post_for_frame("/{name}/prev", openapi_extra=_FRAME_BODY)
async def previous_ids(name: Name, request: Request) -> FrameReply:
    """For a frame of `ids`, the step before each in its episode. The first maps to itself."""
    return await _neighbours(name, request, -1)


@_post_for_frame("/{name}/next", openapi_extra=_FRAME_BODY)
async def next_ids(name: Name, request: Request) -> FrameReply:
    """For a frame of `ids`, the step after each in its episode. The last maps to itself."""
    return await _neighbours(name, request, +1)


@_post_for_frame("/{name}/unfinished")
async def unfinished(name: Name, request: Request) -> FrameReply:
    """The `ids` of the newest step of each stream whose episode goes on."""
    shared = await service_of(request).buffer(name)
    return await _ids(shared, request, Rings.unfinished, shared.buffer.settings.n_rings)


@_post_for_frame("/{name}/ids")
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
