"""Makes the batches that a request asks for, from a dataset or a replay buffer, independently of HTTP."""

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
    nbytes: int  # the size of the batches
    rows: int  # how many rows planning visits, which measures the memory that it needs
    work: float  # the expected time, in units of one row; infinite if it cannot be predicted


def sample(population: Population, request: Draw, meta: dict[str, Any]) -> Array:
    """Return the request's batches as a uint8 frame, whose metadata includes `meta`.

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
    """Estimate a request's cost without allocating, so that it can be refused before `sample` is called."""
    assert isinstance(request, TransitionContent | WindowContent)
    table, spec, count = population.table, spec_of(population.table, request), request.count
    steps = request.length if isinstance(request, WindowContent) else min(request.n_steps, table.longest)
    rows, work = population.estimate(
        count * max(steps, spec.item_rows), has_returns="returns_to_go" in spec.names
    )
    is_predictable = table.backend.is_local and table.last_gather_seconds < _WAITED_FOR_DISK_SECONDS
    return Cost(count * spec.item_bytes, rows, work if is_predictable else math.inf)
