"""Slingshot."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csgraph

from trajbench.core import checks
from trajbench.core.diagnostics import Diagnostics
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.base import setting
from trajbench.estimators.references import cite
from trajbench.estimators.snapshot import (
    MOST_CLUSTERS,
    SnapshotMethod,
    labelled_clusters,
    numbered_clusters,
    too_many_labels,
)
from trajbench.fits.direct import Direct
from trajbench.fits.fit import Solution
from trajbench.fits.ordering import TREE_OUTPUTS, Branching
from trajbench.numerics.clustering import best_k_means, means
from trajbench.numerics.distances import radius
from trajbench.numerics.principal_curves import principal_curves
from trajbench.numerics.trees import Tree, edge_graph, spanning_edges


@dataclass(frozen=True, kw_only=True)
class Slingshot(SnapshotMethod):
    """A spanning tree of clusters, whose lineages are smoothed into principal curves that share their trunk.

    The root's cluster is the start, and those of the terminal cells are made leaves. A cell's pseudotime is
    its arc length, averaged over its lineages.

    Parameters
    ----------
    n_clusters
        For k-means, if there are no labels.
    freedom
        The degrees of freedom of each curve.
    shrink
        Whether curves are drawn together where they share cells.
    rounds
        The most rounds. It stops when the summed squared distance changes by under 0.1%.
    """

    name = "slingshot"
    citation = "Street et al. 2018, BMC Genomics"
    bibtex = cite("street2018")
    outputs = TREE_OUTPUTS | {"lineage_pseudotimes"}
    needs, uses = frozenset(), frozenset({"root", "terminal"})

    n_clusters: int = setting(8, checks.whole(2, MOST_CLUSTERS))
    freedom: float = setting(5.0, checks.between(2, 20))
    shrink: bool = setting(True, checks.flag)
    rounds: int = setting(15, checks.count)

    def why_not(self, data: Snapshots, priors: Priors) -> str | None:
        return super().why_not(data, priors) or too_many_labels(data)

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        x = self.space(data)
        names, member = self.clusters(x, data, rng)
        centres = means(x, member)
        tree = _cluster_tree(cluster_distances(x, member), member, priors)
        paths = [tree.path_to(leaf) for leaf in tree.leaves]
        checks.require_memory(
            100 * len(x) * len(paths), f"Fitting {len(paths)} lineages", "Give fewer labels."
        )
        found, loss = principal_curves(x, centres, member, paths, self.freedom, self.shrink, self.rounds)
        time = np.average(found.times, axis=1, weights=found.weights)
        part = Branching(data, priors, time, tree, member, found.weights, names)
        direct = Direct(lineage_pseudotimes=(found.times, part.lineages()[1]))
        return Solution(
            [part, direct], "direction", diagnostics=Diagnostics(iterations=len(loss) - 1, loss=loss)
        )

    def clusters(self, x: Array, data: Snapshots, rng: np.random.Generator) -> tuple[list[str], Array]:
        count = max(2, min(self.n_clusters, len(x) // 3))
        return labelled_clusters(data) or numbered_clusters(best_k_means(x, count, rng)[1])


def cluster_distances(x: Array, member: Array) -> Array:
    """(m_a − m_b)' (S_a + S_b)⁻¹ (m_a − m_b). S is diagonal if a cluster has no more cells than axes."""
    centres, sizes, identity = means(x, member), np.bincount(member), np.eye(x.shape[1])
    parts = np.split((x - centres[member])[np.argsort(member, kind="stable")], np.cumsum(sizes)[:-1])
    spreads = np.array([part.T @ part / max(len(part) - 1, 1) for part in parts])
    spreads = (spreads if sizes.min() > x.shape[1] else spreads * identity) + 1e-9 * radius(x) ** 2 * identity
    rows = [
        (gaps * np.linalg.solve(spread + spreads, gaps[..., None])[..., 0]).sum(axis=1)
        for spread, gaps in zip(spreads, centres[:, None] - centres, strict=True)
    ]
    return np.array(rows)


def _cluster_tree(distances: Array, member: Array, priors: Priors) -> Tree:
    """A terminal state's cluster is the one with the largest share of its cells."""
    sizes, start = np.bincount(member), None if priors.root is None else member[priors.root]
    tops = {
        np.argmax(np.bincount(member[rows], minlength=len(sizes)) / sizes)
        for rows in (priors.terminal or {}).values()
    }
    ends = sorted(tops - {start})[: len(sizes) - 1]
    inner = np.setdiff1d(np.arange(len(sizes)), ends)
    leaves = np.array([(inner[distances[end, inner].argmin()], end) for end in ends], dtype=int).reshape(
        -1, 2
    )
    graph = edge_graph(
        np.vstack([inner[spanning_edges(distances[np.ix_(inner, inner)])], leaves]), 1.0, len(sizes)
    )
    if start is None:  # the leaf from which lineages are longest
        tips = np.flatnonzero(graph.sum(axis=1) == 1)
        free = np.setdiff1d(tips, ends)
        free = free if len(free) else inner
        start = free[csgraph.dijkstra(graph, indices=free)[:, tips].sum(axis=1).argmax()]
    return Tree.of(graph, start)
