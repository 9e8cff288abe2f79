"""Monocle 3."""

from dataclasses import dataclass, replace

import numpy as np

from trajbench.core import checks
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.estimators.base import setting
from trajbench.estimators.pseudotime.principal import MOST_CENTRES, along_graph
from trajbench.estimators.references import cite
from trajbench.estimators.snapshot import GraphMethod, joined, labelled_clusters, numbered_clusters
from trajbench.fits.fit import Solution
from trajbench.fits.ordering import TREE_OUTPUTS
from trajbench.numerics.clustering import communities
from trajbench.numerics.distances import nearest
from trajbench.numerics.layout import umap_layout
from trajbench.numerics.neighbours import Neighbours
from trajbench.numerics.principal_graphs import along_neighbours, pruned, simple_ppt, with_loops
from trajbench.numerics.sampling import spread_rows

_RESOLUTION = 0.05  # few communities, as the authors' very low default gives


@dataclass(frozen=True, kw_only=True)
class Monocle3(GraphMethod):
    """SimplePPT in a UMAP layout, with twigs pruned and loops closed. `simple_ppt` states the objective.

    Parameters
    ----------
    n_landmarks
        The most cells that are laid out. Any other takes the place of the nearest of them.
    n_centres
        By default 15 × clusters × log10(cells). The clusters are the labels, or else Louvain's.
    weight, softness
        The weight of the cells' distance from their centres, and the squared width of their assignment.
    shortest_branch
        Twigs of fewer centres are pruned.
    """

    name = "monocle3"
    citation = "Cao et al. 2019, Nature"
    bibtex = cite("cao2019")
    outputs = TREE_OUTPUTS | {"embedding"}
    uses = frozenset({"terminal"})
    least_cells = 4

    n_landmarks: int = setting(5000, checks.whole(4))
    n_centres: int | None = setting(None, checks.whole(2, MOST_CENTRES))
    weight: float = setting(0.5, checks.positive)
    softness: float = setting(0.01, checks.positive)
    rounds: int = setting(10, checks.count)
    shortest_branch: int = setting(10, checks.count)
    close_loops: bool = setting(True, checks.flag)

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        x = self.space(data)
        rows = spread_rows(len(x), self.n_landmarks)
        neighbours = Neighbours.of(x[rows], self.n_neighbours)
        graph, count = neighbours.fuzzy(), self.n_centres
        if count is None:
            names, _ = labelled_clusters(data) or numbered_clusters(communities(graph, _RESOLUTION))
            count = min(round(15 * len(names) * np.log10(len(rows))), max(len(rows) // 3, 2), MOST_CENTRES)
        layout = umap_layout(graph, rng)
        tree = simple_ppt(layout, count, self.weight, self.softness, self.rounds, rng)
        if neighbours.pieces.any():  # where the pieces lie in the layout is chance
            tree = along_neighbours(tree, graph)
        tree = pruned(tree, self.shortest_branch)
        found = with_loops(tree, graph) if self.close_loops else tree
        if len(rows) < len(x):
            found = replace(found, cells=layout[nearest(x, x[rows])])
        return along_graph(found, data, priors, **joined(neighbours, n_centres=count).chosen)
