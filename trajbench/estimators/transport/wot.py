"""Waddington-OT."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from trajbench.core import checks
from trajbench.core.diagnostics import Diagnostics
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.base import Estimator, setting
from trajbench.estimators.references import cite
from trajbench.fits.couplings import COUPLING_OUTPUTS, Couplings
from trajbench.fits.fit import Solution
from trajbench.numerics.gibbs import noise_epsilon
from trajbench.numerics.plans import Plan
from trajbench.numerics.preprocessing import principal_axes
from trajbench.numerics.sinkhorn import sinkhorn

_PUBLISHED_EPSILON = 0.05
_MEDIAN_CELLS = 2000  # a larger snapshot is thinned evenly when the median cost is taken


@dataclass(frozen=True, kw_only=True)
class WaddingtonOT(Estimator):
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
    tol, max_iter
        The L1 marginal error to reach for each pair of times, and the most iterations for it.
    """

    name = "wot"
    family = "transport"
    citation = "Schiebinger et al. 2019, Cell"
    bibtex = cite("schiebinger2019")
    outputs = COUPLING_OUTPUTS | {"growth"}
    uses = Estimator.uses | {"sigma", "growth"}

    epsilon: float | None = setting(None, checks.positive)
    source_penalty: float = setting(1.0, checks.positive)
    target_penalty: float = setting(50.0, checks.positive)
    n_components: int = setting(30, checks.count)
    tol: float = setting(1e-4, checks.positive)
    max_iter: int = setting(10_000, checks.count)

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        sigma = priors.sigma if self.epsilon is None else None
        rates = np.zeros(len(data)) if priors.growth is None else priors.growth
        plans = [
            self._couple(data.clouds[i], data.clouds[i + 1], rates[data.rows_by_time[i]], gap, sigma)
            for i, gap in enumerate(np.diff(data.times))
        ]
        diagnostics = Diagnostics.combine([plan.diagnostics for plan in plans])
        return Solution([Couplings(data, priors, plans, sigma or 0.0)], sigma=sigma, diagnostics=diagnostics)

    def _couple(self, x: Array, y: Array, rates: Array, gap: float, sigma: float | None) -> Plan:
        if x.shape[1] > self.n_components and len(x) + len(y) > self.n_components + 1:
            axes = principal_axes(np.vstack([x, y]), self.n_components)
            x, y = x @ axes.T, y @ axes.T
        median = _median_cost(x, y)
        share = self.epsilon or _PUBLISHED_EPSILON
        factors = np.exp(rates * gap)
        # Masses are multiplied by nm, which turns the reference 1/nm into the solver's 1.
        return sinkhorn(
            x,
            y,
            share * median if sigma is None else noise_epsilon(sigma, gap),
            a=factors * len(y),
            b=np.full(len(y), factors.sum()),
            tol=self.tol,
            max_iter=self.max_iter,
            source_penalty=self.source_penalty * median,
            target_penalty=self.target_penalty * median,
        )


def _median_cost(x: Array, y: Array) -> float:
    """The median of ½|x − y|²; the mean if most cells coincide, and 1 if all do."""
    x, y = (cloud[:: -(-len(cloud) // _MEDIAN_CELLS)] for cloud in (x, y))
    squares = cdist(x, y, "sqeuclidean")
    return float(np.median(squares, overwrite_input=True) or squares.mean() or 2.0) / 2
