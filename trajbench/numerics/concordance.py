"""Kendall's τ-b, by one pass over the cells in the order of x."""

import numpy as np

from trajbench.core.types import Array
from trajbench.numerics.simd import kernel


def tau_b(x: Array, y: Array) -> float:
    """Neither may be constant."""
    x, y = np.ascontiguousarray(x), np.ascontiguousarray(y)
    return float(_tau_b(x, y, x.argsort(), y.argsort(), np.zeros((3, len(x) + 1), np.int32)))


@kernel
def _tau_b(x: Array, y: Array, by_x: Array, by_y: Array, room: Array) -> float:
    n, level, apart_in_y = len(x), 0, 0
    levels, seen, tree = room[0], room[1], room[2]  # `tree` is a Fenwick tree of `seen`
    for k in range(n):
        if y[by_y[k]] > y[by_y[level]]:
            level = k
        levels[by_y[k]] = level  # the number of cells with a lower y
        apart_in_y += level
    lead, apart_in_x, n_seen = 0, 0, 0
    for k in range(n):
        while x[by_x[n_seen]] < x[by_x[k]]:
            node = levels[by_x[n_seen]] + 1
            seen[node - 1] += 1
            while node <= n:
                tree[node] += 1
                node += node & -node
            n_seen += 1
        node, lower = np.int64(levels[by_x[k]]), 0
        level_with = seen[node]
        while node:
            lower += tree[node]
            node &= node - 1
        lead += 2 * lower + level_with - n_seen
        apart_in_x += n_seen
    return float(lead / np.sqrt(float(apart_in_x) * apart_in_y))
