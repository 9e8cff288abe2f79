"""GraphFP's Fokker-Planck equation on a graph of types (Jiang, Zhang and Wan 2022), and its fit.

With F = Φ + W p + β log p, cells of type i turn into a neighbour j at the rate max(F_i − F_j, 0). Φ and W
minimise

    ∫ Σ_ij p_i max(F_i − F_j, 0)² dt  +  weight Σ_k KL(p(t_k) | q_k)

In each step a type loses the share 1 − exp(−h × its total rate), so p stays positive at any step h. The
gradient is the exact adjoint of these steps.
"""

from dataclasses import dataclass, replace
from itertools import chain, repeat

import numpy as np

from trajbench.core.diagnostics import Diagnostics
from trajbench.core.types import Array
from trajbench.numerics.simd import kernel

LEAST_SHARE = 1e-14
_BLENDS, _ROUND = (0.7, 0.4, 0.2, 0.1, 0.03, 0.01, 1e-3), 100


@dataclass(frozen=True, eq=False)
class GraphFlow:
    """`edges` is a symmetric mask, `grid` the ends of the steps, and `seen` the grid's places of `shares`."""

    shares: Array
    edges: Array
    grid: Array
    seen: Array
    beta: float
    weight: float

    def run(self, parameters: Array) -> tuple[Array, Array]:
        """p on the grid, and the rates in each step. Row i of `parameters` is Φ_i and then W_i."""
        return _forward(parameters, self.edges, self.shares[0], np.diff(self.grid), self.beta)

    def objective(self, flat: Array) -> tuple[float, Array]:
        """Its value and gradient, divided by the weight."""
        parameters = flat.reshape(len(self.edges), -1)
        p, rates = self.run(parameters)
        ratios, slopes = np.log(p[self.seen[1:]] / self.shares[1:]), np.zeros_like(p)
        slopes[self.seen[1:]] = self.weight * (ratios + 1)
        action, gradient = _backward(parameters, self.edges, p, rates, np.diff(self.grid), self.beta, slopes)
        return action / self.weight + (p[self.seen[1:]] * ratios).sum(), gradient.ravel() / self.weight

    def fit(self, tol: float, max_iter: int, noise: float) -> tuple[Array, Diagnostics]:
        """From Φ = W = 0, until a round of L-BFGS lowers the objective by under `tol` of itself plus `noise`.

        A type that has emptied has no gradient, so the first rounds fit proportions blended with equal ones.
        """
        from scipy.optimize import minimize

        unit = (len(self.seen) - 1) / np.ptp(self.grid)  # a rate that empties a type in about one interval
        flat, loss, spent = np.zeros(len(self.edges) * (len(self.edges) + 1)), [np.inf], 0
        for blend in chain(_BLENDS, repeat(0.0)):
            problem = replace(self, shares=(1 - blend) * self.shares + blend / len(self.edges))
            options = {"maxiter": min(_ROUND, max_iter - spent), "maxcor": 30, "ftol": 1e-12, "gtol": 1e-10}
            found = minimize(problem._scaled, flat, (unit,), "L-BFGS-B", jac=True, options=options)
            flat, spent = found.x, spent + max(found.nit, 1)
            loss += [] if blend else [found.fun]
            converged = len(loss) > 2 and loss[-2] - loss[-1] <= tol * (abs(loss[-1]) + noise)
            if converged or spent >= max_iter:
                break
        fall = loss[-2] - loss[-1] if len(loss) > 2 else found.fun
        return unit * flat.reshape(len(self.edges), -1), Diagnostics(converged, spent, fall, tuple(loss[1:]))

    def _scaled(self, flat: Array, unit: float) -> tuple[float, Array]:
        value, gradient = self.objective(unit * flat)
        return value, unit * gradient


@kernel
def staying_time(total: float, step: float) -> float:
    """(1 − exp(−step × total)) / total: the mean time that a cell spends in its type during a step."""
    return -np.expm1(-step * total) / total if step * total > 1e-8 else step


@kernel
def _forward(parameters: Array, edges: Array, start: Array, steps: Array, beta: float) -> tuple[Array, Array]:
    k = len(start)
    p, rates, energy = np.zeros((len(steps) + 1, k)), np.zeros((len(steps), k, k)), np.empty(k)
    for i in range(k):
        p[0, i] = start[i]
    for s, step in enumerate(steps):
        for i in range(k):
            energy[i] = parameters[i, 0] + beta * np.log(p[s, i])
            for j in range(k):
                energy[i] += parameters[i, j + 1] * p[s, j]
        for i in range(k):
            total = 0.0
            for j in range(k):
                rates[s, i, j] = max(energy[i] - energy[j], 0.0) if edges[i, j] else 0.0
                total += rates[s, i, j]
            spent = p[s, i] * staying_time(total, step)
            for j in range(k):
                p[s + 1, j] += spent * rates[s, i, j]
            p[s + 1, i] += max(p[s, i] * np.exp(-step * total), 1e-100)
    return p, rates


@kernel
def _backward(
    parameters: Array, edges: Array, p: Array, rates: Array, steps: Array, beta: float, slopes: Array
) -> tuple[float, Array]:
    """The action, and the gradient of it plus a loss whose slopes in p are given."""
    k, action = p.shape[1], 0.0
    gradient, by_energy = np.zeros_like(parameters), np.empty(k)
    for s in range(len(steps) - 1, -1, -1):
        step, later, rate = steps[s], slopes[s + 1], rates[s]
        by_energy[:] = 0
        for i in range(k):
            total = worth = squares = 0.0
            for j in range(k):
                total += rate[i, j]
                worth += rate[i, j] * (later[j] - later[i] + rate[i, j])
                squares += rate[i, j] ** 2
            time = staying_time(total, step)
            change = (step * np.exp(-step * total) - time) / total if step * total > 1e-5 else -(step**2) / 2
            action += p[s, i] * time * squares
            slopes[s, i] += later[i] + time * worth
            for j in range(k):
                # Where two energies are equal, each direction has half of the slope.
                active = 1.0 if rate[i, j] > 0 else 0.5 if edges[i, j] and rate[j, i] == 0 else 0.0
                slope = active * p[s, i] * (time * (later[j] - later[i] + 2 * rate[i, j]) + change * worth)
                by_energy[i] += slope
                by_energy[j] -= slope
        for i in range(k):
            gradient[i, 0] += by_energy[i]
            slopes[s, i] += beta * by_energy[i] / p[s, i]
            for j in range(k):
                gradient[i, j + 1] += by_energy[i] * p[s, j]
                slopes[s, j] += by_energy[i] * parameters[i, j + 1]
    return action, gradient
