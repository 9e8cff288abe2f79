"""Trees of smoothed centres that pass through the middle of the cells: SimplePPT and DDRTree."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.special import softmax, xlogy

from trajbench.core.types import Array
from trajbench.numerics.clustering import best_k_means, summing
from trajbench.numerics.distances import nearest
from trajbench.numerics.preprocessing import signed
from trajbench.numerics.threads import serial_blas
from trajbench.numerics.trees import edge_graph, edge_lengths, spanning_edges

_NEAREST_CENTRES = 6


@dataclass(frozen=True, eq=False)
class PrincipalGraph:
    """`cells` and `centres` are in one space. `loss` is the objective after each round."""

    cells: Array
    centres: Array
    edges: Array
    loss: tuple[float, ...] = ()

    @property
    def graph(self) -> Any:
        return edge_graph(self.edges, edge_lengths(self.centres, self.edges), len(self.centres))


def simple_ppt(
    z: Array, n_centres: int, weight: float, sigma: float, rounds: int, rng: np.random.Generator
) -> PrincipalGraph:
    """Minimise 2 Σ_edges |c_a − c_b|² + weight Σ r_ia (|z_i − c_a|² + sigma log r_ia), over the tree too."""
    centres, loss = best_k_means(z, n_centres, rng, starts=1)[0], list[float]()
    with serial_blas():
        for _ in range(rounds):
            edges, laplacian, shares = _assigned(z, centres, sigma)
            centres = linalg.solve(
                2 * laplacian + weight * np.diag(shares.sum(axis=0)), weight * (shares.T @ z)
            )
            loss.append(2 * _stretch(centres, edges) + weight * _misfit(z, centres, shares, sigma))
    return PrincipalGraph(z, centres, edges, tuple(loss))


def ddr_tree(
    x: Array,
    dim: int,
    n_centres: int,
    stiffness: float,
    weight: float,
    sigma: float,
    rounds: int,
    rng: np.random.Generator,
) -> PrincipalGraph:
    """Minimise Σ |x_i − W z_i|² + stiffness Σ_edges |c_a − c_b|² + weight × `simple_ppt`'s last sum.

    W has `dim` orthonormal columns. Given the tree and r, the best W, z and c have a closed form.
    """
    x, loss = x - x.mean(axis=0), list[float]()
    with serial_blas():
        gram = x.T @ x
        z = x @ _leading(gram, dim)
        centres = best_k_means(z, n_centres, rng, starts=1)[0]
        for _ in range(rounds):
            edges, laplacian, shares = _assigned(z, centres, sigma)
            pull, totals = stiffness / weight * laplacian + np.diag(shares.sum(axis=0)), shares.T @ x
            smoothed = linalg.solve((1 + weight) / weight * pull - (shares.T @ shares).toarray(), totals)
            axes = _leading(gram + totals.T @ smoothed, dim)
            z = ((flat := x @ axes) + shares @ (smoothed @ axes)) / (1 + weight)
            centres = linalg.solve(pull, shares.T @ z)
            unexplained = np.trace(gram) + np.square(flat - z).sum() - np.square(flat).sum()
            loss.append(
                unexplained
                + stiffness * _stretch(centres, edges)
                + weight * _misfit(z, centres, shares, sigma)
            )
            if len(loss) > 1 and loss[-2] - loss[-1] < 1e-3 * abs(loss[-2]):
                break
    return PrincipalGraph(z, centres, edges, tuple(loss))


def pruned(tree: PrincipalGraph, shortest: int) -> PrincipalGraph:
    """Without the twigs of fewer than `shortest` nodes, which go one at a time from the shortest."""
    links: dict[int, set[int]] = {node: set() for node in range(len(tree.centres))}
    for a, b in tree.edges.tolist():
        links[a].add(b)
        links[b].add(a)

    def twig(tip: int) -> list[int]:
        """From a tip to the next node that is not merely on the way."""
        path = [tip, *links[tip]]
        while len(links[path[-1]]) == 2:
            path.extend(links[path[-1]] - {path[-2]})
        return path

    while twigs := [t for tip in links if len(links[tip]) == 1 and len(links[(t := twig(tip))[-1]]) > 2]:
        *nodes, fork = min(twigs, key=len)
        if len(nodes) >= shortest:
            break
        links[fork].remove(nodes[-1])
        for node in nodes:
            del links[node]
    kept = np.array(list(links))
    edges = np.searchsorted(kept, tree.edges[np.isin(tree.edges, kept).all(axis=1)])
    return PrincipalGraph(tree.cells, tree.centres[kept], edges, tree.loss)


def along_neighbours(tree: PrincipalGraph, neighbours: Any) -> PrincipalGraph:
    """The shortest tree on the same centres that, wherever it can, joins those whose cells are neighbours."""
    lengths = cdist(tree.centres, tree.centres)
    return replace(tree, edges=spanning_edges(lengths + lengths.max() * (_links(tree, neighbours) == 0)))


def with_loops(tree: PrincipalGraph, neighbours: Any) -> PrincipalGraph:
    """Join tips whose cells are neighbours, but which lie over a third of the diameter apart on the tree."""
    between = _links(tree, neighbours)
    while len(tree.edges) > 1 and len(tips := np.flatnonzero(np.bincount(tree.edges.ravel()) == 1)):
        along = csgraph.dijkstra(tree.graph, indices=tips)
        links = between[np.ix_(tips, tips)] * (along[:, tips] > along.max() / 3)
        if not links.any():
            break
        pair = tips[list(np.unravel_index(links.argmax(), links.shape))]
        tree = replace(tree, edges=np.vstack([tree.edges, pair]))
    return tree


def _links(tree: PrincipalGraph, neighbours: Any) -> Array:
    """(centres, centres): the weight of the graph between their cells."""
    merge = summing(nearest(tree.cells, tree.centres), len(tree.centres))
    return (merge @ neighbours @ merge.T).toarray()


def _assigned(z: Array, centres: Array, sigma: float) -> tuple[Array, Array, Any]:
    """The centres' spanning tree and its Laplacian, and each cell's shares in its few nearest centres."""
    edges, k = spanning_edges(cdist(centres, centres)), min(_NEAREST_CENTRES, len(centres))
    distances, columns = KDTree(centres).query(z, [*range(1, k + 1)])
    values = softmax(-np.square(distances) / sigma, axis=1).ravel()
    shares = sparse.csr_array((values, columns.ravel(), k * np.arange(len(z) + 1)), (len(z), len(centres)))
    return edges, csgraph.laplacian(edge_graph(edges, 1.0, len(centres)).toarray()), shares


def _leading(gram: Array, dim: int) -> Array:
    return signed(np.linalg.eigh(gram)[1][:, : -dim - 1 : -1])


def _stretch(centres: Array, edges: Array) -> float:
    return float(np.square(edge_lengths(centres, edges)).sum())


def _misfit(z: Array, centres: Array, shares: Any, sigma: float) -> float:
    squares = np.square(z).sum() + shares.sum(axis=0) @ np.square(centres).sum(axis=1)
    return float(squares - 2 * (z * (shares @ centres)).sum() + sigma * xlogy(shares.data, shares.data).sum())
