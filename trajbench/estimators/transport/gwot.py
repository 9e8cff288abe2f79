"""Global Waddington-OT."""

from dataclasses import dataclass, replace

import numpy as np

from trajbench.core import checks
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.estimators.base import Estimator, setting
from trajbench.estimators.references import cite
from trajbench.estimators.transport import gwot_smoothing as rule
from trajbench.fits.couplings import COUPLING_OUTPUTS, Couplings, Support
from trajbench.fits.direct import Direct
from trajbench.fits.fit import Solution
from trajbench.fits.masses import Masses
from trajbench.numerics.global_transport import GlobalProblem, GlobalSolution, solve_global, stiff_sigma

MAX_CELLS = 20_000


@dataclass(frozen=True, kw_only=True)
class GlobalWaddingtonOT(Estimator):
    """One convex problem for the laws at all times, on the pooled cells, so that times share their data.

    `trajbench.numerics.global_transport` states the objective.

    Parameters
    ----------
    regularisation
        The paper's λ, a time: the weight of the path entropy against the data. Chosen from the data if None.
    bandwidth
        How far mass slides to meet an observed cell, a length; the paper's ε_DF is 2 bandwidth². Chosen
        from the data if None.
    fit_weight
        The price of missing a cell, a squared length (the paper's λ_i). Chosen from the data if None.
    growth_penalty
        The paper's κ times Δt, a squared length. It lets growth depart from the prior, the more so the
        smaller it is. By default growth is exact.
    least_sigma
        The plans are found with a σ of at least this. By default that is where their entropy is all but
        nothing, and less would only slow the solver. Give 0 to use any σ as it is.
    tol, max_iter
        The duality gap to certify, in units of the pooled variance, and the most iterations for it.
    """

    name = "gwot"
    usual_seconds = 3.0
    family = "transport"
    citation = "Lavenant, Zhang, Kim and Schiebinger 2024, Annals of Applied Probability"
    bibtex = cite("lavenant2024")
    outputs = COUPLING_OUTPUTS
    needs = frozenset({"sigma"})
    uses = Estimator.uses | {"growth"}

    regularisation: float | None = setting(None, checks.positive, time=1)
    bandwidth: float | None = setting(None, checks.positive, length=1)
    fit_weight: float | None = setting(None, checks.positive, length=2)
    growth_penalty: float | None = setting(None, checks.positive, length=2)
    least_sigma: float | None = setting(None, checks.between(0), length=1, time=-0.5)
    tol: float = setting(1e-5, checks.positive)
    max_iter: int = setting(5000, checks.count)

    def offers(self, data: Snapshots, priors: Priors) -> frozenset[str]:
        grows = priors.growth is not None or self.growth_penalty is not None
        return self.outputs | {"growth"} if grows else self.outputs

    def why_not(self, data: Snapshots, priors: Priors) -> str | None:
        if len(data) > MAX_CELLS:
            return f"takes at most {MAX_CELLS:,} cells in all, but the data has {len(data):,}; wot takes more"
        return super().why_not(data, priors)

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        assert priors.sigma is not None
        noise, movement = rule.noise_and_movement(data.clouds)
        fit_weight = self.fit_weight or rule.choose_fit_weight(noise, float(data.x.var(axis=0).sum()))
        problem = GlobalProblem(
            clouds=data.clouds,
            times=data.times,
            sigma=priors.sigma,
            rates=np.zeros(len(data)) if priors.growth is None else priors.growth,
            # Exact growth can only be met by masses that come from the same rates.
            masses=Masses.of(data, priors if self.growth_penalty else priors.replace(population=None)).sizes,
            regularisation=self.regularisation or rule.choose_regularisation(noise, movement, data.times),
            bandwidth=self.bandwidth or rule.choose_bandwidth(len(data), fit_weight),
            fit_weight=fit_weight,
            growth_penalty=self.growth_penalty or np.inf,
        )
        names = ("regularisation", "bandwidth", "fit_weight")
        chosen = {name: getattr(problem, name) for name in names if getattr(self, name) is None}
        least = stiff_sigma(problem) if self.least_sigma is None else self.least_sigma
        if self.least_sigma is None and least > problem.sigma:
            chosen["least_sigma"] = least
        found = self._minimise(replace(problem, sigma=max(problem.sigma, least)))
        supports = [Support(found.support, *at) for at in zip(found.log_laws, found.readouts, strict=True)]
        # Each cell is a point of the support, and takes its growth in the interval that ends at its time.
        interval = np.maximum(data.snapshot_of - 1, 0)
        surplus = found.log_surplus[interval, np.arange(len(data))] / np.diff(data.times)[interval]
        parts = [
            Direct(growth=problem.rates + surplus),
            Couplings(data, priors, found.plans, priors.sigma, supports),
        ]
        return Solution(parts, sigma=priors.sigma, diagnostics=replace(found.diagnostics, chosen=chosen))

    def _minimise(self, problem: GlobalProblem) -> GlobalSolution:
        return solve_global(problem, self.tol, self.max_iter)
