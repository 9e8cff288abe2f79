"""From a principal graph to a fit, for Monocle 2 and 3."""

import numpy as np

from trajbench.core.diagnostics import Diagnostics
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.fits.direct import Direct
from trajbench.fits.fit import Solution
from trajbench.fits.ordering import Branching
from trajbench.numerics.principal_graphs import PrincipalGraph
from trajbench.numerics.trees import Tree, edge_lengths, project

MOST_CENTRES = 2000


def along_graph(found: PrincipalGraph, data: Snapshots, priors: Priors, **chosen: float) -> Solution:
    """Cells are projected on the edges. Time is the distance along them from the root's nearest centre."""
    segments, fractions, _ = project(found.cells, *found.centres[found.edges.T])
    (a, b), lengths = found.edges[segments].T, edge_lengths(found.centres, found.edges)[segments]
    nodes = np.where(fractions < 0.5, a, b)
    tree = Tree.of(found.graph, nodes[priors.root])
    time = np.minimum(tree.depths[a] + fractions * lengths, tree.depths[b] + (1 - fractions) * lengths)
    # Cells beyond a tip go on along the line of its edge.
    spans = found.centres[b] - found.centres[a]
    beyond = np.abs(((found.cells - found.centres[nodes]) * spans).sum(axis=1)) / np.maximum(lengths, 1e-300)
    beyond *= (np.bincount(found.edges.ravel())[nodes] == 1) & np.isin(fractions, (0, 1))
    time += np.where(tree.parents[nodes] < 0, -beyond, beyond)
    part = Branching(data, priors, time - time.min(), tree, nodes, edges=found.edges)
    diagnostics = Diagnostics(iterations=len(found.loss), loss=found.loss, chosen=chosen)
    return Solution([part, Direct(embedding=found.cells)], "direction", diagnostics=diagnostics)
