"""DeST-OT."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from trajbench.core import checks
from trajbench.core.diagnostics import Diagnostics
from trajbench.core.priors import Priors
from trajbench.core.types import Array
from trajbench.estimators.base import setting
from trajbench.estimators.references import cite
from trajbench.estimators.spatial.slices import Slice, SliceCoupling, components, independent
from trajbench.fits.masses import Masses
from trajbench.numerics.bilinear import Cost
from trajbench.numerics.gromov import Structure, fused_gromov
from trajbench.numerics.plans import DensePlan, Plan
from trajbench.numerics.sampling import spread_rows

_SWEEPS, _CUT, _MARGINAL_TOL = 10, -60.0, 1e-3
_DAMPING = 0.5  # of the plan in the middle term, which otherwise makes the rounds oscillate


@dataclass(frozen=True, kw_only=True)
class DeSTOT(SliceCoupling):
    """Semi-relaxed transport, which finds growth without a prior.

    With M the distance in space times that in expression, each round is an entropic plan for (1 − alpha) C +
    alpha [beta (M² π + π M'²) + (1 − beta) L]. C is the distance in expression, and the other terms are
    scaled to it. The middle one keeps a cell's ancestors, and its descendants, together.

    Parameters
    ----------
    gamma, epsilon
        The weights of the KL divergence of the sources' masses and of the entropy, as shares of the mean of
        C. A smaller `gamma` gives a wider spread of growth rates.
    rank
        Of the approximations of M and M².
    """

    name = "dest-ot"
    citation = "Halmos et al. 2025, Cell Systems"
    bibtex = cite("halmos2025")

    max_cells: int = setting(3000, checks.whole(10, 30_000))
    alpha: float = setting(0.2, checks.between(0, 1))
    beta: float = setting(0.5, checks.between(0, 1))
    gamma: float = setting(1.0, checks.positive)
    epsilon: float = setting(0.01, checks.between(1e-4))
    n_components: int = setting(30, checks.count)
    rank: int = setting(32, checks.whole(4))
    tol: float = setting(1e-8, checks.positive)

    def couple(self, first: Slice, second: Slice, priors: Priors, rng: np.random.Generator) -> Plan:
        checks.require_memory(40 * len(first) * len(second), "DeST-OT's plan", "Lower max_cells.")
        x, y = components(first, second, self.n_components)
        cost = cdist(x, y)
        cost /= cost.mean() or 1.0
        size, masses = float(np.sqrt(np.square(cost).mean())), Masses.of(first.data, priors)
        pairs = ((x, first.z), (y, second.z))
        one, other = (_merged(*pair, 1, self.rank) * np.sqrt(size) for pair in pairs)
        squares = [_merged(*pair, 2, self.rank) * (size / 2) for pair in pairs]
        step = _SemiRelaxed(self, cost, squares, masses.mass(second.time) / masses.mass(first.time))
        return fused_gromov(one, other, step, independent(first, second), self.tol, self.max_iter)


def _merged(x: Array, z: Array, power: int, rank: int) -> Structure:
    """M to this power, entry by entry, scaled to a root mean square of 1."""
    found = Structure.of(
        lambda rows: (cdist(x[rows], x) * cdist(z[rows], z)) ** power, len(x), spread_rows(len(x), rank)
    )
    return found * (float(found.squares(np.full(len(x), 1 / len(x))).mean()) or 1.0) ** -0.5


class _SemiRelaxed:
    """A few of Sinkhorn's sweeps in each round. The plan is held with a total of 1, and stands for `mass`."""

    def __init__(self, settings: DeSTOT, cost: Array, squares: list[Structure], mass: float) -> None:
        self.settings, self.squares, self.weight = settings, squares, settings.alpha * mass / settings.epsilon
        self.fixed = ((1 - settings.alpha) / settings.epsilon * cost).astype(np.float32)
        self.plan: Array = np.full(cost.shape, 1 / cost.size, np.float32)
        self.log_u = np.zeros(len(cost))

    def __call__(self, distortion: Cost) -> Plan:
        (n, m), beta, slack = self.plan.shape, self.settings.beta, self.settings.epsilon / self.settings.gamma
        first, second = self.squares
        ancestors = Cost(
            -m * first.features * first.signs,
            self.plan.T @ first.features.astype(np.float32),
            np.zeros(n),
            np.zeros(m),
        )
        descendants = Cost(
            self.plan @ second.features.astype(np.float32),
            -n * second.features * second.signs,
            np.zeros(n),
            np.zeros(m),
        )
        moving = (distortion * (1 - beta) + (ancestors + descendants) * beta) * -self.weight
        kernel = moving.dense()
        kernel -= self.fixed
        kernel += self.log_u[:, None].astype(np.float32)
        kernel -= kernel.max(axis=0)
        np.exp(np.maximum(kernel, _CUT, out=kernel), out=kernel)
        change = np.zeros(n)
        for _ in range(_SWEEPS):
            u = np.exp(change).astype(np.float32)
            rows = n / m * u * (kernel @ (1 / (u @ kernel)))
            step = (np.log(rows.astype(float) + 1e-300) + slack * (self.log_u + change)) / (1 + slack)
            change = np.clip(change - step + step.mean(), -10, 10)
        self.log_u += change
        kernel *= np.exp(change).astype(np.float32)[:, None]
        kernel /= m * kernel.sum(axis=0)
        self.plan += _DAMPING * (kernel - self.plan)
        plan, error = DensePlan(kernel), float(np.abs(step - step.mean()) @ rows / n)
        plan.diagnostics = Diagnostics(error <= _MARGINAL_TOL)
        return plan
