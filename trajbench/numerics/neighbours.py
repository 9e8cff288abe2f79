"""The graph of nearest neighbours, joined into one piece, and the weights that methods put on it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from trajbench.core.types import Array
from trajbench.numerics.search import nearest_others
from trajbench.numerics.simd import exp_above, kernel
from trajbench.numerics.threads import run_pieces

_LEAST_WEIGHT = 1e-6  # or an edge could vanish, and the graph fall apart again


@dataclass(frozen=True, eq=False)
class Neighbours:
    """For each point the `rows` of its nearest others, nearest first, and their `distances`.

    If that leaves the graph in pieces, each piece is joined to the nearest other by their two closest points,
    until one is left. Such a bridge has its true length, and the weight of the median edge.
    """

    x: Array
    rows: Array
    distances: Array

    @classmethod
    def of(cls, x: Array, n_neighbours: int) -> Neighbours:
        """`n_neighbours` counts the point itself, as scanpy does, and is at most the number of points."""
        return cls(x, *nearest_others(x, min(n_neighbours, len(x)) - 1))

    @cached_property
    def pieces(self) -> Array:
        """Each point's connected component before any bridge."""
        return connected_components(self.directed(self.distances + 1), directed=False)[1]

    @cached_property
    def bridges(self) -> Array:
        """(bridges, 2) rows."""
        pieces, found = self.pieces, [np.empty((0, 2), np.intp)]
        while size := pieces.max():
            others, gaps = (column[:, 0] for column in nearest_others(self.x, 1, pieces))
            order = np.lexsort((gaps, pieces))
            ends = order[np.searchsorted(pieces[order], np.arange(size + 1))]
            found.append(np.column_stack([ends, others[ends]]))
            links = sparse.coo_array((np.ones(size + 1), tuple(pieces[found[-1]].T)), (size + 1, size + 1))
            pieces = connected_components(links, directed=False)[1][pieces]
        return np.unique(np.sort(np.vstack(found), axis=1), axis=0)

    def directed(self, values: Array) -> Any:
        """A CSR matrix with a value for each of `rows`, and no bridges."""
        n, k = self.rows.shape
        starts = np.arange(0, n * k + 1, k, dtype=np.int32 if n * k < 2**31 else np.int64)
        return sparse.csr_array((values.flatten(), self.rows.flatten(), starts), (n, n))

    def lengths(self) -> Any:
        """The symmetric graph of distances. Points that coincide are a tiny distance apart."""
        tiny, spans = 1e-9 * self._typical, np.linalg.norm(np.subtract(*self.x[self.bridges.T]), axis=1)
        graph = self.directed(np.maximum(self.distances, tiny))
        return self._joined(graph.maximum(graph.T), np.maximum(spans, tiny))

    def union(self) -> Any:
        """1 where either point is a neighbour of the other."""
        graph = self.directed(np.ones(self.rows.shape))
        return self._joined(graph.maximum(graph.T))

    def gaussian(self) -> Any:
        """√(2 s s' / (s² + s'²)) exp(−d² / (s² + s'²)), where s² is a point's median squared distance."""
        scales = self.floored(np.sqrt(np.median(self.distances**2, axis=1)))
        graph = self._weighted(gaussian_weight(self.distances, scales[:, None], scales[self.rows]))
        return self._joined(graph.maximum(graph.T))

    def exponential(self) -> Any:
        """exp(−d / s) plus its transpose, where s is the distance a third of the way through the row."""
        scales = self.floored(self.distances[:, max((self.rows.shape[1] + 1) // 3 - 1, 0)])
        graph = self._weighted(np.exp(-self.distances / scales[:, None]))
        return self._joined(graph + graph.T)

    def fuzzy(self) -> Any:
        """UMAP's: w = exp(−(d − nearest) / s) with a total of log2(n_neighbours), then w + w' − ww'."""
        weights = np.empty_like(self.distances)
        run_pieces(
            lambda _, lo, hi: _fuzzy(self.distances[lo:hi], weights[lo:hi]),
            len(weights),
            100 * weights[0].size,
        )
        graph = self._weighted(weights)
        other = graph.T.tocsr()
        return self._joined(graph + other - graph * other)

    @cached_property
    def _typical(self) -> float:
        apart = self.distances[self.distances[:, -1] > 0, -1]
        return float(np.median(apart) if len(apart) else np.ptp(self.x) or 1.0)

    def floored(self, scales: Array) -> Array:
        """Local scales, kept above 0 where cells coincide."""
        return np.maximum(scales, 1e-3 * self._typical)

    def _weighted(self, weights: Array) -> Any:
        return self.directed(np.maximum(weights, _LEAST_WEIGHT, out=weights))

    def _joined(self, graph: Any, values: Array | None = None) -> Any:
        if not len(self.bridges):
            return graph
        values = np.full(len(self.bridges), np.median(graph.data)) if values is None else values
        added = sparse.csr_array((values, tuple(self.bridges.T.astype(graph.indices.dtype))), graph.shape)
        return graph + added + added.T


def gaussian_weight(distance: Any, scale: Any, other_scale: Any) -> Array:
    """The overlap of two Gaussians, as diffusion pseudotime has it."""
    total = scale**2 + other_scale**2
    return np.sqrt(2 * scale * other_scale / total) * np.exp(-(distance**2) / total)


def rescaled(graph: Any, rows: Array, columns: Array | None = None) -> Any:
    """A CSR matrix with its rows, and perhaps its columns, multiplied by these factors."""
    values = graph.data * np.repeat(rows, np.diff(graph.indptr))
    if columns is not None:
        values *= columns[graph.indices]
    return sparse.csr_array((values, graph.indices, graph.indptr), graph.shape)


def density_normalised(graph: Any) -> Any:
    """W_ij / (q_i q_j), where q is the row sums."""
    inverse = 1 / graph.sum(axis=1)
    return rescaled(graph, inverse, inverse)


def row_normalised(graph: Any) -> Any:
    return rescaled(graph, 1 / graph.sum(axis=1))


def local_mean(graph: Any, values: Array) -> Array:
    """Over each point and its neighbours."""
    return ((graph @ values + values).T / (graph.sum(axis=1) + 1)).T


def sources(graph: Any) -> Array:
    """The row of each stored entry of a CSR matrix."""
    return np.repeat(np.arange(graph.shape[0], dtype=graph.indices.dtype), np.diff(graph.indptr))


@kernel
def _fuzzy(distances: Array, weights: Array) -> None:
    """Newton's steps in 1/s rise to the root from 0, because the total is convex and falling."""
    k = distances.shape[1]
    target, excess = np.log2(k + 1), np.empty(k)
    for i in range(len(distances)):
        nearest = np.inf
        for distance in distances[i]:
            if 0 < distance < nearest:
                nearest = distance
        for j in range(k):
            excess[j] = max(distances[i, j] - nearest, 0.0)
        rate, most = 0.0, 1e3 * (k + 1) / (distances[i].sum() + 1e-300)
        for _ in range(100):
            total = slope = 0.0
            for j in range(k):
                weights[i, j] = weight = exp_above(-rate * excess[j], -600.0)
                total += weight
                slope += weight * excess[j]
            if total - target < 1e-6 or rate == most or slope == 0:
                break
            rate = min(rate + np.log(total / target) * total / slope, most)
