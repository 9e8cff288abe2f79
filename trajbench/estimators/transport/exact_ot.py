"""Exact optimal transport between consecutive snapshots."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from trajbench.core import checks
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.estimators.base import Estimator, setting
from trajbench.estimators.references import cite
from trajbench.fits.couplings import COUPLING_OUTPUTS, Couplings
from trajbench.fits.fit import Solution
from trajbench.numerics.exact import MAX_PIVOTS, exact_transport


@dataclass(frozen=True, kw_only=True)
class ExactOT(Estimator):
    """Cells move along straight lines, at the least total squared distance.

    There is no noise and no growth, so the velocity estimates the probability flow and not the drift.

    Parameters
    ----------
    max_iter
        The most pivots of the network simplex for one pair of times.
    """

    name = "exact-ot"
    family = "transport"
    citation = "Kantorovich 1942; Benamou and Brenier 2000"
    bibtex = cite("kantorovich1942", "benamou2000")
    outputs = COUPLING_OUTPUTS

    max_iter: int = setting(MAX_PIVOTS, checks.count)

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        plans = [exact_transport(x, y, max_iter=self.max_iter)[0] for x, y in pairwise(data.clouds)]
        return Solution([Couplings(data, priors, plans)], velocity_kind="flow")
