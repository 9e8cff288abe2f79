"""Many transport problems at once. Small ones are solved whole in compiled code, across the threads."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trajbench.core.diagnostics import Diagnostics
from trajbench.core.types import Array
from trajbench.numerics.gibbs import CUT, Gibbs, fill_rows, standardised
from trajbench.numerics.marginals import SINGLE_TOL, Resources
from trajbench.numerics.plans import GibbsPlan
from trajbench.numerics.simd import exp_above, kernel, largest_of, log_positive
from trajbench.numerics.sinkhorn import Side, solve
from trajbench.numerics.sweeps import REACH, sweep_rows
from trajbench.numerics.threads import run_pieces

_SMALL = 40_000  # entries, below which the general solver spends its time in Python
_SWEEPS = 400  # after this many, a problem goes to the general solver
_CUT = CUT[np.dtype(np.float32)]


@dataclass(frozen=True, eq=False)
class Problem:
    source: Side
    target: Side
    epsilon: float
    start: Array | None = None


def solve_all(problems: Sequence[Problem], resources: Resources, max_iter: int) -> list[GibbsPlan]:
    """A converged plan for each problem, as `sinkhorn.solve` gives."""
    small = [p for p in problems if len(p.source.points) * len(p.target.points) <= _SMALL]
    small = small if resources.tol >= SINGLE_TOL and not resources.device else []
    done: dict[Problem, GibbsPlan | None] = {}

    def task(_: int, lo: int, hi: int) -> None:
        done.update({p: _solve_small(p, resources.tol, min(max_iter, _SWEEPS)) for p in small[lo:hi]})

    run_pieces(task, len(small), 10 * sum(len(p.source.points) * len(p.target.points) for p in small[:1]))
    return [
        done.get(p) or solve(p.source, p.target, p.epsilon, resources, max_iter, p.start) for p in problems
    ]


def _solve_small(problem: Problem, tol: float, max_sweeps: int) -> GibbsPlan | None:
    source, target, epsilon = problem.source, problem.target, problem.epsilon
    log_v = np.log(target.masses) if problem.start is None else problem.start.copy()
    x, y = np.array(source.points, order="C"), np.array(target.points, order="C")
    pulls = (source.log_pull(epsilon), target.log_pull(epsilon))
    slacks = (epsilon / source.penalty, epsilon / target.penalty)
    matrix = np.empty((len(x), len(y)), np.float32)
    log_u, _, _, residual, sweeps = relax(
        x, y, epsilon, *pulls, *slacks, log_v, matrix, tol - 2e-6, max_sweeps
    )
    if not residual <= tol - 2e-6:
        return None
    plan = GibbsPlan(Gibbs(x, y, epsilon), log_u, log_v)
    plan.diagnostics = Diagnostics(True, sweeps, residual)
    return plan


@kernel
def relax(
    x: Array,
    y: Array,
    epsilon: float,
    log_a: Array,
    log_b: Array,
    slack_a: float,
    slack_b: float,
    log_v: Array,
    matrix: Array,
    tol: float,
    max_sweeps: int,
) -> tuple[Array, Array, Array, float, int]:
    """Sinkhorn's steps with Nesterov's momentum, which restarts when it overshoots. `log_v` is updated.

    Returns log u; then u and v such that the plan is in proportion to u × `matrix` × v; the marginal error;
    and the sweeps made.
    """
    (n, m), power, cut = matrix.shape, 1 / (1 + slack_a), np.float64(_CUT)
    rows, columns, half_x, half_y = standardised(x, y, epsilon, log_v)
    top, sums, scale, unit = np.empty(n), np.empty(n), np.empty(n), 0.0
    v, arriving = np.empty(m, np.float32), np.empty(m, np.float32)
    absorbed, offsets, plain, step, gradient = np.empty(m), np.empty(m), np.empty(m), np.empty(m), np.empty(m)
    for j in range(m):
        absorbed[j], plain[j] = np.inf, log_v[j]
    run = sweeps = 0
    while True:
        far = False
        for j in range(m):
            far |= not abs(log_v[j] - absorbed[j]) < REACH / 2
        if far:
            for j in range(m):
                absorbed[j], offsets[j] = log_v[j], log_v[j] - half_y[j]
            fill_rows(rows, columns, offsets, cut, matrix, top, sums)
            for i in range(n):
                top[i] -= half_x[i]
                scale[i] = power * log_a[i] + (1 - power) * top[i]
            unit = largest_of(scale)
            for i in range(n):
                scale[i] = np.exp(scale[i] - unit)
        for j in range(m):
            v[j], arriving[j] = exp_above(log_v[j] - absorbed[j], -REACH), 0
        sweep_rows(matrix, v, scale, power, sums, arriving)
        sweeps += 1

        error = mass = 0.0
        for j in range(m):  # masses are in units of exp(unit)
            column, log_wanted = np.float64(arriving[j]) * v[j], log_b[j] - slack_b * log_v[j] - unit
            gradient[j] = column - exp_above(min(log_wanted, 600.0), -600.0)
            step[j] = (log_wanted - log_positive(max(column, 1e-20 * v[j]))) / (1 + slack_b)
            error, mass = error + abs(gradient[j]), mass + column
        if error <= tol * mass or sweeps >= max_sweeps:
            break
        uphill = 0.0
        for j in range(m):
            uphill += gradient[j] * (log_v[j] + step[j] - plain[j])
        run = 0 if uphill > 0 else run + 1
        momentum = max(run - 1, 0) / (run + 2)
        for j in range(m):
            moved = log_v[j] + step[j]
            log_v[j], plain[j] = moved + momentum * (moved - plain[j]), moved
    for i in range(n):
        top[i], scale[i] = power * (log_a[i] - np.log(sums[i]) - top[i]), scale[i] / sums[i] ** power
    return top, scale, v, error / mass + (largest_of(half_x) + largest_of(half_y)) * 2.0**-51, sweeps
