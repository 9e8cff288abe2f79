"""A field that is a sum of Gaussian bumps, fitted to velocities of which some are outliers."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.spatial.distance import cdist
from scipy.special import expit, gammaln

from trajbench.core.diagnostics import Diagnostics
from trajbench.core.types import Array
from trajbench.numerics.sampling import spread_rows

_BLOCK, _LEAST_CHANCE, _SURE = 4096, 1e-5, 0.75


@dataclass(frozen=True, eq=False)
class KernelField:
    """f(x) = Σ_m exp(−sharpness |x − centres_m|²) weights_m."""

    centres: Array
    sharpness: float
    weights: Array

    def bumps(self, x: Array) -> Array:
        """(points, centres)."""
        origin = self.centres[0]
        x, centres = x - origin, self.centres - origin
        logs = 2 * self.sharpness * x @ centres.T
        logs -= self.sharpness * (centres**2).sum(axis=1)
        logs -= self.sharpness * (x**2).sum(axis=1, keepdims=True)
        return np.exp(np.maximum(logs, -200, out=logs), out=logs)

    def __call__(self, x: Array) -> Array:
        return np.vstack([self.bumps(x[lo : lo + _BLOCK]) @ self.weights for lo in range(0, len(x), _BLOCK)])

    def jacobian(self, x: Array) -> Array:
        bumps, dim = self.bumps(x), x.shape[1]
        pairs = (self.weights[:, :, None] * self.centres[:, None]).reshape(-1, dim * dim)
        spread = (bumps @ pairs).reshape(-1, dim, dim) - (bumps @ self.weights)[:, :, None] * x[:, None]
        return 2 * self.sharpness * spread


def usual_sharpness(centres: Array) -> float:
    """1/h², where h is √2/1.5 of the mean distance from a centre to the nearest fifth of them."""
    nearest = np.sort(cdist(centres, centres), axis=1)[:, 1 : max(2, len(centres) // 5)]
    return float((np.sqrt(2) / 1.5 * nearest.mean()) ** -2)


def best_sharpness(x: Array, v: Array, centres: Array, penalty: float) -> float:
    """The usual one, or that of a wider bump if it predicts every fourth point better from the others."""
    rows = spread_rows(len(x), _BLOCK)
    x, v, held = x[rows], v[rows], np.arange(len(rows)) % 4 == 0

    def error(sharpness: float) -> float:
        field = fit_field(x[~held], v[~held], centres, sharpness, penalty, None, 0.1, 5)[0]
        return float(np.linalg.norm(field(x[held]) - v[held], axis=1).mean())

    return min(usual_sharpness(centres) / np.array([1, 2.5, 6]), key=error)


def log_ball(v: Array) -> float:
    """The log volume of the ball that holds all the velocities, in which an outlier is anywhere."""
    dim = v.shape[1]
    return float(dim * np.log(np.sqrt(np.pi) * np.linalg.norm(v, axis=1).max()) - gammaln(dim / 2 + 1))


def fit_field(
    x: Array,
    v: Array,
    centres: Array,
    sharpness: float,
    penalty: float,
    log_volume: float | None,
    tol: float,
    max_iter: int,
) -> tuple[KernelField, Array, Diagnostics]:
    """The field and each point's chance of being an inlier, by expectation and maximisation.

    A residual is normal, or else uniform over a volume whose log is given. None allows no outliers.
    """
    blank = KernelField(centres, sharpness, np.zeros((len(centres), v.shape[1])))
    bumps, gram, dim = blank.bumps(x), blank.bumps(centres), v.shape[1]
    squares, share, chances, weights = (v**2).sum(axis=1), 0.9, np.ones(len(x)), blank.weights
    variance, least = squares.mean() / dim + 1e-300, 1e-12 * squares.mean() + 1e-300
    normal, history, change = bumps.T @ bumps, list[float](), np.inf
    while change > tol and len(history) < max_iter:
        if log_volume is not None:
            odds = np.log(share / (1 - share)) + log_volume - dim / 2 * np.log(2 * np.pi * variance)
            chances = np.maximum(expit(odds - squares / (2 * variance)), _LEAST_CHANCE)
        # Most points are sure inliers, and leave the normal matrix as it was.
        doubted = np.flatnonzero(chances < 1 - 1e-9)
        lost = bumps[doubted] * np.sqrt(1 - chances[doubted, None])
        system = normal - lost.T @ lost + penalty * variance * gram
        system[np.diag_indices_from(system)] += 1e-12 * np.trace(normal)
        weights = linalg.cho_solve(linalg.cho_factor(system), bumps.T @ (chances[:, None] * v))
        squares = np.square(v - bumps @ weights).sum(axis=1)
        former, variance = variance, max(chances @ squares / (dim * chances.sum()), least)
        share, change = np.clip(np.mean(chances > _SURE), 0.05, 0.95), abs(variance / former - 1)
        history.append(float(variance))
    diagnostics = Diagnostics(bool(change <= tol), len(history), float(change), tuple(history))
    return KernelField(centres, sharpness, weights), chances, diagnostics
