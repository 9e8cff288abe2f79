"""Mean-field Langevin dynamics for clouds of particles (Chizat, Zhang, Heitz and Schiebinger 2022).

The clouds μ_i, one for each time, descend on

    Σ_i w_i Fit_i  +  λ Σ_i [ EOT(μ_i, μ_(i+1)) / Δt_i  +  σ² ∫ μ_i log μ_i ]

Fit_i is minus the mean log likelihood of the cells of time i under μ_i blurred by a Gaussian of sd h, and w_i
is their share of all cells. EOT is entropic transport with ε = σ²Δt_i. The last term is the noise in each
step.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from trajbench.core.types import Array
from trajbench.numerics.batched import relax
from trajbench.numerics.gibbs import CUT, fill_rows, noise_epsilon, standardised
from trajbench.numerics.simd import kernel
from trajbench.numerics.threads import run_pieces, serial_blas

_TOL, _SWEEPS = 1e-4, 250  # for the plans inside one step, as published
_GROWTH_EVERY = 20  # steps between look-ups of the particles' growth rates
_CELLS_AT_ONCE = 256
_CUT = CUT[np.dtype(np.float32)]


@dataclass(frozen=True, eq=False, kw_only=True)
class LangevinProblem:
    """`rates` gives the growth rates of (times, particles, dim). A finite `penalty` softens the marginals."""

    clouds: list[Array]
    times: Array
    sigma: float
    regularisation: float
    bandwidth: float
    rates: Callable[[Array], Array] | None = None
    penalty: float = np.inf

    def log_masses(self, particles: Array) -> tuple[Array, Array]:
        """For each interval, of its sources and its targets: each takes half of the growth."""
        rates = np.zeros(particles.shape[:2]) if self.rates is None else self.rates(particles)
        half = np.diff(self.times)[:, None] / 2
        logs = (rates[:-1] * half, -rates[1:] * half)
        sources, targets = (log - np.log(np.exp(log).sum(axis=1, keepdims=True)) for log in logs)
        return sources, targets


class Forces:
    """The gradient of the objective, without its entropy, times the number of particles."""

    def __init__(self, problem: LangevinProblem, particles: Array, tol: float = _TOL, sweeps: int = _SWEEPS):
        self.problem, self.tol, self.sweeps, self.gaps = problem, tol, sweeps, np.diff(problem.times)
        self.cells, self.starts = np.vstack(problem.clouds), np.cumsum([0, *map(len, problem.clouds)])
        self.log_masses = problem.log_masses(particles)
        self.log_v = self.log_masses[1].copy()

    def __call__(self, particles: Array, heat: float = 1.0) -> tuple[Array, Array]:
        """The forces, and how fast each particle's grows as it moves. `heat` multiplies σ² and h²."""
        problem, (n_times, n, dim) = self.problem, particles.shape
        epsilons, width = heat * noise_epsilon(problem.sigma, self.gaps), heat * problem.bandwidth**2
        ahead, behind, fit = np.zeros((3, n_times, n, dim))
        stiffness = np.zeros((n_times, n))
        pairs = (particles, epsilons, *self.log_masses, problem.penalty, self.log_v, self.tol, self.sweeps)

        def task(_: int, lo: int, hi: int) -> None:
            _to_neighbours(*pairs, lo, min(hi, n_times - 1), ahead, behind)
            _to_cells(particles, self.cells, self.starts, width, lo, hi, fit, stiffness)

        run_pieces(task, n_times, 20 * n * n)
        after, before = (problem.regularisation * np.pad(1 / self.gaps, ends) for ends in ((0, 1), (1, 0)))
        forces = fit + after[:, None, None] * ahead + before[:, None, None] * behind
        return forces, stiffness + (after + before)[:, None]


