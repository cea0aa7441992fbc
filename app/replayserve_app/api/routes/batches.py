"""Batches of transitions and windows from datasets."""

import time

from fastapi import APIRouter, Request, Response

from replayserve.errors import InvalidRequest

from ...model import Array
from ...sampling.batches import render
from ...sampling.fields import planned_rows, select
from ...sampling.numbering import draw
from ...sampling.options import TransitionRequest, WindowRequest
from ...sampling.plans import make_plan
from ..bodies import read_json
from ..context import context_of, service_of
from ..openapi import FRAME, Name, body
from ..replies import FrameReply, frame_reply, is_quick
from .datasets import view_of

router = APIRouter(prefix="/v1/datasets", tags=["batches"])

# After a gather this slow, rows may be coming from the disk, which the event loop must not wait for.
_WAITED_FOR_DISK_SECONDS = 0.02


@router.post(
    "/{name}/sample",
    response_class=Response,
    responses=FRAME,
    openapi_extra=body(
        TransitionRequest,
        plain={"batch_size": 256, "seed": 7},
        n_step={"batch_size": 256, "n_steps": 3, "view": {"observation_normalize": "standard"}},
        chosen={"indices": [3, 1, 1], "fields": ["observations", "actions"]},
    ),
)
async def sample(name: Name, request: Request) -> FrameReply:
    """Transitions. The same body gives the same bytes, as long as it has a seed."""
    return await _batches(name, request, await read_json(request, TransitionRequest))


@router.post(
    "/{name}/windows",
    response_class=Response,
    responses=FRAME,
    openapi_extra=body(
        WindowRequest,
        decision_transformer={"batch_size": 64, "length": 20, "pad_after": 19},
        diffusion_policy={"batch_size": 64, "length": 16, "pad_before": 1, "pad_after": 7, "padding": "edge"},
    ),
)
async def windows(name: Name, request: Request) -> FrameReply:
    """Runs of `length` steps, each within one episode."""
    return await _batches(name, request, await read_json(request, WindowRequest))


async def _batches(name: str, request: Request, options: TransitionRequest | WindowRequest) -> FrameReply:
    service = service_of(request)
    datasets = service.datasets
    view = await view_of(request, name, options.fingerprint, options.view)
    numbering, table = view.transitions, view.table
    if isinstance(options, WindowRequest):
        numbering = datasets.peek_windows(view, options) or await service.look_up(
            datasets.windows, view, options
        )
    if not numbering.total:
        raise InvalidRequest(
            f"{name} has no transitions: each episode is one step with no successor and no terminal flag"
        )

    selection = select(table, options)
    nbytes, rows = (
        options.count * selection.item_bytes,
        planned_rows(table, options, selection, options.count),
    )
    context_of(request).admission.admit(request, nbytes, rows)
    seed = options.choose_seed()
    meta = {"fingerprint": view.commit.fingerprint, **options.describe(seed), "total_items": numbering.total}
    has_returns = "returns_to_go" in selection.names

    def make_frame() -> Array:
        started = time.perf_counter()
        picks = numbering.pick(draw(options, seed, numbering.total))
        returns = datasets.returns_to_go(view, options.return_gamma) if has_returns else None
        content = render(make_plan(table, picks, options, selection, returns), table.backend, meta)
        view.last_gather_seconds = time.perf_counter() - started
        return content

    # An episode's returns are summed when it is first drawn, at about a hundredth of a row's cost per step.
    work = rows + has_returns * options.count * table.longest // 100
    quick = (
        table.backend.is_local
        and view.last_gather_seconds < _WAITED_FOR_DISK_SECONDS
        and is_quick(request, nbytes, work)
    )
    reply = await frame_reply(request, make_frame, nbytes, quick=quick)
    request.scope["batches"] = "dataset", name, options.n_batches, reply.nbytes
    return reply
