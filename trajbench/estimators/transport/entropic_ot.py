"""The Schrödinger bridge between consecutive snapshots."""

from dataclasses import dataclass

import numpy as np

from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.estimators.references import cite
from trajbench.estimators.transport.pairwise import Pairwise, chained, intervals
from trajbench.fits.fit import Solution
from trajbench.numerics.batched import Problem, solve_all
from trajbench.numerics.gibbs import noise_epsilon
from trajbench.numerics.sinkhorn import Side


@dataclass(frozen=True, kw_only=True)
class EntropicOT(Pairwise):
    """Balanced entropic transport with ε = σ²Δt, and Brownian bridges between the snapshots."""

    name = "entropic-ot"
    citation = "Cuturi 2013; Léonard 2014"
    bibtex = cite("cuturi2013", "leonard2014")
    needs = frozenset({"sigma"})

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        assert priors.sigma is not None
        problems = [
            Problem(Side.uniform(pair.x), Side.uniform(pair.y), noise_epsilon(priors.sigma, pair.gap))
            for pair in intervals(data, priors)
        ]
        return chained(data, priors, solve_all(problems, self.resources, self.max_iter), priors.sigma)
