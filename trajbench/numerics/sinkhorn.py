"""Entropic optimal transport: balanced, semi-relaxed or unbalanced."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from trajbench.core import checks
from trajbench.core.diagnostics import Diagnostics
from trajbench.core.errors import InputError, NotConverged, TooLarge
from trajbench.core.types import Array
from trajbench.numerics.descent import Slope, minimise
from trajbench.numerics.distances import mean_cost
from trajbench.numerics.gibbs import Gibbs
from trajbench.numerics.marginals import Marginals, Resources
from trajbench.numerics.newton import newton
from trajbench.numerics.plans import GibbsPlan
from trajbench.numerics.threads import serial_blas
from trajbench.numerics.torch_sweeps import check_device

_EASY = 0.025  # from this share of the mean cost upwards, ε needs no warm start
_WARM_TOL, _COARSE_TOL = 1e-2, 3e-3
_MOST_PAIRS = 1e11  # about a minute for each iteration on two cores
_PATIENCE = 300  # iterations before Newton's method is tried
_NEWTON_ENTRIES, _NEWTON_POINTS = 6, 4000  # for each point; ten times as many with so few points
_RUN = 7  # points that one stands for in the coarse problem


@dataclass(frozen=True, eq=False)
class Side:
    """Points with masses above 0. A finite `penalty` τ relaxes their marginal to τ KL(sums | masses).

    The plan's entropy is taken against the product of the two sides' `log_reference`.
    """

    points: Array
    masses: Array
    penalty: float = np.inf
    log_reference: Any = 0.0

    @classmethod
    def uniform(cls, points: Array, penalty: float = np.inf) -> Side:
        return cls(points, np.full(len(points), 1 / len(points)), penalty)

    def log_pull(self, epsilon: float) -> Array:
        """At the solution, the log of the marginal is this less ε/τ times the log of the scaling."""
        return np.log(self.masses) + epsilon / self.penalty * self.log_reference

    def conjugate(self, log_scaling: Array, epsilon: float) -> float:
        """This side's term in the dual, divided by ε."""
        slack, potential = epsilon / self.penalty, log_scaling - self.log_reference
        return float(self.masses @ (np.expm1(-slack * potential) / slack if slack else -potential))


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
    memory_gb: float = 2.0,
    device: str | None = None,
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
    memory_gb
        The most that the kernel may take. A larger one is truncated to sparse, or streamed from the points.
    device
        A torch device, such as "cuda", to hold the kernel.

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

    device = device and check_device("device", device)
    resources = Resources(tol, checks.positive("memory_gb", memory_gb), device)

    rows, columns = a > 0, b > 0
    found = solve(
        Side(x[rows], a[rows], penalties[0]),
        Side(y[columns], b[columns], penalties[1]),
        epsilon,
        resources,
        max_iter,
    )
    log_u, log_v = np.full(len(x), -np.inf), np.full(len(y), -np.inf)
    log_u[rows], log_v[columns] = found.log_u, found.log_v
    plan = GibbsPlan(Gibbs(x.copy(), y.copy(), epsilon), log_u, log_v)
    plan.diagnostics = found.diagnostics
    return plan


def _penalty(name: str, value: float | None) -> float:
    return np.inf if value is None else checks.positive(name, value)


def solve(
    source: Side,
    target: Side,
    epsilon: float,
    resources: Resources,
    max_iter: int,
    start: Array | None = None,
) -> GibbsPlan:
    """`sinkhorn` on checked input. `start` is the log v of a problem close to this one."""
    if reason := too_large(len(source.points), len(target.points), resources.device):
        raise TooLarge(f"Sinkhorn {reason}.")
    with serial_blas(), np.errstate(all="ignore"):  # a wild trial step overflows, and is then rejected
        log_u, log_v, diagnostics = _descend(source, target, epsilon, resources, max_iter, start)
    if not diagnostics.converged:
        raise NotConverged(
            f"Sinkhorn has a marginal error (residual) of {diagnostics.residual:.2g} after "
            f"{diagnostics.iterations} iterations, above tol={resources.tol:g}. "
            "Raise max_iter, tol or epsilon (σ²Δt)."
        )
    plan = GibbsPlan(Gibbs(source.points, target.points, epsilon), log_u, log_v)
    plan.diagnostics = diagnostics
    return plan


def too_large(n: int, m: int, device: str | None) -> str | None:
    """Why a problem of this size is refused. Streaming bounds the memory, but not the time."""
    most = _MOST_PAIRS * (100 if device not in (None, "cpu") else 1)
    if n * m > most:
        return f"takes at most {most:.0e} pairs of cells, not {n:,} × {m:,}; moscot-lowrank takes more"
    return None


