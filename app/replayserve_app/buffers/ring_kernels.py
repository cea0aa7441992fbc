"""The bookkeeping of rings. No cost here grows with the number of streams or of rows held.

Ids are found through a chained hash table: `heads[id & mask]` is a row, `chain[row]` the next row of
that bucket. Both hold row + 1, so that fresh zeros are an empty table.
"""

import numba
from numba import boolean, float64, int64

from replayserve._gather.jit import helper, kernel, prefetch, reads, writes

from ..model import Array
from ..sampling.spans import (
    EPISODE_ID,
    FINAL_ROW,
    FIRST_ROW,
    FIRST_TIMESTEP,
    FLAGS,
    HAS_FINAL,
    LENGTH,
    RING_END,
    RING_SIZE,
    TERMINATED,
    TRUNCATED,
    row_of,
)
from .steps import LABEL

# Per ring: steps ever written, and the span of its unfinished episode or -1.
WRITTEN, OPEN_SPAN = 0, 1
# Per row: the step's id, its episode's span, and the hash chain.
ID, SPAN, CHAIN = 0, 1, 2
# The span allocator: spans ever used, the first of a free list through EPISODE_ID or -1, and spans in use.
USED, FREE, LIVE = 0, 1, 2

_AHEAD = 32  # how many rows before its use one is prefetched
_LABEL = numba.from_dtype(LABEL)
_INDICES, _FLAGS, _TABLE = reads(int64), reads(boolean), reads(int64, 2)
_OUT, _OUT_TABLE = writes(int64), writes(int64, 2)


@kernel((_INDICES, _INDICES, _OUT))
def link_streams(streams: Array, by_stream: Array, previous: Array) -> None:
    """Find each row's predecessor in its stream, or -1. `by_stream` is a stable argsort of `streams`."""
    for place in range(len(streams)):
        row, before = by_stream[place], by_stream[place - 1]
        previous[row] = before if place and streams[before] == streams[row] else -1


@kernel((_INDICES, _INDICES, _FLAGS, reads(float64), _FLAGS, _FLAGS, reads(_LABEL), int64, writes(_LABEL)))
def label_steps(
    streams: Array,
    previous: Array,
    jumps: Array,
    rewards: Array,
    terminals: Array,
    timeouts: Array,
    newest: Array,
    first_id: int,
    labels: Array,
) -> None:
    for i in range(len(labels)):
        label, before = labels[i], labels[previous[i]] if previous[i] >= 0 else newest[streams[i]]
        label.id, label.stream, label.has_next = first_id + i, streams[i], True
        label.terminated, label.truncated = terminals[i], timeouts[i]
        if before.terminated or before.truncated or jumps[i]:
            label.episode_id, label.timestep, label.earned = label.id, 0, rewards[i]
        else:
            label.episode_id, label.timestep = before.episode_id, before.timestep + 1
            label.earned = before.earned + rewards[i]
            if previous[i] >= 0:
                labels[previous[i]].has_next = False


@helper
def _find(heads: Array, rows: Array, step_id: int) -> int:
    row = heads[step_id & (len(heads) - 1)] - 1
    while row >= 0 and rows[row, ID] != step_id:
        row = rows[row, CHAIN] - 1
    return row


@helper
def _evict(heads: Array, rows: Array, spans: Array, allocator: Array, row: int, open_span: int) -> None:
    bucket = rows[row, ID] & (len(heads) - 1)
    link = heads[bucket] - 1
    if link == row:
        heads[bucket] = rows[row, CHAIN]
    else:
        while rows[link, CHAIN] - 1 != row:
            link = rows[link, CHAIN] - 1
        rows[link, CHAIN] = rows[row, CHAIN]
    span = rows[row, SPAN]
    spans[span, FIRST_ROW] = row_of(spans, span, 1)
    spans[span, FIRST_TIMESTEP] += 1
    spans[span, LENGTH] -= 1
    if spans[span, LENGTH] == 0 and span != open_span:
        spans[span, EPISODE_ID], allocator[FREE] = allocator[FREE], span
        allocator[LIVE] -= 1


@kernel((reads(_LABEL), _OUT_TABLE, _OUT, _OUT_TABLE, _OUT_TABLE, _OUT, _OUT, _OUT))
def write_steps(
    labels: Array,
    rings: Array,
    heads: Array,
    rows: Array,
    spans: Array,
    allocator: Array,
    step_rows: Array,
    final_rows: Array,
) -> int:
    """Give each step a row and each episode's last step a final row, and return how many rows were empty.

    A step gets the row -1 if a later step of the same call evicted it, and the final row -1 unless it is its
    episode's last. The final row of span s is len(rows) + s. Spans are reused, so that only as many are
    touched as there are live episodes.
    """
    size, filled = len(rows) // len(rings), len(labels)
    for i in range(len(labels)):
        label = labels[i]
        ring = label.stream if len(rings) > 1 else 0
        span = rings[ring, OPEN_SPAN]
        if (
            span >= 0 and spans[span, EPISODE_ID] != label.episode_id
        ):  # a new episode began before this one ended
            spans[span, FLAGS] |= TRUNCATED
            span = -1
        row = ring * size + rings[ring, WRITTEN] % size
        if rings[ring, WRITTEN] >= size:
            _evict(heads, rows, spans, allocator, row, span)
            filled -= 1
        if span < 0:
            span = allocator[FREE]
            allocator[LIVE] += 1
            if span >= 0:
                allocator[FREE] = spans[span, EPISODE_ID]
            else:
                span = allocator[USED]
                allocator[USED] += 1
            spans[span, FIRST_ROW], spans[span, FINAL_ROW] = row, len(rows) + span
            spans[span, FIRST_TIMESTEP], spans[span, EPISODE_ID] = label.timestep, label.episode_id
            spans[span, RING_END], spans[span, RING_SIZE] = (ring + 1) * size, size
        spans[span, LENGTH] += 1
        spans[span, FLAGS] = HAS_FINAL | TERMINATED * label.terminated | TRUNCATED * label.truncated
        bucket = label.id & (len(heads) - 1)
        rows[row, ID], rows[row, SPAN], rows[row, CHAIN] = label.id, span, heads[bucket]
        heads[bucket] = row + 1
        rings[ring, WRITTEN] += 1
        rings[ring, OPEN_SPAN] = -1 if label.terminated or label.truncated else span
        step_rows[i] = row
    for i in range(len(labels)):
        row, span = step_rows[i], rows[step_rows[i], SPAN]
        held = rows[row, ID] == labels[i].id
        step_rows[i] = row if held else -1
        final_rows[i] = (
            spans[span, FINAL_ROW] if held and row == row_of(spans, span, spans[span, LENGTH] - 1) else -1
        )
    return filled


