"""Spanning trees, their lineages, and the projection of cells on edges."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from trajbench.core.types import Array
from trajbench.numerics.simd import kernel
from trajbench.numerics.threads import run_pieces


def spanning_edges(lengths: Array) -> Array:
    """(nodes − 1, 2): the minimum spanning tree under a dense symmetric matrix. A length may be 0."""
    return _prim(np.ascontiguousarray(lengths, dtype=float))


def edge_graph(edges: Array, lengths: Any, n_nodes: int) -> Any:
    """The symmetric CSR graph. Lengths of 0 become tiny, because csgraph takes 0 for no edge."""
    values = np.maximum(np.broadcast_to(lengths, len(edges)), 1e-100)
    graph = sparse.csr_array((values, tuple(edges.T.astype(np.int32))), (n_nodes, n_nodes))
    return graph + graph.T


def edge_lengths(points: Array, edges: Array) -> Array:
    return np.linalg.norm(points[edges[:, 0]] - points[edges[:, 1]], axis=1)


@dataclass(frozen=True, eq=False)
class Tree:
    """The shortest paths from a root. `order` has every node after its parent. The root's parent is −1."""

    parents: Array
    depths: Array
    order: Array

    @classmethod
    def of(cls, graph: Any, root: Any) -> Tree:
        depths, parents = csgraph.dijkstra(graph, indices=root, return_predecessors=True)
        paths = csgraph.reconstruct_path((graph != 0).astype(float), parents)
        order = csgraph.breadth_first_order(paths, root, return_predecessors=False)
        return cls(np.maximum(parents, -1), depths, order)

    @cached_property
    def n_children(self) -> Array:
        return np.bincount(self.parents[self.order[1:]], minlength=len(self.parents))

    @cached_property
    def leaves(self) -> Array:
        return np.flatnonzero(self.n_children == 0)

    def path_to(self, node: int) -> list[int]:
        """The nodes from the root to this one."""
        path = [int(node)]
        while self.parents[path[-1]] >= 0:
            path.append(int(self.parents[path[-1]]))
        return path[::-1]

    def lineages(self) -> Array:
        """(nodes, leaves): whether each node lies on the way to each leaf."""
        table = np.zeros((len(self.parents), len(self.leaves)), dtype=bool)
        for k, leaf in enumerate(self.leaves):
            table[self.path_to(leaf), k] = True
        return table

    def segments(self) -> Array:
        """For each node, the number of its stretch between forks, from 0 at the root."""
        numbers, count = np.zeros(len(self.parents), dtype=int), 0
        for node, parent in zip(self.order[1:].tolist(), self.parents[self.order[1:]].tolist(), strict=True):
            count += (forks := self.n_children[parent] > 1)
            numbers[node] = count if forks else numbers[parent]
        return numbers


def project(x: Array, starts: Array, ends: Array) -> tuple[Array, Array, Array]:
    """For each point: the nearest segment, the fraction of the way along it, and the squared distance."""
    origins, spans, x = starts.T.copy(), (ends - starts).T.copy(), np.array(x, order="C")
    found = np.empty(len(x), np.intp), np.empty(len(x)), np.empty(len(x))
    run_pieces(lambda _, lo, hi: _project(x, origins, spans, *found, lo, hi), len(x), spans.size)
    return found


@kernel
def _project(
    x: Array,
    origins: Array,
    spans: Array,
    segments: Array,
    fractions: Array,
    squares: Array,
    lo: int,
    hi: int,
) -> None:
    lengths = np.full(spans.shape[1], 1e-300)
    for span in spans:
        for s in range(len(span)):
            lengths[s] += span[s] ** 2
    along, apart = np.empty(len(lengths)), np.empty(len(lengths))
    for i in range(lo, hi):
        along[:], apart[:] = 0, 0
        for axis in range(x.shape[1]):
            here, origin, span = x[i, axis], origins[axis], spans[axis]
            for s in range(len(lengths)):
                along[s] += (here - origin[s]) * span[s]
                apart[s] += (here - origin[s]) ** 2
        for s in range(len(lengths)):
            fraction = min(max(along[s] / lengths[s], 0.0), 1.0)
            apart[s] += fraction * (fraction * lengths[s] - 2 * along[s])
            along[s] = fraction
        best = 0
        for s in range(1, len(lengths)):
            if apart[s] < apart[best]:
                best = s
        segments[i], fractions[i], squares[i] = best, along[best], max(apart[best], 0.0)


@kernel
def _prim(lengths: Array) -> Array:
    n = len(lengths)
    edges, gaps, links, outside = (
        np.empty((n - 1, 2), np.intp),
        lengths[0].copy(),
        np.zeros(n, np.intp),
        np.arange(1, n),
    )
    for step in range(n - 1):
        left, best = n - 1 - step, 0
        for k in range(1, left):
            if gaps[outside[k]] < gaps[outside[best]]:
                best = k
        node, outside[best] = outside[best], outside[left - 1]
        edges[step, 0], edges[step, 1] = links[node], node
        for other in outside[: left - 1]:
            if lengths[node, other] < gaps[other]:
                gaps[other], links[other] = lengths[node, other], node
    return edges
