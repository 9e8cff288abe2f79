"""Transport through a few middle points: plans π = Q diag(1/g) Rᵀ (Scetbon, Cuturi and Peyré 2021).

Q 1 = a, R 1 = b and Qᵀ1 = Rᵀ1 = g. They minimise ⟨½|x − y|², π⟩ + ε (Σ Q log Q + Σ R log R + Σ g log g).

Up to a constant the cost is −Σ_k g_k μ_k·ν_k, where μ_k and ν_k are the means of x under Q's column k and of
y under R's. So mirror descent keeps Q a Gibbs plan from x to running averages of the ν_k, at an ε that falls
as the steps add up, and R one from y to those of the μ_k. Only these anchors are stored, and each projection
onto the constraints is a smooth problem in 2 × rank unknowns.
"""

from dataclasses import replace

import numpy as np

from trajbench.core.errors import NotConverged
from trajbench.core.types import Array
from trajbench.numerics.clustering import k_means
from trajbench.numerics.descent import Slope, minimise
from trajbench.numerics.distances import mean_cost
from trajbench.numerics.gibbs import Gibbs
from trajbench.numerics.marginals import Marginals, Resources
from trajbench.numerics.plans import FactoredPlan, GibbsPlan
from trajbench.numerics.sampling import thin
from trajbench.numerics.sinkhorn import Side, solve
from trajbench.numerics.threads import serial_blas

_SHARE = 0.5  # of the newest means in the anchors
_COOLING = 0.85  # of ε in each step
_WARMTH = 0.3  # the first ε, as a share of the variance for each axis within a component
_ROUGH_TOL, _ROUGH_SWEEPS = 3e-3, 100
_START_POINTS, _LLOYD_STEPS = 2000, 10


def solve_low_rank(
    source: Side,
    target: Side,
    rank: int,
    epsilon: float,
    resources: Resources,
    max_iter: int,
    gain: float,
    rng: np.random.Generator,
) -> FactoredPlan:
    """Descend until two steps gain under `gain` of the mean cost. Both sides' masses must sum to 1.

    The problem is not convex, so this is a local minimum. Its marginals are certified to `resources.tol`.
    """
    masses = (source.masses, target.masses)
    clouds = [side.points - side.masses @ side.points for side in (source, target)]
    resources = replace(resources, memory_gb=resources.memory_gb / 2)
    unit, costs, spent = mean_cost(*clouds) or 1.0, [np.inf], 0
    with serial_blas(), np.errstate(all="ignore"):
        anchors, variance = _start(clouds, masses, rank, unit, rng)
        level = max(epsilon, _WARMTH * variance)
        potentials = np.tile(0.25 * ((anchors[0] - anchors[1]) ** 2).sum(axis=1), (2, 1))
        while True:
            dual = _Projection(clouds, masses, anchors, level, replace(resources, tol=_ROUGH_TOL))
            allowed = min(_ROUGH_SWEEPS, max_iter - spent)
            found, diagnostics = minimise(dual.evaluate, potentials.ravel() / level, _ROUGH_TOL, allowed)
            spent, potentials, plans = (
                spent + diagnostics.iterations,
                level * found.reshape(2, -1),
                dual.plans,
            )
            del dual
            weights, means = zip(*map(_column_means, plans, masses, strict=True), strict=True)
            costs.append(-float(weights[0] @ (means[0] * means[1]).sum(axis=1)))
            if level == epsilon and len(costs) > 3 and min(costs[-3:-1]) - costs[-1] < gain * unit:
                break
            if spent >= max_iter:
                raise NotConverged(
                    f"Low-rank transport is still descending after {spent} iterations (marginal residual "
                    f"{diagnostics.residual:.2g}). Raise max_iter or gain."
                )
            # Each cloud is drawn to the other's means. A potential moves so as to keep its own mean's score.
            moves = _SHARE * np.where(
                np.minimum(*weights)[:, None] > 1e-12, np.array(means[::-1]) - anchors, 0
            )
            middle = anchors + moves / 2
            potentials += ((middle - middle[::-1]) * moves).sum(axis=2)
            anchors, level = anchors + moves, max(epsilon, _COOLING * level)
    # Q's columns now define g, and R is solved to meet it.
    ends = Side(clouds[1], masses[1]), Side(anchors[1], np.maximum(weights[0], 1e-200))
    second = solve(*ends, epsilon, resources, max_iter, plans[1].log_v)
    plan = FactoredPlan(plans[0].transition().scaled(np.log(masses[0])), second.T.transition())
    plan.diagnostics = replace(
        second.diagnostics, iterations=spent + second.diagnostics.iterations, loss=tuple(costs[1:])
    )
    return plan


