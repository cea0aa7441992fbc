"""The one way from a request to its batches, for datasets and replay buffers. It knows no HTTP."""

import math
import time
from typing import Any, NamedTuple

from ..model import Array
from .items import Transitions, Windows
from .options import Draw, TransitionContent, WindowContent
from .plans import make_plan, render
from .selectors import Population, RandomNumbers, selector_for
from .specs import spec_of

# After a gather this slow, rows may be coming from the disk, so the time of the next cannot be predicted.
_WAITED_FOR_DISK_SECONDS = 0.02


class Cost(NamedTuple):
    nbytes: int  # of the batches
    rows: int  # that planning visits, which is the measure of its memory
    work: float  # its time, counted in rows; infinite if that cannot be predicted


def sample(population: Population, request: Draw, meta: dict[str, Any]) -> Array:
    """The frame of the request's batches, as uint8, with `meta` added to its own.

    A selector chooses the items, each field plans its array, and the back end gathers the rows.
    """
    assert isinstance(request, TransitionContent | WindowContent)
    table, seed, started = population.table, request.choose_seed(), time.perf_counter()
    picks = population.pick(selector_for(population, request), RandomNumbers(request, seed, request.count))
    kind: Any = Windows if isinstance(request, WindowContent) else Transitions
    plan = make_plan(kind(population, picks, request), spec_of(table, request))
    frame = render(plan, table.backend, {**meta, **request.describe(seed), "total_items": population.total})
    table.last_gather_seconds = time.perf_counter() - started
    return frame


def cost_of(population: Population, request: Draw) -> Cost:
    """Quick, and allocates nothing, so that a request can be refused before `sample` is called."""
    assert isinstance(request, TransitionContent | WindowContent)
    table, spec, count = population.table, spec_of(population.table, request), request.count
    steps = request.length if isinstance(request, WindowContent) else min(request.n_steps, table.longest)
    rows, work = population.estimate(
        count * max(steps, spec.item_rows), has_returns="returns_to_go" in spec.names
    )
    is_predictable = table.backend.is_local and table.last_gather_seconds < _WAITED_FOR_DISK_SECONDS
    return Cost(count * spec.item_bytes, rows, work if is_predictable else math.inf)
