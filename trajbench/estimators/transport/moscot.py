"""moscot's temporal problem, at full and at low rank."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from trajbench.core import checks
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.estimators.base import setting
from trajbench.estimators.references import cite
from trajbench.estimators.transport.pairwise import Interval, Pairwise, chained, intervals
from trajbench.fits.fit import Solution
from trajbench.numerics.batched import Problem, solve_all
from trajbench.numerics.distances import mean_cost
from trajbench.numerics.low_rank import solve_low_rank
from trajbench.numerics.sinkhorn import Side


def exponent(name: str, value: Any) -> float:
    return checks.within(name, checks.positive(name, value), 0, 1)


def penalty(epsilon: float, tau: float) -> float:
    """The KL weight that an exponent stands for."""
    return epsilon * tau / (1 - tau) if tau < 1 else np.inf


@dataclass(frozen=True, kw_only=True)
class _Temporal(Pairwise):
    """Sources weighted by their prior growth and equal targets, each with a total of 1."""

    outputs = Pairwise.outputs | {"growth"}
    uses = Pairwise.uses | {"growth"}

    epsilon: float = setting(1e-3, checks.positive)
    n_components: int = setting(30, checks.count)
    tol: float = setting(1e-3, checks.positive)

    def _problem(self, pair: Interval, tau_a: float = 1.0, tau_b: float = 1.0) -> Problem:
        epsilon = self.epsilon * (mean_cost(pair.x, pair.y) or 1.0)
        source, target = (penalty(epsilon, tau) for tau in (tau_a, tau_b))
        return Problem(
            Side(pair.x, pair.factors / pair.factors.sum(), source), Side.uniform(pair.y, target), epsilon
        )


@dataclass(frozen=True, kw_only=True)
class Moscot(_Temporal):
    """Nearly exact entropic transport between consecutive snapshots, from cells weighted by their growth.

    Parameters
    ----------
    epsilon
        ε as a share of the mean cost.
    tau_a, tau_b
        How strictly the sources and the targets are held, up to 1 for exactly. The KL weight is ε τ / (1 −
        τ).
    n_components
        With more features than this, the cost uses that many principal components of the two snapshots.
    """

    name = "moscot"
    citation = "Klein et al. 2025, Nature"
    bibtex = cite("klein2025")

    tau_a: float = setting(1.0, exponent)
    tau_b: float = setting(1.0, exponent)

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        problems = [
            self._problem(p, self.tau_a, self.tau_b) for p in intervals(data, priors, self.n_components)
        ]
        return chained(data, priors, solve_all(problems, self.resources, self.max_iter), None, "flow")


@dataclass(frozen=True, kw_only=True)
class MoscotLowRank(_Temporal):
    """moscot through a few middle points, so that time and memory grow only in step with the cells.

    `trajbench.numerics.low_rank` states the objective. `epsilon` and `n_components` are as in `Moscot`.

    Parameters
    ----------
    rank
        The most middle points.
    gain
        It stops when two steps lower the cost by less than this share of the mean cost.
    """

    name = "moscot-lowrank"
    citation = "Klein et al. 2025, Nature; Scetbon, Cuturi and Peyré 2021"
    bibtex = cite("klein2025", "scetbon2021")
    full_rank = False

    rank: int = setting(100, checks.count)
    gain: float = setting(2e-5, checks.positive)

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        plans = [
            solve_low_rank(
                p.source, p.target, self.rank, p.epsilon, self.resources, self.max_iter, self.gain, rng
            )
            for p in map(self._problem, intervals(data, priors, self.n_components))
        ]
        return chained(data, priors, plans, None, "flow")
