"""Waddington-OT."""

from dataclasses import dataclass

import numpy as np

from trajbench.core import checks
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.base import setting
from trajbench.estimators.references import cite
from trajbench.estimators.transport.pairwise import Interval, Pairwise, chained, intervals
from trajbench.fits.fit import Solution
from trajbench.numerics.batched import Problem, solve_all
from trajbench.numerics.distances import median_cost
from trajbench.numerics.gibbs import noise_epsilon
from trajbench.numerics.plans import GibbsPlan
from trajbench.numerics.sinkhorn import Side

PUBLISHED_EPSILON = 0.05


@dataclass(frozen=True, kw_only=True)
class WaddingtonOT(Pairwise):
    """Unbalanced entropic transport between consecutive snapshots, from cells weighted by their growth.

    For n sources with growth factors G and m targets, and the cost C divided by its median, it minimises

        ⟨C, π⟩ + ε KL(π | 1/nm) + source_penalty KL(π1 | G/n) + target_penalty KL(πᵀ1 | mean(G)/m)

    Parameters
    ----------
    epsilon
        ε as a share of the median cost. By default σ²Δt if σ is given, and otherwise the published 0.05.
    source_penalty, target_penalty
        The paper's λ₁ and λ₂.
    n_components
        With more features than this, the cost uses that many principal components of the two snapshots.
    growth_iterations
        How many times it solves. Each solve after the first takes G from the last one's row sums.
    """

    name = "wot"
    citation = "Schiebinger et al. 2019, Cell"
    bibtex = cite("schiebinger2019")
    outputs = Pairwise.outputs | {"growth"}
    uses = Pairwise.uses | {"sigma", "growth"}

    epsilon: float | None = setting(None, checks.positive)
    source_penalty: float = setting(1.0, checks.positive)
    target_penalty: float = setting(50.0, checks.positive)
    n_components: int = setting(30, checks.count)
    growth_iterations: int = setting(1, checks.count)

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        sigma = priors.sigma if self.epsilon is None else None
        pairs = [(pair, median_cost(pair.x, pair.y)) for pair in intervals(data, priors, self.n_components)]
        last: list[GibbsPlan | None] = [None] * len(pairs)
        for _ in range(self.growth_iterations):
            problems = [self._problem(*pair, sigma, plan) for pair, plan in zip(pairs, last, strict=True)]
            plans = solve_all(problems, self.resources, self.max_iter)
            last = [*plans]
        return chained(data, priors, plans, sigma)

    def _problem(self, pair: Interval, median: float, sigma: float | None, last: GibbsPlan | None) -> Problem:
        # Masses are multiplied by nm, which turns the reference 1/nm into the solver's 1.
        masses: Array = (
            pair.factors * len(pair.y) if last is None else np.exp(np.maximum(last.log_row_mass, -500))
        )
        return Problem(
            Side(pair.x, masses, self.source_penalty * median),
            Side(pair.y, np.full(len(pair.y), masses.sum() / len(pair.y)), self.target_penalty * median),
            (self.epsilon or PUBLISHED_EPSILON) * median if sigma is None else noise_epsilon(sigma, pair.gap),
            None if last is None else last.log_v,
        )
