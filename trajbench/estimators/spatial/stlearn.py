"""stLearn's pseudo-time-space."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.cluster import DBSCAN

from trajbench.core import checks
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.base import setting
from trajbench.estimators.pseudotime.paga import connectivities
from trajbench.estimators.references import cite
from trajbench.estimators.snapshot import (
    GraphMethod,
    joined,
    labelled_clusters,
    numbered_clusters,
    too_many_labels,
)
from trajbench.estimators.spatial.aligning import Aligning, after
from trajbench.fits.direct import Direct
from trajbench.fits.fit import Solution
from trajbench.fits.ordering import TREE_OUTPUTS, Branching
from trajbench.numerics.clustering import communities, means
from trajbench.numerics.distances import nearest
from trajbench.numerics.neighbours import Neighbours
from trajbench.numerics.spectrum import diffusion_space, time_from
from trajbench.numerics.trees import Tree, edge_graph

_LEAST_PATCH, _MODES, _WEAK_LINK = 6, 10, 0.01


def _weight(name: str, value: Any) -> Any:
    return value if value == "scan" else checks.within(f'{name}, unless it is "scan",', value, 0, 1)


@dataclass(frozen=True, kw_only=True)
class StLearn(Aligning, GraphMethod):  # type: ignore[override]
    """A tree on the patches that each cluster forms in space.

    Clusters are the labels, or else Louvain's. Each follows the one, earlier in diffusion pseudotime, to
    which PAGA links it most. Each of its patches descends from the nearest patch of that one.

    Parameters
    ----------
    weight
        Of the mean cosine distance in expression, beside the distance in space. "scan" takes the one whose
        tree is equally unlike those for 0 and for 1.
    reach
        DBSCAN's radius, as a multiple of the usual distance from a cell to its cluster's fourth nearest.
    """

    name = "stlearn"
    citation = "Pham et al. 2023, Nature Communications"
    bibtex = cite("pham2023")
    outputs = TREE_OUTPUTS | {"aligned"}
    sees_time, needs, own_uses = True, frozenset({"spatial", "root"}), frozenset({"terminal"})

    n_components: int = setting(40, checks.count)
    weight: float | str = setting(0.0, _weight)
    reach: float = setting(2.0, checks.between(0.1, 10))
    resolution: float = setting(1.0, checks.positive)

    def why_not(self, data: Snapshots, priors: Priors) -> str | None:
        return super().why_not(data, priors) or too_many_labels(data)

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        (z, aligning), neighbours = self.positions(data, priors, rng), self.neighbours(data)
        graph = neighbours.fuzzy()
        time = time_from(diffusion_space(graph, rng, symmetric=True), priors.root)
        clusters, member = labelled_clusters(data) or numbered_clusters(communities(graph, self.resolution))
        patch, owners, names = np.empty(len(data), np.intp), list[int](), list[str]()
        for k, name in enumerate(clusters):
            found = self._patches(z[member == k])
            patch[member == k] = found + len(owners)
            owners += [k] * (count := found.max() + 1)
            names += [f"{name} ({j + 1})" for j in range(count)] if count > 1 else [name]

        medians = np.array([np.median(time[member == k]) for k in range(len(clusters))])
        links = connectivities(neighbours.directed(np.ones(neighbours.rows.shape)), member)
        costs = _costs(neighbours.x, z, patch, np.array(owners), _predecessors(medians, links))
        weight = _scanned(costs) if isinstance(self.weight, str) else self.weight
        edges = _arborescence(costs, weight)[0]
        tree = Tree.of(edge_graph(edges, 1.0, len(owners) + 1), len(owners))
        real = edges if (edges[:, 0] == len(owners)).sum() > 1 else edges[edges[:, 0] < len(owners)]
        branching = Branching(data, priors, time, tree, patch, names=[*names, "origin"], edges=real)
        found_here = Direct(aligned=z, branches=np.array(names)[patch])
        record = joined(neighbours, n_clusters=len(clusters), weight=weight)
        return Solution([found_here, branching], "direction", diagnostics=after(aligning, record))

    def _patches(self, z: Array) -> Array:
        """Numbered from 0. A cell outside every patch of over 5 joins the nearest."""
        if len(z) < 2 * _LEAST_PATCH:
            return np.zeros(len(z), np.intp)
        near = Neighbours.of(z, 5)
        found = DBSCAN(
            self.reach * np.median(near.floored(near.distances[:, -1])), min_samples=1
        ).fit_predict(z)
        inside = np.bincount(found)[found] >= _LEAST_PATCH
        if not inside.any():
            return np.zeros(len(z), np.intp)
        return np.unique(found[inside], return_inverse=True)[1][nearest(z, z[inside])]


def _predecessors(medians: Array, links: Array) -> Array:
    """The earlier cluster with the strongest link to each, or else the one before. The first has −1."""
    order, found = np.argsort(medians, kind="stable"), np.full(len(medians), -1)
    for k in range(1, len(order)):
        earlier = order[k - 1 :: -1]
        strengths = links[order[k], earlier]
        found[order[k]] = earlier[strengths.argmax() if strengths.max() >= _WEAK_LINK else 0]
    return found


def _costs(x: Array, z: Array, patch: Array, owners: Array, predecessors: Array) -> Array:
    """(2, patches, patches + 1): in space and in expression, from each to its possible parents.

    Each is divided by its largest between the two clusters. The last parent is the origin of the first
    cluster.
    """
    x = x - x.mean(axis=0)
    units = means(x / (np.linalg.norm(x, axis=1, keepdims=True) + 1e-300), patch)
    parts = np.split(z[np.argsort(patch, kind="stable")], np.cumsum(np.bincount(patch))[:-1])
    centres = np.array([own[nearest(c[None], own)[0]] for own, c in zip(parts, means(z, patch), strict=True)])
    costs = np.full((2, len(owners), len(owners) + 1), np.nan)
    for cluster, before in enumerate(predecessors):
        rows, columns = np.flatnonzero(owners == cluster), np.flatnonzero(owners == before)
        if before < 0:
            costs[:, rows, -1] = 0
            continue
        for table, gaps in zip(
            costs, (cdist(centres[rows], centres[columns]), 1 - units[rows] @ units[columns].T), strict=True
        ):
            table[np.ix_(rows, columns)] = gaps / (gaps.max() or 1.0)
    return costs


def _arborescence(costs: Array, weight: float) -> tuple[Array, Array]:
    """The edges from parent to child, and their lengths. There are no cycles, so each takes its nearest."""
    mixed = (1 - weight) * costs[0] + weight * costs[1]
    return np.column_stack([np.nanargmin(mixed, axis=1), range(len(mixed))]), np.nanmin(mixed, axis=1)


def _scanned(costs: Array) -> float:
    def spectrum(weight: float) -> Array:
        graph = edge_graph(*_arborescence(costs, weight), costs.shape[2]).toarray()
        return np.linalg.eigvalsh(np.diag(graph.sum(axis=1)) - graph)[-_MODES:]

    spectra = np.array([spectrum(weight) for weight in np.linspace(0, 1, 101)])
    gaps = cdist(spectra, spectra[[0, -1]])
    return float(np.abs(gaps[:, 0] - gaps[:, 1]).argmin() / 100)