def _descend(
    source: Side,
    target: Side,
    epsilon: float,
    resources: Resources,
    max_iter: int,
    start: Array | None = None,
) -> tuple[Array, Array, Diagnostics]:
    """Lower ε in steps of four, each solve starting from the last."""
    levels, easy = [epsilon], _EASY * mean_cost(source.points, target.points)
    while start is None and levels[-1] < easy:
        levels.append(4 * levels[-1])
    log_v = _coarse_start(source, target, levels[-1], resources) if start is None else start
    log_b, spent, storage = np.log(target.masses), 0, list[Array]()
    for level in reversed(levels):
        dual = _Dual(source, target, level, resources, storage)
        goal = resources.tol - dual.marginals.rounding
        if goal < 0.3 * resources.tol:
            raise InputError(
                f"epsilon is {epsilon:.3g}, too small beside the distances for double precision to give the "
                f"marginals within tol={resources.tol:g}. Raise either, or use exact transport."
            )
        allowed = max_iter - spent
        if level > epsilon:  # an error left at one level costs four times as much to mend at the next
            goal, allowed = max(goal, _WARM_TOL * min(1, (8 * epsilon / level) ** 2)), allowed // 4
        log_v, diagnostics = dual.minimise(log_v, goal, allowed)
        spent += diagnostics.iterations
        if level > epsilon:
            log_v = 4 * (log_v - log_b) + log_b
    return dual.log_u, log_v, replace(diagnostics, iterations=spent)


def _coarse_start(source: Side, target: Side, epsilon: float, resources: Resources) -> Array:
    """A start for the target potential. A small problem finds how mass moves between clusters."""
    if min(len(source.points), len(target.points)) < 1500:
        return np.log(target.masses)
    few = _subsample(source)
    log_u, _, _ = _descend(few, _subsample(target), epsilon, replace(resources, tol=_COARSE_TOL), 100)
    arriving = Gibbs(target.points, few.points, epsilon).log_sums(log_u)
    return (target.log_pull(epsilon) - arriving) / (1 + epsilon / target.penalty)


def _subsample(side: Side) -> Side:
    """One point for each run of neighbours in a k-d tree, with the run's mass, so clusters keep theirs."""
    order = KDTree(side.points, leafsize=2 * _RUN, balanced_tree=False, compact_nodes=False).indices
    starts = np.arange(0, len(order), _RUN)
    log_reference = np.logaddexp.reduceat(np.broadcast_to(side.log_reference, len(order))[order], starts)
    return Side(
        side.points[order[starts]], np.add.reduceat(side.masses[order], starts), side.penalty, log_reference
    )


class _Dual:
    """The dual as a function of log v alone, divided by ε and by the mass. Rows are always exact."""

    def __init__(
        self, source: Side, target: Side, epsilon: float, resources: Resources, storage: list[Array]
    ) -> None:
        self.source, self.target, self.epsilon = source, target, epsilon
        gibbs, power = Gibbs(source.points, target.points, epsilon), 1 / (1 + epsilon / source.penalty)
        self.marginals = Marginals(gibbs, source.log_pull(epsilon), power, resources, storage)
        self.log_pull, self.slack, self.unit = (
            target.log_pull(epsilon),
            epsilon / target.penalty,
            source.masses.sum(),
        )
        self.log_u = self._log_v = self._log_rows = self._wanted = np.empty(0)

    def minimise(self, log_v: Array, tol: float, max_iter: int) -> tuple[Array, Diagnostics]:
        """Accelerated Sinkhorn steps, with Newton's in between if they are slow."""
        spent = 0
        for run in cycle((partial(minimise, self.evaluate), partial(newton, self.evaluate, self._hessian))):
            log_v, diagnostics = run(log_v, tol, min(max_iter - spent, max(_PATIENCE, spent)))
            spent += diagnostics.iterations
            if diagnostics.converged or spent >= max_iter:
                break
        return log_v, replace(diagnostics, iterations=spent)

    def _hessian(self) -> Any:
        """In log u and log v together."""
        n_points = len(self.log_u) + len(self._log_v)
        most = _NEWTON_ENTRIES * n_points * (1 if n_points > _NEWTON_POINTS else 10)
        if (plan := self.marginals.sparse_rows(self._log_v, most)) is None:
            return None
        rows = np.exp(self._log_rows)
        plan = sparse.diags_array(rows / plan.sum(axis=1)) @ plan
        diagonals = (rows / self.marginals.power + 1e-300, plan.sum(axis=0) + self.slack * self._wanted)
        first, second = map(sparse.diags_array, diagonals)
        return sparse.block_array([[first, plan], [plan.T, second]]) / self.unit

    def evaluate(self, log_v: Array) -> Slope:
        self.log_u, log_rows, log_columns = self.marginals(log_v)
        log_wanted = self.log_pull - self.slack * log_v
        columns, wanted, mass = np.exp(log_columns), np.exp(log_wanted), np.exp(log_rows).sum()
        self._log_v, self._log_rows, self._wanted = log_v, log_rows, wanted
        value = (
            mass
            + self.source.conjugate(self.log_u, self.epsilon)
            + self.target.conjugate(log_v, self.epsilon)
        )
        return Slope(
            value=value / self.unit,
            gradient=(columns - wanted) / self.unit,
            step=(log_wanted - log_columns) / (1 + self.slack),
            weights=(columns + wanted) / self.unit,
            residual=float(np.abs(columns - wanted).sum() / mass),
        )