@kernel((_INDICES, _TABLE, _INDICES, _OUT))
def find_ids(heads: Array, rows: Array, ids: Array, found: Array) -> None:
    """Find the row of each id, or -1 if it is not held."""
    for i in range(len(ids)):
        if i + 2 * _AHEAD < len(ids):
            prefetch(heads, ids[i + 2 * _AHEAD] & (len(heads) - 1))
            prefetch(rows, 3 * (heads[ids[i + _AHEAD] & (len(heads) - 1)] - 1))
        found[i] = _find(heads, rows, ids[i])


@helper
def _step_of(spans: Array, span: int, row: int) -> int:
    step = row - spans[span, FIRST_ROW]
    return step if step >= 0 else step + spans[span, RING_SIZE]


@kernel((_TABLE, _TABLE, _INDICES, _OUT_TABLE))
def locate_rows(rows: Array, spans: Array, chosen: Array, out: Array) -> None:
    """Write each chosen row's id, span and step into `out`, which is int64[3, n]."""
    for i in range(len(chosen)):
        prefetch(rows, 3 * chosen[min(i + _AHEAD, len(chosen) - 1)])
        span = rows[chosen[i], SPAN]
        out[0, i], out[1, i], out[2, i] = rows[chosen[i], ID], span, _step_of(spans, span, chosen[i])


@kernel((_TABLE, _TABLE, _INDICES, int64, _OUT))
def neighbours(rows: Array, spans: Array, chosen: Array, direction: int, ids: Array) -> None:
    """Find the id of the step before (-1) or after (+1) each row. An episode's end maps to itself."""
    for i in range(len(chosen)):
        span = rows[chosen[i], SPAN]
        step = min(max(_step_of(spans, span, chosen[i]) + direction, 0), spans[span, LENGTH] - 1)
        ids[i] = rows[row_of(spans, span, step), ID]


@helper
def _rows_in(spans: Array, span: int) -> int:
    """Count an episode's rows in a window that crosses episodes. Only one that has ended has a final row."""
    return spans[span, LENGTH] + (spans[span, FLAGS] & (TERMINATED | TRUNCATED) != 0)


@helper
def _following_span(rings: Array, rows: Array, spans: Array, span: int) -> int:
    """Return the next episode in the span's ring, or -1 if this is the newest."""
    size, row = spans[span, RING_SIZE], row_of(spans, span, spans[span, LENGTH])
    return -1 if row % size == rings[row // size, WRITTEN] % size else rows[row, SPAN]


@kernel((_TABLE, _TABLE, _TABLE, _INDICES, _INDICES, int64, writes(boolean)))
def can_run_on(
    rings: Array, rows: Array, spans: Array, episodes: Array, steps: Array, length: int, out: Array
) -> None:
    """Find whether `length` rows are held from each step on, through its ring's later episodes."""
    for i in range(len(steps)):
        span, lacking = episodes[i], steps[i] + length
        while span >= 0:
            lacking -= _rows_in(spans, span)
            span = _following_span(rings, rows, spans, span) if lacking > 0 else -1
        out[i] = lacking <= 0


@kernel((_TABLE, _TABLE, _TABLE, _INDICES, _INDICES, _OUT_TABLE, _OUT_TABLE))
def run_on(
    rings: Array, rows: Array, spans: Array, episodes: Array, steps: Array, out_spans: Array, out_steps: Array
) -> None:
    """Write the span and the step of each row of windows for which `can_run_on` holds."""
    for i in range(len(steps)):
        span, step = episodes[i], steps[i]
        for place in range(out_steps.shape[1]):
            if step == _rows_in(spans, span):
                span, step = _following_span(rings, rows, spans, span), 0
            out_spans[i, place], out_steps[i, place] = span, step
            step += 1


@kernel((_TABLE, _TABLE, _TABLE, _OUT))
def unfinished(rings: Array, rows: Array, spans: Array, ids: Array) -> int:
    """Write the id of the newest step of each unfinished episode, and return how many there are."""
    count = 0
    for span in rings[:, OPEN_SPAN]:
        if span >= 0:
            ids[count] = rows[row_of(spans, span, spans[span, LENGTH] - 1), ID]
            count += 1
    return count