class _Projection:
    """The dual of the projection, in the potentials of Q's and R's columns. Their rows are always exact."""

    def __init__(
        self,
        clouds: list[Array],
        masses: tuple[Array, Array],
        anchors: Array,
        epsilon: float,
        resources: Resources,
    ) -> None:
        self.masses, self.log_prior = masses, ((anchors[0] - anchors[1]) ** 2).sum(axis=1) / (2 * epsilon)
        self.sides = [
            Marginals(Gibbs(cloud, anchor, epsilon), np.log(mass), 1.0, resources, [])
            for cloud, mass, anchor in zip(clouds, masses, anchors, strict=True)
        ]
        self.plans: list[GibbsPlan] = []

    def evaluate(self, flat: Array) -> Slope:
        potentials = flat.reshape(2, -1)
        log_u, _, log_columns = zip(
            *(side(p) for side, p in zip(self.sides, potentials, strict=True)), strict=True
        )
        self.plans = [GibbsPlan(s.gibbs, u, p) for s, u, p in zip(self.sides, log_u, potentials, strict=True)]
        log_g = self.log_prior - potentials.sum(axis=0)
        g, columns = np.exp(log_g), np.exp(log_columns)
        return Slope(
            value=g.sum() - self.masses[0] @ log_u[0] - self.masses[1] @ log_u[1],
            gradient=(columns - g).ravel(),
            step=((log_g + sum(log_columns)) / 3 - np.array(log_columns)).ravel(),
            weights=(columns + g).ravel(),
            residual=float(np.abs(columns - g).sum()),
        )


def _column_means(plan: GibbsPlan, masses: Array) -> tuple[Array, Array]:
    """The mass of each column, and the mean of the points that it draws from."""
    x, weights = plan.gibbs.x, np.zeros(plan.shape[1])
    moments = np.zeros((plan.shape[1], x.shape[1]))
    for part, block, _, total in plan.gibbs.blocks(plan.log_v):
        share = masses[part] / total
        weights += share @ block
        moments += block.T @ (share[:, None] * x[part])
    return weights, moments / np.maximum(weights, 1e-300)[:, None]


def _start(
    clouds: list[Array], masses: tuple[Array, Array], rank: int, unit: float, rng: np.random.Generator
) -> tuple[Array, float]:
    """k-means of pairs from a small full plan: the anchors, and the variance left on each axis."""
    size = max(_START_POINTS, 4 * rank)
    sides = []
    for cloud, mass in zip(clouds, masses, strict=True):
        rows, counts = np.unique(thin(mass, size, rng), return_counts=True)
        sides.append(Side(cloud[rows], counts / size))
    plan = solve(sides[0], sides[1], 0.01 * unit, Resources(1e-2), 10_000)
    rows = thin(sides[0].masses, min(size, max(map(len, clouds))), rng)
    pairs = np.hstack([plan.expect(sides[1].points)[rows], sides[0].points[rows]])

    centres, member = k_means(pairs, rank, rng, _LLOYD_STEPS)
    return np.array(np.hsplit(centres, 2)), float(((pairs - centres[member]) ** 2).mean())
