"""The first Monocle."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from trajbench.core import checks
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.estimators.base import setting
from trajbench.estimators.references import cite
from trajbench.estimators.snapshot import SnapshotMethod
from trajbench.fits.direct import Direct
from trajbench.fits.fit import Solution
from trajbench.fits.ordering import TREE_OUTPUTS, Branching
from trajbench.numerics.pq_tree import ordered_tree
from trajbench.numerics.preprocessing import principal_axes
from trajbench.numerics.trees import Tree, edge_graph, edge_lengths


@dataclass(frozen=True, kw_only=True)
class Monocle1(SnapshotMethod):
    """A path through all the cells in ICA space, from the PQ tree of their minimum spanning tree.

    ICA is whitening and a rotation. The rotation changes no distance, and so is left out.

    Parameters
    ----------
    n_components
        2 or 3.
    n_branches
        By default the number of terminal states, or ``priors.n_states``, or 1.
    whiten
        False keeps the components' own scales.
    """

    name = "monocle1"
    citation = "Trapnell et al. 2014, Nature Biotechnology"
    bibtex = cite("trapnell2014")
    outputs = TREE_OUTPUTS | {"embedding"}
    uses = frozenset({"terminal", "n_states"})

    n_components: int = setting(2, checks.whole(2, 3))
    n_branches: int | None = setting(None, checks.count)
    whiten: bool = setting(True, checks.flag)

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        space = (data.x - data.x.mean(axis=0)) @ principal_axes(data.x, self.n_components).T
        spreads = space.std(axis=0)
        space = space * (spreads > 1e-9 * spreads[0])  # whitening would blow up mere rounding
        space = space / np.maximum(spreads, 1e-300) if self.whiten else space
        points, nodes = np.unique(
            np.pad(space, [(0, 0), (0, max(2 - space.shape[1], 0))]), axis=0, return_inverse=True
        )
        edges = ordered_tree(points, self.n_branches or len(priors.terminal or ()) or priors.n_states or 1)
        cells = _from_the_start(
            edge_graph(edges, edge_lengths(points, edges), len(points)), nodes[priors.root]
        )

        # The tree of the stretches between forks, which has its nodes at their ends.
        segments, children = cells.segments() + 1, cells.order[1:]
        links = np.unique(np.column_stack([segments[cells.parents[children]], segments[children]]), axis=0)
        links = np.vstack([(0, 1), links[links[:, 0] != links[:, 1]]])
        tree = Tree.of(edge_graph(links, 1.0, segments.max() + 1), 0)
        part = Branching(data, priors, cells.depths[nodes], tree, segments[nodes])
        return Solution([part, Direct(embedding=space)], "direction")


def _from_the_start(graph: Any, root: Any) -> Tree:
    """The start is the end that the root is near, or the root itself if it is near none."""
    tree = Tree.of(graph, root)
    end = tree.leaves[tree.depths[tree.leaves].argmin()]
    is_near = tree.n_children[root] > 1 and tree.depths[end] < tree.depths.max() / 4
    return Tree.of(graph, end) if is_near else tree
