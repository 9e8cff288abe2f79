"""Partition-based graph abstraction."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from trajbench.core import checks
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.base import setting
from trajbench.estimators.references import cite
from trajbench.estimators.snapshot import (
    GraphMethod,
    joined,
    labelled_clusters,
    numbered_clusters,
    too_many_labels,
)
from trajbench.fits.direct import Direct
from trajbench.fits.fit import Solution
from trajbench.fits.ordering import TREE_OUTPUTS, Branching
from trajbench.numerics.clustering import communities, summing
from trajbench.numerics.spectrum import diffusion_space, time_from
from trajbench.numerics.trees import Tree, edge_graph, spanning_edges


@dataclass(frozen=True, kw_only=True)
class PAGA(GraphMethod):
    """A graph of clusters, linked by how many neighbour edges join them against what chance would give.

    The clusters are the labels, or else Louvain's. With a root, pseudotime is DPT's, and fates follow the
    spanning tree of the strongest links.

    Parameters
    ----------
    resolution
        Louvain's. More gives more clusters.
    threshold
        Links at least this strong are added to the tree in `topology`, so that it can have cycles.
    """

    name = "paga"
    citation = "Wolf et al. 2019, Genome Biology"
    bibtex = cite("wolf2019")
    outputs = TREE_OUTPUTS | {"connectivities"}
    needs, uses = frozenset(), frozenset({"root", "terminal"})

    resolution: float = setting(1.0, checks.positive)
    threshold: float | None = setting(None, checks.positive)

    def offers(self, data: Snapshots, priors: Priors) -> frozenset[str]:
        return frozenset({"connectivities", "branches", "topology"}) if priors.root is None else self.outputs

    def why_not(self, data: Snapshots, priors: Priors) -> str | None:
        return super().why_not(data, priors) or too_many_labels(data)

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        neighbours = self.neighbours(data)
        graph = neighbours.fuzzy()
        names, member = labelled_clusters(data) or numbered_clusters(communities(graph, self.resolution))
        links = connectivities(neighbours.directed(np.ones(neighbours.rows.shape)), member)
        # A bridge is weaker than any real link, and so enters the tree only where nothing else does.
        strengths, (a, b) = links.copy(), member[neighbours.bridges.T]
        strengths[a, b] = strengths[b, a] = np.maximum(links[a, b], 1e-30)
        edges = spanning_edges(-strengths)
        tree = edge_graph(edges, 1.0, len(names))
        shown = np.argwhere(np.triu((tree.toarray() > 0) | (links >= (self.threshold or np.inf))))
        topology = [(names[a], names[b]) for a, b in shown]
        parts: list[object] = [
            Direct(connectivities=(links, names), branches=np.array(names)[member], topology=topology)
        ]
        if priors.root is not None:
            time = time_from(diffusion_space(graph, rng, symmetric=True), priors.root)
            parts.append(Branching(data, priors, time, Tree.of(tree, member[priors.root]), member))
        return Solution(parts, "direction", diagnostics=joined(neighbours, n_clusters=len(names)))


def connectivities(edges: Any, member: Array) -> Array:
    """min(1, e_ab (n − 1) / (e_a n_b + e_b n_a)), from a directed 0/1 graph."""
    merge = summing(member)
    counts = (merge @ edges @ merge.T).toarray()
    expected = np.outer(counts.sum(axis=1), np.bincount(member)) / (len(member) - 1)
    return np.minimum((counts + counts.T) / (expected + expected.T), 1) * (1 - np.eye(len(counts)))
