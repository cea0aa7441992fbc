"""Which items make up a batch, as a pure function of seed and position.

Users' checkpoints depend on these series, so no change here may ever alter the numbers.
"""

from typing import Any

import numpy as np
from numba import boolean, int64, uint64

from replayserve._gather.jit import helper, kernel, reads, writes

from ..model import Array

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@helper
def _mix(x: Any) -> Any:
    """SplitMix64's finaliser: every input bit affects every output bit."""
    x = (x ^ (x >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> uint64(27))) * uint64(0x94D049BB133111EB)
    return x ^ (x >> uint64(31))


@helper
def _key(seed: int, counter: int) -> Any:
    return _mix(_mix(uint64(seed) + _GOLDEN) ^ _mix(uint64(counter) * _GOLDEN + uint64(1)))


@kernel((int64, int64, int64, int64, int64, writes(int64)))
def draw_uniform(seed: int, first_batch: int, stride: int, batch_size: int, total: int, items: Array) -> None:
    """Fill `items` with batches `first_batch`, `first_batch + stride`, ..., drawn with replacement."""
    for batch in range(len(items) // batch_size):
        key = _key(seed, first_batch + batch * stride)
        for j in range(batch_size):
            fraction = int64(_mix(key + uint64(j) * _GOLDEN) >> uint64(11)) * 2.0**-53
            items[uint64(batch * batch_size + j)] = min(int64(fraction * total), total - 1)


@helper
def _permute(key: Any, half_bits: int, total: int, position: int) -> Any:
    """Map `position` to its place in a permutation of `range(total)`.

    A Feistel network permutes 4**half_bits numbers, and is applied again until the result is below `total`.
    """
    shift = uint64(half_bits)
    mask = (uint64(1) << shift) - uint64(1)
    x = uint64(position)
    while True:
        left, right = x >> shift, x & mask
        for step in range(8 if half_bits > 4 else 24):  # narrow halves mix slowly
            left, right = right, left ^ (_mix(key + (right << uint64(8) | uint64(step)) * _GOLDEN) & mask)
        x = left << shift | right
        if x < uint64(total):
            return int64(x)


@kernel((int64, int64, int64, int64, int64, boolean, writes(int64)))
def draw_in_epochs(
    seed: int, first_batch: int, stride: int, batch_size: int, total: int, shuffled: bool, items: Array
) -> None:
    """Fill `items` as `draw_uniform` does, but from an endless series of passes over all items."""
    half_bits = 2  # narrower halves give few of the possible orders
    while 1 << 2 * half_bits < total:
        half_bits += 1
    for batch in range(len(items) // batch_size):
        epoch, position = divmod((first_batch + batch * stride) * batch_size, total)
        key = _key(seed, ~epoch)
        for j in range(batch_size):
            items[batch * batch_size + j] = (
                _permute(key, half_bits, total, position) if shuffled else position
            )
            position += 1
            if position == total:
                epoch, position = epoch + 1, 0
                key = _key(seed, ~epoch)


@kernel((reads(int64), reads(int64), int64, reads(int64), writes(int64), writes(int64)))
def locate(starts: Array, guide: Array, shift: int, items: Array, episodes: Array, steps: Array) -> None:
    """Find each item's episode and its place there. See `Numbering`."""
    for i in range(len(items)):
        item = items[i]
        episode, last = guide[uint64(item >> shift)], guide[uint64((item >> shift) + 1)]
        while last - episode > 1:  # rare: many short episodes in one bucket
            middle = (episode + last + 1) >> 1
            if starts[middle] <= item:
                episode = middle
            else:
                last = middle - 1
        episode += starts[uint64(episode + 1)] <= item
        episodes[i] = episode
        steps[i] = item - starts[uint64(episode)]
