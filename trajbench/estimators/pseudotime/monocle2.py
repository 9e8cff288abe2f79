"""Monocle 2."""

from dataclasses import dataclass

import numpy as np

from trajbench.core import checks
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.estimators.base import setting
from trajbench.estimators.pseudotime.principal import MOST_CENTRES, along_graph
from trajbench.estimators.references import cite
from trajbench.estimators.snapshot import SnapshotMethod
from trajbench.fits.fit import Solution
from trajbench.fits.ordering import TREE_OUTPUTS
from trajbench.numerics.distances import radius
from trajbench.numerics.principal_graphs import ddr_tree


@dataclass(frozen=True, kw_only=True)
class Monocle2(SnapshotMethod):
    """DDRTree: a projection and a tree of centres, learned together. `ddr_tree` states the objective.

    Parameters
    ----------
    n_dimensions
        Of the projection.
    n_centres
        By default 200 log n / (log n + log 100), or n below 100 cells.
    stiffness, weight
        The weights of the tree's squared edges, for each cell, and of the cells' distance from their centres.
    softness
        The squared width of a cell's assignment to centres, as a share of the cells' variance.
    rounds
        The most rounds. It stops when the objective falls by under 0.1%.
    """

    name = "monocle2"
    citation = "Qiu et al. 2017, Nature Methods"
    bibtex = cite("qiu2017")
    outputs = TREE_OUTPUTS | {"embedding"}
    uses = frozenset({"terminal"})

    n_dimensions: int = setting(2, checks.count)
    n_centres: int | None = setting(None, checks.whole(2, MOST_CENTRES))
    stiffness: float = setting(5.0, checks.positive)
    weight: float = setting(10.0, checks.positive)
    softness: float = setting(1e-3, checks.positive)
    rounds: int = setting(20, checks.count)

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        x, n = self.space(data), len(data)
        count = self.n_centres or min(n, round(200 * np.log(n) / np.log(100 * n)))
        sigma = self.softness * radius(x) ** 2
        found = ddr_tree(
            x, self.n_dimensions, count, self.stiffness * n, self.weight, sigma, self.rounds, rng
        )
        return along_graph(found, data, priors, n_centres=len(found.centres))
