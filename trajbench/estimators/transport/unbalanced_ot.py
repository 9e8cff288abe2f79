"""Unbalanced entropic transport."""

from dataclasses import dataclass

import numpy as np

from trajbench.core import checks
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.base import setting
from trajbench.estimators.references import cite
from trajbench.estimators.transport.pairwise import Pairwise, chained, intervals
from trajbench.fits.fit import Solution
from trajbench.fits.masses import Masses
from trajbench.numerics.batched import Problem, solve_all
from trajbench.numerics.distances import mean_cost
from trajbench.numerics.gibbs import noise_epsilon
from trajbench.numerics.sinkhorn import Side


@dataclass(frozen=True, kw_only=True)
class UnbalancedOT(Pairwise):
    """Entropic transport with ε = σ²Δt in which mass may be made or lost, so that growth is learned.

    The targets b share the next population size equally. The sources a have the same total, in proportion to
    their prior growth. It minimises

        ⟨½|x − y|², π⟩ + ε KL(π | reference) + source_penalty KL(π1 | a) + target_penalty KL(πᵀ1 | b)

    Parameters
    ----------
    source_penalty, target_penalty
        Squared lengths. By default the source's is the interval's mean cost, and the target is held exactly.
    reference
        "product" is a bᵀ, "uniform" is 1/nm and "counting" is 1.
    """

    name = "unbalanced-ot"
    citation = "Chizat, Peyré, Schmitzer and Vialard 2018"
    bibtex = cite("chizat2018")
    outputs = Pairwise.outputs | {"growth"}
    needs = frozenset({"sigma"})
    uses = Pairwise.uses | {"growth"}

    source_penalty: float | None = setting(None, checks.positive, length=2)
    target_penalty: float | None = setting(None, checks.positive, length=2)
    reference: str = setting("product", checks.one_of("product", "uniform", "counting"))

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        assert priors.sigma is not None
        sizes, problems = Masses.of(data, priors).sizes, []
        for pair, ratio in zip(intervals(data, priors), sizes[1:] / sizes[:-1], strict=True):
            a, b = ratio * pair.factors / pair.factors.sum(), np.full(len(pair.y), ratio / len(pair.y))
            source = self._side(pair.x, a, self.source_penalty or mean_cost(pair.x, pair.y) or 1.0)
            target = self._side(pair.y, b, self.target_penalty or np.inf)
            problems.append(Problem(source, target, noise_epsilon(priors.sigma, pair.gap)))
        return chained(data, priors, solve_all(problems, self.resources, self.max_iter), priors.sigma)

    def _side(self, points: Array, masses: Array, penalty: float) -> Side:
        references = {"product": np.log(masses), "uniform": -np.log(len(points)), "counting": 0.0}
        return Side(points, masses, penalty, references[self.reference])
