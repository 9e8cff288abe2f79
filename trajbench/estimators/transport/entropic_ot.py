"""The Schrödinger bridge between consecutive snapshots."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from trajbench.core import checks
from trajbench.core.diagnostics import Diagnostics
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.estimators.base import Estimator, setting
from trajbench.estimators.references import cite
from trajbench.fits.couplings import COUPLING_OUTPUTS, Couplings
from trajbench.fits.fit import Solution
from trajbench.numerics.gibbs import noise_epsilon
from trajbench.numerics.sinkhorn import sinkhorn


@dataclass(frozen=True, kw_only=True)
class EntropicOT(Estimator):
    """Balanced entropic transport with ε = σ²Δt, and Brownian bridges between the snapshots.

    Parameters
    ----------
    tol, max_iter
        The L1 marginal error to reach for each pair of times, and the most iterations for it.
    """

    name = "entropic-ot"
    family = "transport"
    citation = "Cuturi 2013; Léonard 2014"
    bibtex = cite("cuturi2013", "leonard2014")
    outputs = COUPLING_OUTPUTS
    needs = frozenset({"sigma"})

    tol: float = setting(1e-4, checks.positive)
    max_iter: int = setting(10_000, checks.count)

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        assert priors.sigma is not None
        epsilons = noise_epsilon(priors.sigma, np.diff(data.times))
        plans = [
            sinkhorn(x, y, epsilon, tol=self.tol, max_iter=self.max_iter)
            for (x, y), epsilon in zip(pairwise(data.clouds), epsilons, strict=True)
        ]
        diagnostics = Diagnostics.combine([plan.diagnostics for plan in plans])
        return Solution(
            [Couplings(data, priors, plans, priors.sigma)], sigma=priors.sigma, diagnostics=diagnostics
        )
