"""Fused Gromov-Wasserstein transport: the distortion Σ (D_ik − D'_jl)² π_ij π_kl beside a linear cost.

Each D is held as thin factors. A plan then enters the distortion only through its marginals and a small
matrix of moments, and the linearised problem has a `Cost`. A method brings the step that solves that.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from trajbench.core.diagnostics import Diagnostics
from trajbench.core.types import Array
from trajbench.numerics.bilinear import Cost
from trajbench.numerics.marginals import Resources
from trajbench.numerics.plans import Plan
from trajbench.numerics.simplex import Simplex
from trajbench.numerics.sinkhorn import Side, solve

Step = Callable[[Cost], Plan]
_BLOCK, _MOST_SWEEPS = 256, 10_000


@dataclass(frozen=True, eq=False)
class Structure:
    """A symmetric matrix D = features diag(signs) featuresᵀ."""

    features: Array
    signs: Array

    @classmethod
    def of(cls, rows_of: Callable[[Array], Array], n: int, landmarks: Array) -> Structure:
        """D, whose rows are given on demand, projected on the span of those at the landmarks."""
        basis = linalg.qr(rows_of(landmarks).T, mode="economic", check_finite=False)[0]
        blocks = np.array_split(np.arange(n), -(-n // _BLOCK))
        return cls._within(basis, basis.T @ np.vstack([rows_of(rows) @ basis for rows in blocks]))

    @classmethod
    def squared(cls, points: Array) -> Structure:
        """The squared distances, exactly."""
        points = points - points.mean(axis=0)
        basis, form = np.linalg.qr(np.column_stack([np.ones(len(points)), (points**2).sum(axis=1), points]))
        core = linalg.block_diag([[0, 1], [1, 0]], -2 * np.eye(points.shape[1]))
        return cls._within(basis, form @ core @ form.T)

    @classmethod
    def _within(cls, basis: Array, core: Array) -> Structure:
        values, vectors = np.linalg.eigh(core)
        return cls(basis @ (vectors * np.sqrt(np.abs(values))), np.sign(values))

    def __mul__(self, weight: float) -> Structure:
        return Structure(self.features * np.sqrt(weight), self.signs)

    def __matmul__(self, values: Array) -> Array:
        return (self.features * self.signs).astype(values.dtype) @ (
            self.features.T.astype(values.dtype) @ values
        )

    def squares(self, masses: Array) -> Array:
        """Σ_k D_ik² masses_k."""
        signed = self.features * self.signs
        return ((signed @ (self.features.T * masses @ self.features)) * signed).sum(axis=1)


def fused_gromov(
    first: Structure,
    second: Structure,
    step: Step,
    start: Plan,
    tol: float,
    max_iter: int,
    momentum: float = 0.0,
) -> Plan:
    """Alternate `step` with L = (D² p) 1ᵀ + 1 (D'² q)ᵀ − 2 D π D', for the last plan scaled to mass 1.

    The distortion is ⟨L, π⟩, and its gradient 2 L. It stops when the square of the moments' relative change
    is under `tol`. The problem is not convex, so this is a local minimum. `momentum` takes π further along
    its last change, past some shallow ones.
    """
    plan, former, assumed, rounds, change = start, None, None, 0, np.inf
    ends = np.column_stack([second.features, np.ones(start.shape[1])])
    while True:
        pulled, columns = plan.pull(ends), plan.push(np.ones(start.shape[0]))
        mass = columns.sum()
        moments = first.features.T @ pulled[:, :-1] / mass
        if assumed is not None:
            change = float(np.square(moments - assumed).sum() / (np.square(moments).sum() or 1.0))
        if (done := change <= tol and plan.diagnostics.converged) or rounds >= max_iter:
            break
        assumed = moments + momentum * (moments - former) if rounds > 1 else moments
        left = first.features @ (2 * first.signs[:, None] * assumed * second.signs)
        squares = first.squares(pulled[:, -1] / mass), second.squares(columns / mass)
        plan, former, rounds = step(Cost(left, second.features, *squares)), moments, rounds + 1
    plan.diagnostics = Diagnostics(done, rounds, change)
    return plan


class ExactStep:
    """The cheapest plan with equal weights for `cost` + weight × L.

    For Euclidean distances the distortion is concave, so Frank and Wolfe's step is always a whole one.
    """

    def __init__(self, cost: Cost, weight: float) -> None:
        self.fixed, self.weight = cost.dense(), weight
        self.simplex = Simplex.even(*self.fixed.shape)

    def __call__(self, distortion: Cost) -> Plan:
        costs = (distortion * self.weight).dense()
        costs += self.fixed
        return self.simplex.solve(costs)


class EntropicStep:
    """Sinkhorn's plan for `cost` + weight × L. The sides give masses and penalties."""

    def __init__(
        self, cost: Cost, weight: float, sides: tuple[Side, Side], epsilon: float, resources: Resources
    ) -> None:
        self.cost, self.weight, self.sides, self.epsilon, self.resources = (
            cost,
            weight,
            sides,
            epsilon,
            resources,
        )
        self.start: Array | None = None

    def __call__(self, distortion: Cost) -> Plan:
        cost = (self.cost + distortion * self.weight).balanced()
        source, target = (
            replace(side, points=points, log_reference=((points**2).sum(axis=1) / 2 - rest) / self.epsilon)
            if np.isfinite(side.penalty)
            else replace(side, points=points)
            for side, points, rest in zip(
                self.sides, (cost.left, cost.right), (cost.rows, cost.columns), strict=True
            )
        )
        plan = solve(source, target, self.epsilon, self.resources, _MOST_SWEEPS, self.start)
        self.start = plan.log_v
        return plan
