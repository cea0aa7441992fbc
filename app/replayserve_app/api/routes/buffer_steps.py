"""Steps into and out of replay buffers."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from fastapi import APIRouter, Request, Response

from replayserve import frame
from replayserve.errors import Forbidden

from ...buffers.buffer import Buffer
from ...buffers.options import AddOptions, BufferTransitionRequest, BufferWindowRequest
from ...buffers.population import Drawer
from ...buffers.shared import SharedBuffer
from ...buffers.steps import check_update
from ...model import Array
from ...runtime.service import Service
from ...sampling.batches import render
from ...sampling.fields import planned_rows, select
from ...sampling.plans import make_plan
from ..access import WRITE_REFUSAL
from ..bodies import is_frame, parse_frame, parse_meta, read_body, read_frame, read_json
from ..context import context_of, service_of
from ..openapi import BINARY_TYPES, FRAME, Name, body
from ..replies import FrameReply, frame_reply, is_quick, json_reply
from .buffers import turn_of

router = APIRouter(prefix="/v1/buffers", tags=["buffers"])

Result = TypeVar("Result")
_FRAME_BODY = body(None, *BINARY_TYPES)


async def _run(service: Service, work: Callable[[], Result], *, quick: bool) -> Result:
    return work() if quick else await service.gather(work)


@router.post("/{name}/steps", response_class=Response, responses=FRAME, openapi_extra=_FRAME_BODY)
async def add(name: Name, request: Request) -> FrameReply:
    """A frame of `observations`, `actions`, `rewards`, `terminals` and `next_observations`.

    It may have `timeouts`, `streams`, `priorities` and `extras/<name>`. With `writer` and `sequence` in its
    `meta`, a retry is stored once.
    """
    service = service_of(request)
    shared, admission = await service.buffer(name), context_of(request).admission
    content = await read_body(request, "max_add_bytes")
    given, tuples = await parse_frame(request, content)
    arrays, nbytes, options = given.arrays, len(content), parse_meta(AddOptions, given.meta)
    del content  # so that only `arrays` keeps it in memory
    rows = arrays["rewards"].size if "rewards" in arrays else 0
    admission.check_size(0, rows)
    was_dropped = False

    def start_waiting() -> asyncio.Future[Any]:
        """With no room for the steps it waits without them, and then asks the client to send them again."""
        nonlocal was_dropped
        if not admission.set_aside(request.scope):
            was_dropped = True
            arrays.clear()
            admission.running.release(request.scope)
        return admission.start_waiting(request)

    def store(buffer: Buffer, quick: bool) -> bytes:
        reply = buffer.earlier_reply(options) or buffer.add(buffer.check(arrays, tuples), options)
        if not quick:  # in this thread; otherwise the next turn does it, once the reply is on its way
            buffer.catch_up()
        return reply

    async with shared.turn(start_waiting) as buffer:
        if buffer.settings.samples_per_insert and not (was_dropped or buffer.earlier_reply(options)):
            buffer.check(arrays, tuples)  # a refusal need not wait
            await shared.wait_to_add(options, start_waiting)
        if was_dropped:
            raise admission.no_room_to_wait()
        admission.admit(request, 0, rows)
        quick = buffer.contents is not None and is_quick(request, nbytes, nbytes // 16)
        reply = FrameReply(await _run(service, lambda: store(buffer, quick), quick=quick))
    reply.background = partial(service.upkeep, shared, only_if_needed=True)  # type: ignore[assignment]
    return reply


@router.post("/{name}/priorities", openapi_extra=_FRAME_BODY)
async def update_priorities(name: Name, request: Request) -> Response:
    """A frame of `ids` and `priorities`. Gives how many were `applied`, and how many were `stale`."""
    service = service_of(request)
    shared, given = await service.buffer(name), await read_frame(request)
    async with turn_of(request, shared) as buffer:
        return json_reply(await _update(request, buffer, given.arrays))


@router.post(
    "/{name}/sample",
    response_class=Response,
    responses=FRAME,
    openapi_extra=body(
        BufferTransitionRequest, frame.MEDIA_TYPE, prioritized={"batch_size": 256, "beta": 0.4}
    ),
)
async def sample_buffer(name: Name, request: Request) -> FrameReply:
    """Transitions.

    The body may also be a frame with the options as `meta`, and a priority update to apply first.
    """
    return await _batches(name, request, BufferTransitionRequest)


@router.post(
    "/{name}/windows",
    response_class=Response,
    responses=FRAME,
    openapi_extra=body(BufferWindowRequest, frame.MEDIA_TYPE, plain={"batch_size": 64, "length": 20}),
)
async def buffer_windows(name: Name, request: Request) -> FrameReply:
    """Runs of `length` steps, each within one episode. The body is like that of `sample`."""
    return await _batches(name, request, BufferWindowRequest)


async def _update(request: Request, buffer: Buffer, arrays: Mapping[str, Array]) -> dict[str, int]:
    ids, priorities = check_update(arrays)
    return await _run(
        service_of(request),
        lambda: buffer.update_priorities(ids, priorities),
        quick=is_quick(request, 0, 8 * len(ids)),
    )


async def _batches(
    name: str, request: Request, model: type[BufferTransitionRequest | BufferWindowRequest]
) -> FrameReply:
    service = service_of(request)
    shared = await service.buffer(name)
    update: Mapping[str, Array] = {}
    if is_frame(request):
        content = await read_body(request, "max_add_bytes")
        if not request.scope["may_write"] and frame.has_arrays(content):
            raise Forbidden(WRITE_REFUSAL)
        given, _ = await parse_frame(request, content)
        options, update = parse_meta(model, given.meta), given.arrays
    else:
        options = await read_json(request, model)
    async with turn_of(request, shared) as buffer:
        counts = await _update(request, buffer, update) if update else {}
        reply = await _draw(request, shared, options, counts)
    request.scope["batches"] = "buffer", name, options.n_batches, reply.nbytes
    return reply


async def _draw(
    request: Request,
    shared: SharedBuffer,
    options: BufferTransitionRequest | BufferWindowRequest,
    counts: dict[str, int],
) -> FrameReply:
    """In the buffer's turn. Whenever it waits, the contents may change, so it looks at them anew."""
    service, buffer = service_of(request), shared.buffer
    seed = options.choose_seed()
    deadline = shared.deadline(options.timeout)
    admission = context_of(request).admission
    admission.check_size(0, options.count)
    start_waiting = partial(admission.start_waiting, request)
    while True:
        if not options.indices:
            await shared.wait_to_sample(options.count, deadline, start_waiting)
        if contents := buffer.contents:
            table = contents.table
            selection = select(
                table, options, has_returns=contents.waiting is not None, has_weights=options.beta is not None
            )
            nbytes, rows = (
                options.count * selection.item_bytes,
                planned_rows(table, options, selection, options.count),
            )
            drawer = Drawer(contents.rings, contents.priorities, options, seed)
            body_bytes = admission.running.held(request.scope)
            admission.admit(request, nbytes, max(rows, drawer.tries))
            quick = is_quick(request, nbytes, rows * (8 if contents.priorities else 1))
            if picks := await _run(service, drawer.pick, quick=quick and drawer.is_direct):
                break
            admission.running.resize(request.scope, body_bytes)
        patient = options.timeout is not None and not options.indices
        await shared.wait_for_more(deadline, start_waiting, patient=patient)

    meta = {**options.describe(seed), "total_items": buffer.size, **counts}
    returns = buffer.returns_to_go(options.return_gamma) if "returns_to_go" in selection.names else None
    plan = lambda: make_plan(table, picks, options, selection, returns)  # noqa: E731
    reply = await frame_reply(request, lambda: render(plan(), table.backend, meta), nbytes, quick=quick)
    if not options.indices:
        buffer.sampled += options.count
    return reply
