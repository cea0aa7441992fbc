"""Makes the batches that a request asks for, from a dataset or a replay buffer, independently of HTTP."""

import math
import time
from typing import Any, NamedTuple

from replayserve._gather.plan_frames import encode_plan, row_dtype
from replayserve._gather.plans import Plan

from ..model import Array
from .items import items_of
from .options import BatchContent, DatasetDraw, Draw, TransitionContent, WindowContent
from .plans import make_plan, render, render_undecoded
from .selectors import Population, RandomNumbers, selector_for
from .specs import BatchSpec, spec_of

# After a gather this slow, rows may be coming from the disk, so the time of the next cannot be predicted.
_WAITED_FOR_DISK_SECONDS = 0.02


class Cost(NamedTuple):
    nbytes: int  # the size of the batches, or of their plan
    rows: int  # how many rows planning visits, which measures the memory that it needs
    work: float  # the expected time, in units of one row; infinite if it cannot be predicted


def sample(population: Population, request: Draw, meta: dict[str, Any]) -> Array:
    """Return the request's batches as a uint8 frame, whose metadata includes `meta`.

    A selector chooses the items, each field plans its array, and the back end gathers the rows.
    """
    assert isinstance(request, BatchContent)
    table, started = population.table, time.perf_counter()
    codecs = request.codecs if table.encoded and isinstance(request, DatasetDraw) else ()
    plan, described = _plan(population, request, share_frames=request.share_frames and not codecs)
    frame = render_undecoded(plan, table, codecs, meta | described) if codecs else None
    if frame is None:
        frame = render(plan, table.backend, meta | described)
    table.last_gather_seconds = time.perf_counter() - started
    return frame


def plan(population: Population, request: Draw, meta: dict[str, Any], total_rows: int) -> Array:
    """Like `sample`, but return the frame of the plan, for a client that has the dataset's `total_rows`."""
    started = time.perf_counter()
    planned, described = _plan(population, request)
    frame = encode_plan(planned, total_rows, meta | described | {"total_rows": total_rows})
    population.table.last_plan_seconds = time.perf_counter() - started
    return frame


def cost_of(population: Population, request: Draw) -> Cost:
    """Estimate a request's cost without allocating, so that it can be refused before `sample` is called."""
    assert isinstance(request, BatchContent)
    table, spec = population.table, spec_of(population.table, request)
    rows, work = _rows_and_work(population, request, spec)
    is_predictable = table.backend.is_local and table.last_gather_seconds < _WAITED_FOR_DISK_SECONDS
    return Cost(request.count * spec.item_bytes, rows, work if is_predictable else math.inf)


def cost_of_plan(population: Population, request: Draw, total_rows: int) -> Cost:
    """Like `cost_of`, for `plan`. Its size is an upper bound."""
    assert isinstance(request, BatchContent)
    table, spec = population.table, spec_of(population.table, request)
    rows, work = _rows_and_work(population, request, spec)
    item_bytes = spec.item_value_bytes + spec.item_gathered_rows * row_dtype(total_rows).itemsize
    nbytes = request.count * item_bytes + sum(scaling.nbytes for scaling in table.scalings.values())
    return Cost(nbytes, rows, work if table.last_plan_seconds < _WAITED_FOR_DISK_SECONDS else math.inf)


def _plan(
    population: Population, request: Draw, *, share_frames: bool = False
) -> tuple[Plan, dict[str, Any]]:
    """Return the plan, and the metadata that describes the draw."""
    assert isinstance(request, BatchContent)
    seed = request.choose_seed()
    numbers = RandomNumbers(request, seed, request.count)
    picks = population.pick(selector_for(population, request), numbers)
    items, spec = items_of(population, picks, request, numbers), spec_of(population.table, request)
    described = {**request.describe(seed), "total_items": population.total}
    return make_plan(items, spec, share_frames=share_frames), described


def _rows_and_work(population: Population, request: Draw, spec: BatchSpec) -> tuple[int, float]:
    assert isinstance(request, TransitionContent | WindowContent)
    longest = population.table.longest
    steps = (request.length or 1) if isinstance(request, WindowContent) else min(request.n_steps, longest)
    rows = request.count * (max(steps, spec.item_rows) + spec.item_goal_rows)
    return population.estimate(rows, has_returns="returns_to_go" in spec.names)
