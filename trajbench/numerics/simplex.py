"""Exact transport by the network simplex.

It keeps its spanning tree from one cost to the next, and prices a shortlist of arcs. Nodes are the
sources and then the targets. Each holds the flow on the arc to its parent.
"""

from typing import Self

import numpy as np
from scipy import sparse

from trajbench.core.errors import NotConverged
from trajbench.core.types import Array
from trajbench.numerics.plans import SparsePlan
from trajbench.numerics.simd import kernel, largest_of

_PARENT, _CHILD, _NEXT, _BEFORE, _MARK = range(5)
_SHORTLIST, _BLOCK, _TOL = 4, 12, 1e-13


class Simplex:
    """Between sources and targets with weights in proportion to `a` and `b`."""

    def __init__(self, a: Array, b: Array) -> None:
        n, m = len(a), len(b)
        # Whole masses with a slight excess in each source, so that no pivot is degenerate.
        self._unit = 2 * n + 1
        self._total = n * m * (min(1 << 52, (1 << 61) // self._unit) // (n * m))
        self._flows = np.concatenate([_shared_out(self._total, side) * self._unit for side in (a, b)])
        self._flows[:n] += 1
        self._flows[-1] += n
        self._tree = np.full((5, n + m), -1, np.int32)
        self._shortlist, self._root = np.zeros((n, _SHORTLIST), np.int32), -1

    @classmethod
    def even(cls, n: int, m: int) -> Self:
        return cls(np.ones(n), np.ones(m))

    def solve(self, costs: Array, max_iter: int = 1 << 62) -> SparsePlan:
        """The cheapest plan for (n, m) costs, whose least entries guide the first start."""
        (n, m), parents = costs.shape, self._tree[_PARENT]
        if self._root < 0:
            self._root = _plant(costs, self._tree, self._flows)
        scale = float(np.abs(costs[0]).max())
        if gain := _improve(costs, self._tree, self._flows, self._root, self._shortlist, scale, max_iter):
            raise NotConverged(
                f"Exact transport is not optimal after {max_iter:,} pivots (residual gain {gain:.2g}). "
                "Raise max_iter."
            )
        masses = (self._flows + n) // self._unit
        nodes = np.flatnonzero((masses > 0) & (parents >= 0))
        ends = np.minimum(nodes, parents[nodes]), np.maximum(nodes, parents[nodes]) - n
        return SparsePlan(sparse.coo_array((masses[nodes] / self._total, ends), (n, m)))

    def prices(self, costs: Array) -> Array:
        """After `solve`: the cost's gradient in the sources' weights, up to a constant."""
        potentials = np.empty(len(self._flows))
        _set_potentials(costs, self._tree, self._root, np.empty(len(potentials), np.int32), potentials)
        return -potentials[: len(costs)]


def _shared_out(total: int, weights: Array) -> Array:
    """Positive whole numbers with this sum, which are equal if the weights are."""
    if not np.ptp(weights):
        return np.full(len(weights), total // len(weights))
    sums = np.cumsum(weights, dtype=float)
    return 1 + np.diff(np.rint(sums / sums[-1] * (total - len(sums))).astype(np.int64), prepend=0)


@kernel
def _attach(tree: Array, node: int, parent: int) -> None:
    first = tree[_CHILD, parent]
    tree[_PARENT, node], tree[_NEXT, node], tree[_BEFORE, node] = parent, first, -1
    tree[_CHILD, parent] = node
    if first >= 0:
        tree[_BEFORE, first] = node


@kernel
def _detach(tree: Array, node: int) -> None:
    before, after = tree[_BEFORE, node], tree[_NEXT, node]
    if before >= 0:
        tree[_NEXT, before] = after
    else:
        tree[_CHILD, tree[_PARENT, node]] = after
    if after >= 0:
        tree[_BEFORE, after] = before


@kernel
def _plant(costs: Array, tree: Array, masses: Array) -> int:
    """Each source fills its cheapest open targets. A node that is used up hangs from its last partner."""
    n, m = costs.shape
    closed, target = np.zeros(m), 0
    for i in range(n):
        while tree[_PARENT, i] < 0:
            target = n + _best_column(costs[i], closed, np.empty(m))[0]
            done, other = (i, target) if masses[i] <= masses[target] else (target, i)
            masses[other] -= masses[done]
            _attach(tree, done, other)
            if done == target:
                closed[target - n] = -1e300
    return target


@kernel
def _best_column(costs: Array, potentials: Array, gains: Array, least: float = -1e200) -> tuple[int, float]:
    """Where potential less cost is largest, or −1 if that is not above `least`."""
    for j in range(len(costs)):
        gains[j] = potentials[j] - costs[j]
    top = largest_of(gains)
    if top > least:
        for j in range(len(costs)):
            if gains[j] == top:
                return j, top
    return -1, top


@kernel
def _set_potentials(costs: Array, tree: Array, root: int, queue: Array, potentials: Array) -> float:
    """So that no arc of the tree gains. Returns their largest size."""
    n, largest, potentials[root] = len(costs), 0.0, 0.0
    for node in queue[1 : _subtree(tree, root, queue)]:
        parent = tree[_PARENT, node]
        potentials[node] = potentials[parent] + (
            -costs[node, parent - n] if node < n else costs[parent, node - n]
        )
        largest = max(largest, abs(potentials[node]))
    return largest


@kernel
def _improve(
    costs: Array, tree: Array, flows: Array, root: int, shortlist: Array, scale: float, most: int
) -> float:
    """An arc gains potential[target] − potential[source] − cost. Returns what `most` pivots leave."""
    n, m = costs.shape
    potentials, queue, gains = np.empty(n + m), np.empty(n + m, np.int32), np.empty(m)
    listed, turn, stamp = np.empty(shortlist.shape), np.zeros(n, np.intp), 0
    tree[_MARK] = -1
    for i in range(n):
        for k in range(_SHORTLIST):
            listed[i, k] = costs[i, shortlist[i, k]]
    while True:
        busy, tol = False, _TOL * (scale + _set_potentials(costs, tree, root, queue, potentials))
        for i in range(n):
            j, _ = _best_column(costs[i], potentials[n:], gains, potentials[i] + tol)
            if j >= 0:
                busy, turn[i] = True, (turn[i] + 1) % _SHORTLIST
                shortlist[i, turn[i]], listed[i, turn[i]] = j, costs[i, j]
        if not busy:
            return 0.0
        while busy:
            busy = False
            for lo in range(0, n, _BLOCK):
                best, source, target = tol, -1, -1
                for i in range(lo, min(lo + _BLOCK, n)):
                    for k in range(_SHORTLIST):
                        gain = potentials[n + shortlist[i, k]] - potentials[i] - listed[i, k]
                        if gain > best:
                            best, source, target = gain, i, n + shortlist[i, k]
                if source >= 0:
                    if stamp == most:
                        return best
                    busy, stamp = True, stamp + 1
                    hung = _pivot(tree, flows, source, target, n, stamp)
                    for node in queue[: _subtree(tree, hung, queue)]:
                        potentials[node] += best if hung == source else -best


@kernel
def _subtree(tree: Array, top: int, queue: Array) -> int:
    """Write its nodes into `queue`, each after its parent, and count them."""
    queue[0], size, seen = top, 1, 0
    while seen < size:
        child = tree[_CHILD, queue[seen]]
        while child >= 0:
            queue[size], child = child, tree[_NEXT, child]
            size += 1
        seen += 1
    return size


@kernel
def _pivot(tree: Array, flows: Array, source: int, target: int, n: int, stamp: int) -> int:
    """Send all that can go round the new arc's cycle. Returns the end of it that now hangs from the other."""
    parents, marks = tree[_PARENT], tree[_MARK]
    apex, other = source, target
    while apex < 0 or marks[apex] != stamp:  # the two ends climb in turn
        if apex >= 0:
            marks[apex], apex = stamp, parents[apex]
        apex, other = other, apex
    amount, leaving, hung = 1 << 62, -1, -1
    for end in (source, target):
        node = end
        while node != apex:
            if (node < n) == (end < n) and flows[node] < amount:
                amount, leaving, hung = flows[node], node, end
            node = parents[node]
    for end in (source, target):
        node = end
        while node != apex:
            flows[node] += -amount if (node < n) == (end < n) else amount
            node = parents[node]
    node, parent = hung, source + target - hung
    while parent != leaving:  # the way up to the arc that leaves is reversed
        above = parents[node]
        _detach(tree, node)
        _attach(tree, node, parent)
        flows[node], amount = amount, flows[node]
        node, parent = above, node
    return hung
