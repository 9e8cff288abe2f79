"""The convex problem of global Waddington-OT (Lavenant, Zhang, Kim and Schiebinger 2024), by its dual.

The unknowns are laws R_i on the pooled cells, one for each time. They minimise

    λ Σ_i 2σ² / m_i · KL(γ_i | diag(R_i) K_i)  +  Σ_i w_i Fit_i(R_i)

γ_i has row sums R_i, and its column sums times the growth factors g_i are R_(i+1). K_i is the heat kernel
with rows normalised, m_i the expected mass and w_i the share of the cells seen at time i. The first law is
also charged its divergence from the uniform one. Fit_i slides R_i by an entropic plan η_i with the kernel
exp(−|x − y|² / e), where e = 2 bandwidth², then charges l KL(observed | arrivals / m_i).

With soft growth, R_(i+1) may differ from those grown column sums, at a cost of λ κ_i / m_(i+1) times its KL
divergence from them.

The dual has a potential on each side of every η_i. The observed side has a closed form, which leaves one
smooth convex function of α = u / e. Everything is held in logs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import wrightomega

from trajbench.core import checks
from trajbench.core.diagnostics import Diagnostics
from trajbench.core.errors import NotConverged
from trajbench.core.types import Array
from trajbench.numerics.descent import Slope, minimise
from trajbench.numerics.gibbs import Gibbs, noise_epsilon
from trajbench.numerics.plans import GibbsPlan, Plan
from trajbench.numerics.stored_gibbs import StoredGibbs
from trajbench.numerics.threads import serial_blas

_DAMPING = 0.45
# Coordinates with no mass keep this much weight. Without it they drift, then suddenly attract the chain.
_LEAST_WEIGHT = 0.03
_WARM_TOL, _STIFF_PULL, _MANY_CELLS = 1e-3, 32, 1000
_KERNEL_BYTES = 1.7e9  # heat kernels past this are streamed from the points


@dataclass(frozen=True, eq=False, kw_only=True)
class GlobalProblem:
    """`rates` has a growth rate for each pooled cell, in the order of `clouds`; `masses` starts at 1.

    `growth_penalty` is κ_i Δt_i, and infinite for exact growth.
    """

    clouds: list[Array]
    times: Array
    sigma: float
    rates: Array
    masses: Array
    regularisation: float
    bandwidth: float
    fit_weight: float
    growth_penalty: float = np.inf


@dataclass(frozen=True, eq=False)
class GlobalSolution:
    """A feasible point whose objective is within `diagnostics.residual` of the optimum."""

    support: Array
    log_laws: Array  # (times, support), log R_i
    plans: Sequence[Plan]  # γ_i
    log_surplus: Array  # (intervals, support), how far R_(i+1) is above what the rates give
    readouts: Sequence[Plan]  # η_i, from the cells seen at time i to the support
    objective: float
    diagnostics: Diagnostics


def solve_global(problem: GlobalProblem, tol: float, max_iter: int) -> GlobalSolution:
    """Solve to a duality gap of at most `tol`, or raise `NotConverged`."""
    with serial_blas(), np.errstate(all="ignore"):  # a wild trial step overflows, and is then rejected
        dual = _Dual(problem)
        alpha, spent = np.zeros(dual.laws.size), 0
        # Little noise makes the problem stiff, so σ is lowered in steps, each solve starting from the last.
        doublings = max(0, int(np.log2(_pull(problem, problem.sigma).max()) / 2))
        for level in range(doublings, -1, -1):
            dual.set_noise(problem.sigma * 2**level)
            goal = max(tol, _WARM_TOL * problem.fit_weight) if level else tol
            alpha, diagnostics = minimise(dual.evaluate, alpha, goal, max_iter - spent, memory=20)
            spent += diagnostics.iterations
    diagnostics = replace(diagnostics, iterations=spent)
    if not diagnostics.converged:
        raise NotConverged(
            f"Global Waddington-OT has a duality gap (residual) of {diagnostics.residual:.2g} after "
            f"{diagnostics.iterations} iterations, above tol={tol:g}. Raise max_iter, tol or bandwidth."
        )
    return dual.solution(diagnostics)


def stiff_sigma(problem: GlobalProblem) -> float:
    """Below this σ the solver slows in proportion to 1 / σ², while the solution hardly changes.

    Here the paths' entropy weighs `_STIFF_PULL` times less than that of the largest snapshot's plan η.
    With many cells each iteration is dear, and that factor is halved.
    """
    most = _STIFF_PULL / (2 if sum(map(len, problem.clouds)) > _MANY_CELLS else 1)
    return float(np.sqrt(_pull(problem, 1.0).max() / most))


def _pull(problem: GlobalProblem, sigma: float) -> Array:
    """For each time, how far a unit of α tilts the log of the chain's law."""
    sizes = np.array([len(cloud) for cloud in problem.clouds])
    return sizes / sizes.sum() * problem.bandwidth**2 / (sigma**2 * problem.regularisation)


