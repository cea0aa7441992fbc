"""A float64 tree over a buffer's rows, for drawing in proportion to priority^alpha.

A parent is always recomputed from its children, never adjusted by a difference, so no rounding error
outlives the priority that caused it. Node 1 is the root, and node n has the children 2n and 2n + 1.
"""

import numpy as np
from numba import float64, int64, uint64

from replayserve._gather.jit import helper, kernel, prefetch, reads, writes
from replayserve.errors import InvalidRequest

from ..model import Array

# Per node: the sum of masses, the least mass above 0 (or 0), and the highest priority.
_SUM, _LEAST, _HIGHEST = 0, 1, 2
_LARGEST_MASS = 1e290  # any number of these add up to a finite sum

BYTES_PER_ROW = 4 * 3 * 8  # at most four nodes


@helper
def _recompute(tree: Array, node: int) -> None:
    parent, left, right = uint64(node), uint64(2 * node), uint64(2 * node + 1)
    low, high = min(tree[left, _LEAST], tree[right, _LEAST]), max(tree[left, _LEAST], tree[right, _LEAST])
    tree[parent, _SUM] = tree[left, _SUM] + tree[right, _SUM]
    tree[parent, _LEAST] = low if low > 0 else high
    tree[parent, _HIGHEST] = max(tree[left, _HIGHEST], tree[right, _HIGHEST])


@kernel((writes(float64, 2), writes(int64), reads(float64), reads(float64), reads(float64)))
def _set_leaves(tree: Array, nodes: Array, sums: Array, least: Array, highest: Array) -> None:
    for i in range(len(nodes)):
        tree[nodes[i], _SUM], tree[nodes[i], _LEAST], tree[nodes[i], _HIGHEST] = sums[i], least[i], highest[i]
    # A level at a time, so that the cache misses of different leaves overlap.
    count, width = len(nodes), len(tree) // 2
    while width > max(2 * count, 1):
        parents, width = 0, width // 2
        for i in range(count):
            node = nodes[i] >> 1
            if parents and nodes[parents - 1] == node:
                continue
            nodes[parents] = node
            parents += 1
            prefetch(tree, node // 2 * 6)
            _recompute(tree, node)
        count = parents
    for node in range(width - 1, 0, -1):  # the levels above have fewer nodes than there are paths
        _recompute(tree, node)


@kernel((reads(float64, 2), reads(float64), writes(float64), writes(int64)))
def _descend(tree: Array, fractions: Array, targets: Array, nodes: Array) -> None:
    """Walk down to each fraction's leaf. It never enters a branch without mass, whatever the rounding."""
    for i in range(len(nodes)):
        nodes[i], targets[i] = 1, fractions[i] * tree[1, _SUM]
    while nodes[0] < len(tree) // 2:
        for i in range(len(nodes)):
            child, target = 2 * nodes[i], targets[i]
            left = tree[uint64(child), _SUM]
            go_right = (target >= left) & (tree[uint64(child + 1), _SUM] > 0)
            targets[i], nodes[i] = target - left * go_right, child + go_right
            prefetch(tree, 6 * (child + go_right))
            prefetch(tree, 6 * (child + go_right) + 3)
    for i in range(len(nodes)):
        nodes[i] -= len(tree) // 2


@kernel((reads(float64, 2), reads(int64), float64, writes(float64)))
def _mass_ratios(tree: Array, rows: Array, least: float, out: Array) -> None:
    for i in range(len(rows)):
        out[i] = least / max(tree[rows[i] + len(tree) // 2, _SUM], least)


@kernel((reads(float64), float64))
def _first_invalid(priorities: Array, highest: float) -> int:
    for row in range(len(priorities)):
        if not 0 <= priorities[row] <= highest:
            return row
    return -1


class PriorityTree:
    def __init__(self, rows: int, alpha: float):
        self._alpha, self._highest_allowed = alpha, _LARGEST_MASS ** (1 / max(alpha, 1))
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
        priorities, highest = priorities.astype(np.float64), self._highest_allowed
        if (row := _first_invalid(priorities, highest)) >= 0:
            raise InvalidRequest(
                f"priorities must be finite, from 0 to {highest:.3g}; row {row} has {priorities[row]}"
            )
        return priorities

    def set(self, rows: Array, priorities: Array) -> None:
        """Set these rows' priorities. If a row is repeated, its last value counts."""
        masses = priorities**self._alpha if self._alpha else np.sign(priorities)
        self.set_leaves(rows, masses, masses, priorities)

    def set_leaves(self, leaves: Array, sums: Array, least: Array, highest: Array) -> None:
        _set_leaves(self._tree, leaves + self._leaves, sums, least, highest)

    def descend(self, fractions: Array) -> tuple[Array, Array]:
        """Find the leaf at each fraction of the total mass, and how far into its own mass that lies."""
        nodes, remainders = np.empty(len(fractions), np.int64), np.empty(len(fractions))
        _descend(self._tree, fractions, remainders, nodes)
        return nodes, remainders

    def weights(self, rows: Array, least_mass: float, beta: float) -> Array:
        """Return the rows' importance weights as float32, where `least_mass` has the weight 1."""
        ratios = np.empty(len(rows))
        _mass_ratios(self._tree, rows, least_mass, ratios)
        return (ratios**beta).astype(np.float32)

    def priorities(self, rows: Array) -> Array:
        return self._tree[rows + self._leaves, _HIGHEST]

    def masses(self, rows: Array) -> Array:
        return self._tree[rows + self._leaves, _SUM]
