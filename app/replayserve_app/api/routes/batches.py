"""Batches of transitions and of windows, from datasets and from replay buffers."""

import time
from collections.abc import Mapping
from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response

from replayserve import frame
from replayserve.errors import Forbidden, InvalidRequest

from ...buffers.options import BufferTransitionRequest, BufferWindowRequest
from ...buffers.population import BufferPopulation
from ...buffers.shared import SharedBuffer
from ...model import Array
from ...runtime.rates import Flow
from ...sampling import batches
from ...sampling.numbering import ViewPopulation
from ...sampling.options import Draw, TransitionRequest, WindowRequest
from ...sampling.selectors import NothingToDraw, Population
from ..access import WRITE_REFUSAL
from ..bodies import is_frame, parse_frame, parse_meta, read_body, read_json
from ..context import context_of, service_of
from ..openapi import FRAME, Name, body
from ..replies import FrameReply, frame_reply, is_quick
from .buffer_steps import apply_update
from .buffers import turn_of
from .datasets import view_of

router = APIRouter(prefix="/v1", default_response_class=Response, responses=FRAME)

BufferRequest = BufferTransitionRequest | BufferWindowRequest


@router.post(
    "/datasets/{name}/sample",
    tags=["batches"],
    openapi_extra=body(
        TransitionRequest,
        plain={"batch_size": 256, "seed": 7},
        n_step={"batch_size": 256, "n_steps": 3, "view": {"observation_normalize": "standard"}},
        plan={"batch_size": 256, "n_batches": 256, "seed": 7, "plan": True},
        chosen={"indices": [3, 1, 1], "fields": ["observations", "actions"]},
    ),
)
async def sample(name: Name, request: Request) -> FrameReply:
    """Transitions. The same body gives the same bytes, as long as it has a seed."""
    return await _from_dataset(name, request, await read_json(request, TransitionRequest))


@router.post(
    "/datasets/{name}/windows",
    tags=["batches"],
    openapi_extra=body(
        WindowRequest,
        decision_transformer={"batch_size": 64, "length": 20, "pad_after": 19},
        diffusion_policy={"batch_size": 64, "length": 16, "pad_before": 1, "pad_after": 7, "padding": "edge"},
    ),
)
async def windows(name: Name, request: Request) -> FrameReply:
    """Runs of `length` steps, each within one episode."""
    return await _from_dataset(name, request, await read_json(request, WindowRequest))


@router.post(
    "/buffers/{name}/sample",
    tags=["buffers"],
    openapi_extra=body(
        BufferTransitionRequest, frame.MEDIA_TYPE, prioritized={"batch_size": 256, "beta": 0.4}
    ),
)
async def sample_buffer(name: Name, request: Request) -> FrameReply:
    """Transitions.

    The body may also be a frame with the options as `meta`, and a priority update to apply first.
    """
    return await _from_buffer(name, request, BufferTransitionRequest)


@router.post(
    "/buffers/{name}/windows",
    tags=["buffers"],
    openapi_extra=body(BufferWindowRequest, frame.MEDIA_TYPE, plain={"batch_size": 64, "length": 20}),
)
async def buffer_windows(name: Name, request: Request) -> FrameReply:
    """Runs of `length` steps, each within one episode. The body is like that of `sample`."""
    return await _from_buffer(name, request, BufferWindowRequest)


async def _reply(request: Request, population: Population, options: Draw, meta: dict[str, Any]) -> FrameReply:
    cost = batches.cost_of(population, options)
    context_of(request).admission.admit(request, cost.nbytes, cost.rows)
    make_frame = partial(batches.sample, population, options, meta)
    quick = is_quick(request, cost.nbytes, cost.work)
    return await frame_reply(request, make_frame, cost.nbytes, quick=quick)


async def _reply_with_plan(
    request: Request, population: Population, options: Draw, meta: dict[str, Any], total_rows: int
) -> FrameReply:
    cost = batches.cost_of_plan(population, options, total_rows)
    context_of(request).admission.admit_plan(request, cost.nbytes, cost.rows)
    make_frame = partial(batches.plan, population, options, meta, total_rows)
    quick = is_quick(request, cost.nbytes, cost.work)
    return await frame_reply(request, make_frame, cost.nbytes, quick=quick)


async def _from_dataset(
    name: str, request: Request, options: TransitionRequest | WindowRequest
) -> FrameReply:
    service, view = service_of(request), await view_of(request, name, options.fingerprint, options.view)
    datasets, numbering = service.datasets, view.transitions
    if isinstance(options, WindowRequest):
        numbering = datasets.peek_windows(view, options) or await service.look_up(
            datasets.windows, view, options
        )
    if not numbering.total:
        raise InvalidRequest(
            f"{name} has no transitions: each episode is one step with no successor and no terminal flag"
        )
    population = ViewPopulation(view.table, numbering, options.count, partial(datasets.returns_to_go, view))
    meta = {"fingerprint": view.commit.fingerprint}
    if options.plan:
        reply = await _reply_with_plan(request, population, options, meta, view.commit.rows)
    else:
        reply = await _reply(request, population, options, meta)
    request.scope["batches"] = "dataset", name, options.n_batches, reply.nbytes
    _measure(request, "dataset", datasets.catalog.listed_name(name), options, reply)
    return reply


async def _from_buffer(name: str, request: Request, model: type[BufferRequest]) -> FrameReply:
    shared = await service_of(request).buffer(name)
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
        counts = await apply_update(request, buffer, update) if update else {}
        reply = await _draw_when_possible(request, shared, options, counts)
        buffer.sampled += 0 if options.indices else options.count
    request.scope["batches"] = "buffer", name, options.n_batches, reply.nbytes
    _measure(request, "buffer", name, options, reply)
    return reply


def _measure(request: Request, kind: str, name: str, options: Draw, reply: FrameReply) -> None:
    """Count a request towards the rates, unless its trainer reports its own pace."""
    if b"x-pace-reported" in request.scope["header_map"]:
        return
    # Large requests are far apart. They are evenly spaced only within a series, so each is measured alone.
    series = f"{options.seed} {options.rank}" if options.step and options.n_batches > 1 else ""
    flow = Flow(kind, name, "batches", series)
    context_of(request).rates.count(flow, time.monotonic(), options.n_batches, len(reply.body))


async def _draw_when_possible(
    request: Request, shared: SharedBuffer, options: BufferRequest, meta: dict[str, int]
) -> FrameReply:
    """Draw a batch, waiting until the buffer can give one. The caller must hold the buffer's turn.

    Other requests may write to the buffer during a wait, so each attempt looks at its contents afresh.
    """
    admission, deadline = context_of(request).admission, shared.deadline(options.timeout)
    admission.check_size(0, options.count)
    start_waiting = partial(admission.start_waiting, request)
    while True:
        if not options.indices:
            await shared.wait_to_sample(options.count, deadline, start_waiting)
        contents = shared.buffer.contents
        if options.view and contents and not contents.views.peek(options.view):
            await service_of(request).gather(contents.views.get, options.view)
        body_bytes = admission.running.held(request.scope)
        try:
            return await _reply(request, BufferPopulation(shared.buffer, options), options, meta)
        except NothingToDraw:
            admission.running.resize(request.scope, body_bytes)
        may_wait = options.timeout is not None and not options.indices
        await shared.wait_for_more(deadline, start_waiting, may_wait=may_wait)