class _Dual:
    """The dual function. Its attributes hold the primal point of the last evaluation."""

    def __init__(self, problem: GlobalProblem) -> None:
        self.problem, self.support = problem, np.vstack(problem.clouds)
        self.sizes = np.array([len(cloud) for cloud in problem.clouds])
        self.starts = np.append(0, np.cumsum(self.sizes))
        n, n_times, gaps = len(self.support), len(self.sizes), np.diff(problem.times)
        checks.require_memory(
            4 * n * n + min(2 * n * n * len(gaps), _KERNEL_BYTES) + 500 * n * n_times,
            f"Global Waddington-OT on {n:,} pooled cells",
            "Use wot, or a random subset of the cells.",
        )
        self.slide = 2 * problem.bandwidth**2  # e
        self.fit_scale = (self.sizes / n * self.slide / problem.masses)[:, None]
        self.log_growth = gaps[:, None] * problem.rates
        self.advantage = np.exp(self.log_growth) * (problem.masses[:-1] / problem.masses[1:])[:, None]

        self.from_cells = [StoredGibbs(cloud, self.support, problem.bandwidth**2) for cloud in problem.clouds]
        self.elsewhere = self._log_reach_elsewhere() - problem.fit_weight / self.slide

        self.laws = np.empty((n_times, n))
        self.tilts, self.tilted_sums = np.empty((n_times - 1, n)), np.empty((n_times - 1, n))
        self.log_surplus = np.zeros((n_times - 1, n))
        self.beta = self.reach = np.empty(0)

    def set_noise(self, sigma: float) -> None:
        """Prepare the chain for this σ. It must be called before `evaluate`."""
        self.entropy_weight = 2 * sigma**2 * self.problem.regularisation
        self.pull = _pull(self.problem, sigma)[:, None]
        self.softness = (2 * sigma**2 * np.diff(self.problem.times) / self.problem.growth_penalty).tolist()
        self.heat: list[tuple[Gibbs, Array]] = []  # frees the last kernels first
        self.heat = _heat_kernels(self.support, noise_epsilon(sigma, np.diff(self.problem.times)))

    def _log_reach_elsewhere(self) -> Array:
        """(times, support): the slide kernel summed over the cells that were *not* seen at each time."""
        gibbs = Gibbs(self.support, self.support, self.problem.bandwidth**2)
        blocks = gibbs.blocks(np.zeros(len(self.support)))
        by_time = np.vstack([np.add.reduceat(block, self.starts[:-1], axis=1) for _, block, _, _ in blocks]).T
        others = np.zeros_like(by_time)
        others[1:] += np.cumsum(by_time, axis=0)[:-1]
        others[:-1] += np.cumsum(by_time[::-1], axis=0)[::-1][1:]
        return np.log(others + 1e-300)

    def evaluate(self, flat: Array) -> Slope:
        alpha = flat.reshape(self.laws.shape)
        chain_value = self._run_chain(alpha)
        sent, fit_value = self._fit_cells(alpha)
        log_ratio = self.laws - alpha - self.reach
        laws, fitted = np.exp(self.laws), np.exp(alpha + self.reach)

        # Scaling the rows of η_i to the chain's law gives a feasible point. This is its excess over the dual.
        log_excess = self._sent_to_cells(self.laws - self.reach) - sent
        gap = (self.fit_scale * (laws * log_ratio - laws + fitted)).sum()
        gap += self.problem.fit_weight * np.mean(np.expm1(log_excess) - log_excess)

        least = _LEAST_WEIGHT * self.problem.masses[:, None] / len(self.support)
        return Slope(
            value=float(chain_value + fit_value + (self.fit_scale * fitted).sum()),
            gradient=(self.fit_scale * (fitted - laws)).ravel(),
            step=(log_ratio * (_DAMPING / (1 + self.pull))).ravel(),
            weights=((laws + fitted + least) * (self.fit_scale * (1 + self.pull))).ravel(),
            residual=float(gap),
        )

    def _run_chain(self, alpha: Array) -> float:
        """A backward pass for the tilts of the heat kernels, then a forward pass for the laws."""
        ahead = -self.pull * alpha
        for i, (heat, log_norm) in reversed(list(enumerate(self.heat))):
            if softness := self.softness[i]:
                self.log_surplus[i] = softness * ahead[i + 1]
                ahead[i + 1] = np.expm1(self.log_surplus[i]) / softness
            self.tilts[i] = self.advantage[i] * ahead[i + 1]
            self.tilted_sums[i] = heat.log_sums(self.tilts[i])
            ahead[i] += self.tilted_sums[i] - log_norm
        log_total = ahead[0].max() + np.log(np.exp(ahead[0] - ahead[0].max()).sum())
        self.laws[0] = ahead[0] - log_total
        for i, (heat, _) in enumerate(self.heat):
            arrived = heat.log_sums(self.laws[i] - self.tilted_sums[i]) + self.tilts[i]
            self.laws[i + 1] = arrived + self.log_growth[i] + self.log_surplus[i]
        return self.entropy_weight * (log_total - np.log(len(self.support)))

    def _fit_cells(self, alpha: Array) -> tuple[Array, float]:
        """Set the observed side's potential to its best. Returns log Kᵀ exp(α), and that side's dual term."""
        sent, stiffness = self._sent_to_cells(alpha), self.problem.fit_weight / self.slide
        log_share = np.repeat(np.log(stiffness * self.problem.masses / self.sizes), self.sizes)
        log_z = np.log(wrightomega(stiffness + log_share - sent))  # z = l / e + β
        self.beta = log_share - log_z - sent
        own = list(
            map(
                StoredGibbs.log_column_sums,
                self.from_cells,
                self._by_time(self.beta),
                self.elsewhere,
                strict=True,
            )
        )
        larger = np.maximum(own, self.elsewhere)
        self.reach = larger + np.log1p(np.exp(np.maximum(np.minimum(own, self.elsewhere) - larger, -50)))
        return sent, self.problem.fit_weight * (np.log(stiffness) - log_z.mean())

    def _sent_to_cells(self, log_weights: Array) -> Array:
        return np.concatenate([k.log_sums(w) for k, w in zip(self.from_cells, log_weights, strict=True)])

    def _by_time(self, values: Array) -> list[Array]:
        return np.split(values, self.starts[1:-1])

    def solution(self, diagnostics: Diagnostics) -> GlobalSolution:
        """The primal point. Its plans hold the points and not the stored kernels."""
        plans = [
            GibbsPlan(Gibbs(self.support, self.support, heat.epsilon), law - sums, tilt)
            for (heat, _), law, sums, tilt in zip(
                self.heat, self.laws, self.tilted_sums, self.tilts, strict=False
            )
        ]
        readouts = [
            GibbsPlan(Gibbs(k.x, k.y, k.epsilon), beta, rows)
            for k, beta, rows in zip(
                self.from_cells, self._by_time(self.beta), self.laws - self.reach, strict=True
            )
        ]
        objective = diagnostics.residual - diagnostics.loss[-1]
        return GlobalSolution(
            self.support, self.laws, plans, self.log_surplus, readouts, objective, diagnostics
        )


def _heat_kernels(support: Array, epsilons: Array) -> list[tuple[Gibbs, Array]]:
    """Each interval's kernel with the logs of its row sums. Intervals of one length share them."""
    keys = np.round(np.log(epsilons / epsilons[0]), 9)
    _, first, which, uses = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    n_stored = max(1, int(_KERNEL_BYTES / (2 * len(support) ** 2)))
    stored = np.argsort(-uses, kind="stable")[:n_stored]
    kernels = [
        (StoredGibbs if k in stored else Gibbs)(support, support, epsilons[i]) for k, i in enumerate(first)
    ]
    with_norms = [(kernel, kernel.log_sums(np.zeros(len(support)))) for kernel in kernels]
    return [with_norms[k] for k in which]
