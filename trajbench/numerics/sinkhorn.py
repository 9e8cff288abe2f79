"""Entropic optimal transport: balanced, semi-relaxed or unbalanced."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from trajbench.core import checks
from trajbench.core.diagnostics import Diagnostics
from trajbench.core.errors import InputError, NotConverged
from trajbench.core.types import Array
from trajbench.numerics.descent import Slope, minimise
from trajbench.numerics.gibbs import Gibbs
from trajbench.numerics.plans import GibbsPlan
from trajbench.numerics.simd import kernel
from trajbench.numerics.threads import n_pieces, run_pieces, serial_blas

_EASY = 0.025  # from this share of the mean cost upwards, ε needs no warm start
_WARM_TOL, _COARSE_TOL = 1e-2, 3e-3
_RUN = 7  # points that one stands for in the coarse problem
_SINGLE_TOL = 1e-5  # the least tolerance that single precision can certify
_DRIFT = 15.0  # how far a potential may move before it is absorbed into the kernel


def sinkhorn(
    x: Any,
    y: Any,
    epsilon: float,
    a: Any = None,
    b: Any = None,
    tol: float = 1e-4,
    *,
    max_iter: int = 10_000,
    source_penalty: float | None = None,
    target_penalty: float | None = None,
) -> GibbsPlan:
    """Minimise ⟨½|x − y|², π⟩ + ε Σ π (log π − 1) over plans π with row sums `a` and column sums `b`.

    Parameters
    ----------
    x, y
        (n, dim) and (m, dim) points.
    epsilon
        ε, in the units of the cost. For noise σ over a time Δt it is σ²Δt.
    a, b
        Masses of the points. Uniform with total 1 by default.
    tol
        The largest L1 error of the marginals, as a share of the total mass.
    max_iter
        The most passes over the kernel.
    source_penalty, target_penalty
        A weight τ turns that side's constraint into the penalty τ KL(sums | masses).

    Returns
    -------
    A coupling with `push`, `pull`, `to_array` and `diagnostics`.

    Raises
    ------
    NotConverged
        If `tol` is not met. An unconverged plan is never returned.
    """
    x = checks.points("x", x)
    y = checks.points("y", y, x.shape[1])
    a, b = checks.weights("a", a, len(x)), checks.weights("b", b, len(y))
    epsilon, tol = checks.positive("epsilon", epsilon), checks.positive("tol", tol)
    max_iter = checks.count("max_iter", max_iter)
    penalties = (_penalty("source_penalty", source_penalty), _penalty("target_penalty", target_penalty))
    if penalties == (np.inf, np.inf):
        if abs(a.sum() - b.sum()) > 1e-6 * a.sum():
            raise InputError(f"a and b must have equal totals, but they are {a.sum():g} and {b.sum():g}.")
        b = b * (a.sum() / b.sum())

    rows, columns = a > 0, b > 0
    log_u, log_v = np.full(len(x), -np.inf), np.full(len(y), -np.inf)
    with serial_blas(), np.errstate(all="ignore"):  # a wild trial step overflows, and is then rejected
        solution = _solve(x[rows], y[columns], a[rows], b[columns], epsilon, penalties, tol, max_iter)
    log_u[rows], log_v[columns], diagnostics = solution
    if not diagnostics.converged:
        raise NotConverged(
            f"Sinkhorn has a marginal error (residual) of {diagnostics.residual:.2g} after "
            f"{diagnostics.iterations} iterations, above tol={tol:g}. Raise max_iter, tol or epsilon (σ²Δt)."
        )
    plan = GibbsPlan(Gibbs(x.copy(), y.copy(), epsilon), log_u, log_v)
    plan.diagnostics = diagnostics
    return plan


def _penalty(name: str, value: float | None) -> float:
    return np.inf if value is None else checks.positive(name, value)


def _solve(
    x: Array,
    y: Array,
    a: Array,
    b: Array,
    epsilon: float,
    penalties: tuple[float, float],
    tol: float,
    max_iter: int,
) -> tuple[Array, Array, Diagnostics]:
    """Lower ε in steps of four, each solve starting from the last."""
    dtype = np.dtype(np.float32 if tol >= _SINGLE_TOL else np.float64)
    checks.require_memory(
        len(x) * len(y) * dtype.itemsize,
        f"Transport between {len(x):,} and {len(y):,} cells",
        "Use a random subset of the cells.",
    )
    storage = np.empty((len(x), len(y)), dtype)
    mean_cost = 0.5 * (x.var(axis=0) + y.var(axis=0) + (x.mean(axis=0) - y.mean(axis=0)) ** 2).sum()
    levels = [epsilon]
    while levels[-1] < _EASY * mean_cost:
        levels.append(4 * levels[-1])

    log_v, spent = _coarse_start(x, y, a, b, levels[-1], penalties), 0
    for level in reversed(levels):
        dual = _Dual(Gibbs(x, y, level), a, b, penalties, storage)
        # Single precision can misjudge the error by about 1e-6.
        goal = max(tol, _WARM_TOL) if level > epsilon else tol - 2e-6 * (dtype == np.float32)
        log_v, diagnostics = minimise(dual.evaluate, log_v, goal, max_iter - spent)
        spent += diagnostics.iterations
        if level > epsilon:
            log_v = 4 * (log_v - dual.log_b) + dual.log_b
    return dual.log_u, log_v, replace(diagnostics, iterations=spent)


def _coarse_start(
    x: Array, y: Array, a: Array, b: Array, epsilon: float, penalties: tuple[float, float]
) -> Array:
    """A start for the target potential. A small problem finds how mass moves between clusters."""
    if min(len(x), len(y)) < 1500:
        return np.log(b)
    (x, a), (few_y, few_b) = _subsample(x, a), _subsample(y, b)
    log_u, _, _ = _solve(x, few_y, a, few_b, epsilon, penalties, _COARSE_TOL, 100)
    return (np.log(b) - Gibbs(y, x, epsilon).log_sums(log_u)) / (1 + epsilon / penalties[1])


def _subsample(points: Array, masses: Array) -> tuple[Array, Array]:
    """One point for each run of neighbours in a k-d tree, with the run's mass, so clusters keep theirs."""
    order = KDTree(points, leafsize=2 * _RUN, balanced_tree=False, compact_nodes=False).indices
    return points[order[::_RUN]], np.add.reduceat(masses[order], np.arange(0, len(order), _RUN))


