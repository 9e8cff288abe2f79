"""MuTrans: the few attractors whose own chain best reproduces a reversible walk between cells.

With μ the walk's stationary law, χ the memberships and m = χ'μ, it minimises
J = Σ_ij (μ_i / μ_j) (P_ij − Σ_ab χ_ia Pc_ab χ_jb μ_j / m_b)². A `flux` is μ_i P_ij, symmetric with total 1.
"""

import numpy as np
from scipy import linalg
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import softmax

from trajbench.core.diagnostics import Diagnostics
from trajbench.core.types import Array
from trajbench.numerics.clustering import k_means
from trajbench.numerics.simd import exp_above, kernel
from trajbench.numerics.threads import run_pieces

MOST_FOUND = 10


def calibrated_flux(x: Array, perplexity: float) -> Array:
    """From E_ij ∝ exp(−b_i d_ij), where b_i gives row i that perplexity, made symmetric."""
    table = cdist(x, x)
    run_pieces(lambda _, lo, hi: _calibrate(table, np.log(perplexity), lo, hi), len(x), 100 * len(x))
    return (table + table.T) / (2 * len(x))


def leading_modes(flux: Array, count: int) -> tuple[Array, Array]:
    """The walk's largest eigenvalues and its right eigenvectors."""
    roots, n = np.sqrt(flux.sum(axis=1))[:, None], len(flux)
    values, vectors = linalg.eigh(flux / roots / roots.T, subset_by_index=(max(n - count, 0), n - 1))
    return values[::-1], vectors[:, ::-1] / roots


def suggested_count(values: Array, least: int) -> int:
    """The number of attractors, from `least`, at which λ_K² / λ_(K+1)² is highest."""
    ratios = (values[:-1] / np.maximum(values[1:], 1e-12))[least - 1 :]
    return least + int(ratios.argmax()) if len(ratios) else least


def hard_attractors(flux: Array, modes: Array, starts: int, rng: np.random.Generator) -> Array:
    """Labels, from the best of several starts by k-means on the `modes`. Σ_ab F_ab² / (m_a m_b) rises."""
    law, best, tried = flux.sum(axis=1), (-np.inf, np.empty(0, int)), set()
    for _ in range(starts):
        labels = k_means(modes, modes.shape[1], rng)[1]
        while (seen := _renumbered(labels).tobytes()) not in tried:
            tried.add(seen)
            chi = np.eye(labels.max() + 1)[labels]
            into, masses = flux @ chi, law @ chi
            coarse = chi.T @ into / masses[:, None]
            best = max(best, ((masses[:, None] * coarse**2 / masses).sum(), labels), key=lambda pair: pair[0])
            closeness = 2 * into / law[:, None] @ (coarse / masses).T - (coarse**2 / masses).sum(axis=1)
            labels = _renumbered(closeness.argmax(axis=1))
    return _renumbered(best[1])


def coarse_chain(flux: Array, labels: Array) -> tuple[Array, Array]:
    """Pc, and its stationary law."""
    chi = np.eye(labels.max() + 1)[labels]
    between = chi.T @ flux @ chi
    return between / between.sum(axis=1, keepdims=True), between.sum(axis=1)


def misfit(flux: Array, chi: Array, coarse: Array, law: Array) -> tuple[float, Array]:
    """J less its constant Σ (μ_i / μ_j) P_ij², and its gradient in χ. No (cells, cells) matrix is made."""
    into, weighted = flux @ chi, law[:, None] * chi
    masses, overlap, between = weighted.sum(axis=0), chi.T @ weighted, chi.T @ into
    scaled = coarse / masses
    gap = overlap @ scaled @ overlap - between
    by_overlap = scaled @ overlap @ scaled.T + scaled.T @ overlap @ scaled
    gradient = 2 * (weighted @ by_overlap - into @ (scaled + scaled.T))
    gradient -= 2 * np.outer(law, (gap * scaled).sum(axis=0) / masses)
    return float((scaled * (gap - between)).sum()), gradient


def soft_attractors(
    flux: Array, labels: Array, coarse: Array, tol: float, rounds: int
) -> tuple[Array, Diagnostics]:
    """χ as a softmax, by L-BFGS from the labels with Pc held fixed."""
    law, shape, loss = flux.sum(axis=1), (len(labels), len(coarse)), list[float]()

    def objective(logits: Array) -> tuple[float, Array]:
        chi = softmax(logits.reshape(shape), axis=1)
        value, gradient = misfit(flux, chi, coarse, law)
        slope = chi * (gradient - (chi * gradient).sum(axis=1, keepdims=True))
        return len(labels) * value, len(labels) * slope.ravel()

    found = minimize(
        objective,
        5 * (np.eye(len(coarse))[labels] - 1).ravel(),
        jac=True,
        method="L-BFGS-B",
        callback=lambda intermediate_result: loss.append(intermediate_result.fun / len(labels)),
        options={"maxiter": rounds, "ftol": tol, "gtol": 1e-8},
    )
    return softmax(found.x.reshape(shape), axis=1), Diagnostics(
        found.status != 1, found.nit, loss=tuple(loss)
    )


def _renumbered(labels: Array) -> Array:
    """In order of first appearance."""
    _, firsts, numbers = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[numbers]


@kernel
def _calibrate(table: Array, target: float, lo: int, hi: int) -> None:
    """Replace each row of distances by its law, finding log b by Newton's steps within a bracket."""
    for i in range(lo, hi):
        row = table[i]
        row[i] = row.max()
        excess = row - row.min()
        low, high, log_rate = -np.inf, np.inf, -np.log(excess.mean() + 1e-100)
        for _ in range(60):
            rate, total, mean, square = np.exp(log_rate), 0.0, 0.0, 0.0
            for j in range(len(row)):
                row[j] = weight = exp_above(-rate * excess[j], -600.0) * (j != i)
                total, mean, square = (
                    total + weight,
                    mean + weight * excess[j],
                    square + weight * excess[j] ** 2,
                )
            mean, square = mean / total, square / total
            error = np.log(total) + rate * mean - target
            if abs(error) < 1e-7:
                break
            low, high = (log_rate, high) if error > 0 else (low, log_rate)
            log_rate += min(max(error / (rate**2 * max(square - mean**2, 0.0) + 1e-100), -1.5), 1.5)
            log_rate = log_rate if low < log_rate < high else (low + high) / 2
        row /= total
