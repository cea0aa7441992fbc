"""A float64 tree over a buffer's rows, for drawing in proportion to priority^alpha.

A parent is always recomputed from its children, never adjusted by a difference, so no rounding error
outlives the priority that caused it. Node 1 is the root, and node n has the children 2n and 2n + 1.
"""

import numpy as np
from numba import float64, int64

from replayserve._gather.jit import kernel, prefetch, reads, writes
from replayserve.errors import InvalidRequest

from ..model import Array

# Per node: the sum of masses, the least mass above 0 (or 0), and the highest priority.
_SUM, _LEAST, _HIGHEST = 0, 1, 2
_LARGEST_MASS = 1e290  # any number of these add up to a finite sum

BYTES_PER_ROW = 4 * 3 * 8  # at most four nodes


@kernel((writes(float64, 2), writes(int64), reads(float64), reads(float64), reads(float64)))
def _set_leaves(tree: Array, nodes: Array, sums: Array, least: Array, highest: Array) -> None:
    for i in range(len(nodes)):
        tree[nodes[i], _SUM], tree[nodes[i], _LEAST], tree[nodes[i], _HIGHEST] = sums[i], least[i], highest[i]
    # A level at a time, so that the cache misses of different leaves overlap.
    count = len(nodes)
    while count and nodes[0] > 1:
        parents = 0
        for i in range(count):
            node = nodes[i] >> 1
            if parents and nodes[parents - 1] == node:
                continue
            nodes[parents] = node
            parents += 1
            prefetch(tree, node // 2 * 6)
            left, right = tree[2 * node, _LEAST], tree[2 * node + 1, _LEAST]
            tree[node, _SUM] = tree[2 * node, _SUM] + tree[2 * node + 1, _SUM]
            tree[node, _LEAST] = min(left, right) if left > 0 and right > 0 else max(left, right)
            tree[node, _HIGHEST] = max(tree[2 * node, _HIGHEST], tree[2 * node + 1, _HIGHEST])
        count = parents


@kernel((reads(float64, 2), writes(float64), writes(int64)))
def _descend(tree: Array, targets: Array, nodes: Array) -> None:
    """Walk down to each target's leaf. It never enters a branch without mass, whatever the rounding."""
    while nodes[0] < len(tree) // 2:
        for i in range(len(nodes)):
            left = tree[2 * nodes[i], _SUM]
            go_right = (targets[i] >= left) & (tree[2 * nodes[i] + 1, _SUM] > 0)
            targets[i] -= left * go_right
            nodes[i] = 2 * nodes[i] + go_right
            prefetch(tree, 6 * nodes[i])
            prefetch(tree, 6 * nodes[i] + 3)


class PriorityTree:
    def __init__(self, rows: int, alpha: float):
        self._alpha = alpha
        self._leaves = 1 << (rows - 1).bit_length()
        self._tree = np.zeros((2 * self._leaves, 3))
        self.nbytes = self._tree.nbytes

    @property
    def total(self) -> float:
        return self._tree[1, _SUM]

    @property
    def least_mass(self) -> float:
        """The smallest mass that is above 0, or 0 if there is none."""
        return self._tree[1, _LEAST]

    @property
    def highest(self) -> float:
        return self._tree[1, _HIGHEST]

    def check(self, priorities: Array) -> Array:
        """Return the priorities as float64. Raises `InvalidRequest` if one is negative, NaN or too large."""
        priorities = priorities.astype(np.float64)
        highest = _LARGEST_MASS ** (1 / max(self._alpha, 1))
        valid = (priorities >= 0) & (priorities <= highest)
        if not valid.all():
            row = int(valid.argmin())
            raise InvalidRequest(
                f"priorities must be finite, from 0 to {highest:.3g}; row {row} has {priorities[row]}"
            )
        return priorities

    def set(self, rows: Array, priorities: Array) -> None:
        """Set these rows' priorities. If a row is repeated, its last value counts."""
        masses = priorities**self._alpha * (priorities > 0)
        self.set_leaves(rows, masses, masses, priorities)

    def set_leaves(self, leaves: Array, sums: Array, least: Array, highest: Array) -> None:
        _set_leaves(self._tree, leaves + self._leaves, sums, least, highest)

    def descend(self, fractions: Array) -> tuple[Array, Array]:
        """Find the leaf at each fraction of the total mass, and how far into its own mass that lies."""
        nodes, remainders = np.ones(len(fractions), np.int64), fractions * self.total
        _descend(self._tree, remainders, nodes)
        return nodes - self._leaves, remainders

    def priorities(self, rows: Array) -> Array:
        return self._tree[rows + self._leaves, _HIGHEST]

    def masses(self, rows: Array) -> Array:
        return self._tree[rows + self._leaves, _SUM]