class _Dual:
    """The dual as a function of log v alone, divided by ε and by the mass. Rows are always exact."""

    def __init__(
        self, gibbs: Gibbs, a: Array, b: Array, penalties: tuple[float, float], storage: Array
    ) -> None:
        self.gibbs, self.a, self.b, self.storage = gibbs, a, b, storage
        self.log_a, self.log_b = np.log(a), np.log(b)
        self.slack_a, self.slack_b = (gibbs.epsilon / penalty for penalty in penalties)  # 0 when constrained
        self.absorbed = np.full(len(b), np.nan)
        self.top = self.log_u = np.empty(0)

    def evaluate(self, log_v: Array) -> Slope:
        log_rows, log_columns = self._marginals(log_v)
        log_wanted = self.log_b - self.slack_b * log_v
        columns, wanted, mass = np.exp(log_columns), np.exp(log_wanted), np.exp(log_rows).sum()
        value = mass + _conjugate(self.a, self.log_u, self.slack_a) + _conjugate(self.b, log_v, self.slack_b)
        return Slope(
            value=value / self.a.sum(),
            gradient=(columns - wanted) / self.a.sum(),
            step=(log_wanted - log_columns) / (1 + self.slack_b),
            weights=columns + wanted,
            residual=float(np.abs(columns - wanted).sum() / mass),
        )

    def _marginals(self, log_v: Array) -> tuple[Array, Array]:
        """Set `log_u` to its best for this `log_v`, and return the logs of the row and column sums."""
        moved = log_v - self.absorbed
        low, high = moved.min(), moved.max()
        if not high - low < 2 * _DRIFT:
            self.top, _ = self.gibbs.fill(log_v, self.storage)
            self.absorbed, moved, low, high = log_v, np.zeros(len(log_v)), 0.0, 0.0
        shift, power = (low + high) / 2, 1 / (1 + self.slack_a)
        v = np.exp(moved - shift).astype(self.storage.dtype)
        log_scale = power * self.log_a + (1 - power) * (self.top + shift)
        largest = log_scale.max()
        scale = np.exp(log_scale - largest)

        n, m = self.storage.shape
        sums, partial = np.empty(n), np.zeros((n_pieces(n, m), m), self.storage.dtype)

        def task(piece: int, lo: int, hi: int) -> None:
            _sweep(self.storage[lo:hi], v, scale[lo:hi], power, sums[lo:hi], partial[piece])

        run_pieces(task, n, m)
        log_sums = np.log(sums) + self.top + shift
        self.log_u = power * (self.log_a - log_sums)
        arriving = partial.sum(axis=0, dtype=np.float64)
        log_columns = np.log(arriving * v) + largest
        lost = np.flatnonzero(~(arriving > 1e-14))  # columns whose entries were cut to 0, wholly or in part
        if len(lost):
            log_columns[lost] = log_v[lost] + self.gibbs.T.log_sums(self.log_u, lost)
        return self.log_u + log_sums, log_columns


def _conjugate(masses: Array, potential: Array, slack: float) -> float:
    """One side's term in the dual."""
    return float(masses @ (np.expm1(-slack * potential) / slack if slack else -potential))


@kernel
def _sweep(matrix: Array, v: Array, scale: Array, power: float, sums: Array, arriving: Array) -> None:
    """sums = K v and arriving += Kᵀ (scale / sums^power), reading K from memory once."""
    last, zero, u = len(matrix) - 1, matrix.dtype.type(0), np.empty(4, matrix.dtype)
    for i in range(0, len(matrix), 4):
        i1, i2, i3 = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        k0, k1, k2, k3 = matrix[i], matrix[i1], matrix[i2], matrix[i3]
        s0 = s1 = s2 = s3 = zero
        for j in range(len(v)):
            s0 += k0[j] * v[j]
            s1 += k1[j] * v[j]
            s2 += k2[j] * v[j]
            s3 += k3[j] * v[j]
        sums[i], sums[i1], sums[i2], sums[i3] = s0, s1, s2, s3
        for r in range(4):
            u[r] = scale[i + r] / sums[i + r] ** power if i + r <= last else 0
        u0, u1, u2, u3 = u[0], u[1], u[2], u[3]
        for j in range(len(v)):
            arriving[j] += u0 * k0[j] + u1 * k1[j] + u2 * k2[j] + u3 * k3[j]