def evolve(
    problem: LangevinProblem,
    particles: Array,
    step: float,
    heats: Array,
    kept: Array,
    rng: np.random.Generator,
) -> tuple[list[Array], Array]:
    """Take one step for each of `heats`. Returns the particles after the `kept` steps, and their energies.

    The energy is the mean squared force. A particle for which `step` would overshoot takes a shorter one.
    """
    forces, states, energies = Forces(problem, particles), [], np.empty(len(heats))
    with serial_blas():
        for k, heat in enumerate(heats):
            if problem.rates is not None and k % _GROWTH_EVERY == 0:
                forces.log_masses = problem.log_masses(particles)
            force, stiffness = forces(particles, heat)
            steps = np.minimum(heat * step, 1 / stiffness)[..., None]
            noise = np.sqrt(2 * problem.regularisation * heat * problem.sigma**2 * steps)
            particles = particles - steps * force + noise * rng.standard_normal(particles.shape, np.float32)
            energies[k] = np.vdot(force, force) / stiffness.size
            if k in kept:
                states.append(particles)
    return states, energies


@kernel
def _to_neighbours(
    particles: Array,
    epsilons: Array,
    log_a: Array,
    log_b: Array,
    penalty: float,
    log_v: Array,
    tol: float,
    sweeps: int,
    lo: int,
    hi: int,
    ahead: Array,
    behind: Array,
) -> None:
    """x − E[next | x] and y − E[previous | y], for the intervals from `lo` to `hi`."""
    n, dim = particles.shape[1:]
    matrix, left, right = (
        np.empty((n, n), np.float32),
        np.empty((n, dim + 1), np.float32),
        np.empty((n, dim + 1), np.float32),
    )
    for i in range(lo, hi):
        x, y, slack = particles[i], particles[i + 1], epsilons[i] / penalty
        pulls = ((1 + slack) * log_a[i], (1 + slack) * log_b[i])  # the entropy is against the masses' product
        _, u, v, _, _ = relax(x, y, epsilons[i], *pulls, slack, slack, log_v[i], matrix, tol, sweeps)
        for p in range(n):
            left[p, dim], right[p, dim] = u[p], v[p]
            for k in range(dim):
                left[p, k], right[p, k] = u[p] * (x[p, k] - y[0, k]), v[p] * (y[p, k] - y[0, k])
        forward, backward = matrix @ right, matrix.T @ left
        for p in range(n):
            reached = backward[p, dim] > 1e-30  # an unfinished plan may leave a target out
            for k in range(dim):
                ahead[i, p, k] = x[p, k] - y[0, k] - forward[p, k] / forward[p, dim]
                behind[i + 1, p, k] = y[p, k] - y[0, k] - backward[p, k] / backward[p, dim] if reached else 0


@kernel
def _to_cells(
    particles: Array,
    cells: Array,
    starts: Array,
    width: float,
    lo: int,
    hi: int,
    force: Array,
    stiffness: Array,
) -> None:
    """Each cell pulls on the particles in proportion to how well they explain it."""
    n, dim = particles.shape[1:]
    weight = n / (len(cells) * width)
    for i in range(lo, hi):
        centre = particles[i, 0]
        for first in range(starts[i], starts[i + 1], _CELLS_AT_ONCE):
            some = cells[first : min(first + _CELLS_AT_ONCE, starts[i + 1])]
            rows, columns, top, offsets = standardised(some, particles[i], width, centre)
            shares, totals = np.empty((len(some), n), np.float32), np.empty(len(some))
            for p in range(n):
                offsets[p] = -offsets[p]
            fill_rows(rows, columns, offsets, np.float64(_CUT), shares, top, totals)
            pulls = np.empty((len(some), dim + 1), np.float32)
            for c in range(len(some)):
                pulls[c, dim] = 1 / totals[c]
                for k in range(dim):
                    pulls[c, k] = (some[c, k] - centre[k]) / totals[c]
            sums = shares.T @ pulls
            for p in range(n):
                stiffness[i, p] += weight * sums[p, dim]
                for k in range(dim):
                    force[i, p, k] += weight * (sums[p, dim] * (particles[i, p, k] - centre[k]) - sums[p, k])
