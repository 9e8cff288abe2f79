"""The distance between the shapes of two trajectories."""

from collections.abc import Hashable, Iterable
from itertools import permutations

import numpy as np
from scipy.optimize import quadratic_assignment

from trajbench.core.errors import InputError
from trajbench.core.types import Array

_EXACT_NODES, _MOST_NODES, _RESTARTS = 8, 200, 30
Edges = Iterable[tuple[Hashable, Hashable]]


def topology_distance(estimate: Edges, truth: Edges) -> float:
    """The share of edges that cannot be matched between two graphs: 0 for the same shape, and at most 1.

    Names and directions are ignored, and so are nodes that merely lie along an edge. The matching is exact
    up to 8 ends and forks. With up to 200 it is searched for, and the result is an upper bound.
    """
    graphs = [_skeleton(estimate), _skeleton(truth)]
    size = max(map(len, graphs))
    if size > _MOST_NODES:
        raise InputError(f"A graph has {size} ends and forks, and the limit is {_MOST_NODES}.")
    a, b = (np.pad(graph, (0, size - len(graph))) for graph in graphs)
    if not a.any() or not b.any():
        return float(a.any() or b.any())
    if size <= _EXACT_NODES:
        orders = np.array(list(permutations(range(size))))
    else:
        options = {"maximize": True, "P0": "randomized", "rng": np.random.default_rng(0)}
        orders = np.array([quadratic_assignment(a, b, options=options).col_ind for _ in range(_RESTARTS)])
    shared = np.minimum(a, b[orders[:, :, None], orders[:, None, :]]).sum(axis=(1, 2)).max()
    return float(1 - 2 * shared / (a.sum() + b.sum()))


def _skeleton(edges: Edges) -> Array:
    """The adjacency counts once nodes with two edges are smoothed away. A cycle leaves one loop."""
    neighbours: dict[Hashable, list[Hashable]] = {}
    for start, end in {frozenset(edge): edge for edge in edges}.values():
        neighbours.setdefault(start, []).append(end)
        neighbours.setdefault(end, []).append(start)
    for node in list(neighbours):
        if len(neighbours[node]) == 2 and node not in neighbours[node]:
            left, right = neighbours.pop(node)
            neighbours[left][neighbours[left].index(node)] = right
            neighbours[right][neighbours[right].index(node)] = left
    counts = [[others.count(node) for node in neighbours] for others in neighbours.values()]
    return np.array(counts, dtype=int).reshape(len(counts), len(counts))
