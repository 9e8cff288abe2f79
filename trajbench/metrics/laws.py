"""Distances between two samples, (n, dim) and (m, dim), of a law.

The weights `a` and `b` are scaled to sum to 1. `mass_error` scores the totals.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.special import logsumexp

from trajbench.core import checks
from trajbench.core.errors import InputError
from trajbench.core.types import Array, Seed
from trajbench.numerics.distances import distinct_rows, radius, total_distance
from trajbench.numerics.exact import exact_transport
from trajbench.numerics.gibbs import Gibbs
from trajbench.numerics.sinkhorn import sinkhorn

_MMD_BANDWIDTHS = np.array([0.25, 0.5, 1.0])  # in units of the second sample's radius
_LEAST_HALVED = 400


def energy(x: Any, y: Any, a: Any = None, b: Any = None) -> float:
    """The unbiased energy distance 2 E|X − Y| − E|X − X'| − E|Y − Y'|.

    Its mean is 0 only for equal laws, at any sample size, so it can be slightly negative.
    """
    return energy_from(y, b)(x, a)


def energy_from(y: Any, b: Any = None) -> Callable[..., float]:
    """`energy` as a function of x and a, with the part that depends on y alone worked out once."""
    return _Discrepancy(total_distance, 0.0, -1, *_sample("y", y, "b", b))


def mmd(x: Any, y: Any, a: Any = None, b: Any = None, bandwidth: float | None = None) -> float:
    """The unbiased squared maximum mean discrepancy for the kernel exp(−|x − y|² / 2 bandwidth²).

    By default it is the mean over three bandwidths taken from `y`, so give the truth second.
    """
    x, y, a, b = _samples(x, y, a, b)
    widths = (
        _MMD_BANDWIDTHS * (radius(y, b) or 1.0)
        if bandwidth is None
        else [checks.positive("bandwidth", bandwidth)]
    )
    return float(np.mean([_Discrepancy(partial(_gaussian_total, h), 1.0, 1, y, b)(x, a) for h in widths]))


def wasserstein(x: Any, y: Any, p: float = 2, a: Any = None, b: Any = None) -> float:
    """The exact p-Wasserstein distance between the samples.

    Between samples it is biased upwards and, in many dimensions, rewards collapse. Compare it with the
    distance between two true samples of the same sizes, and rank by `energy`.
    """
    x, y, a, b = _samples(x, y, a, b)
    return exact_transport(x, y, checks.within("p", p, 1), a=a, b=b)[1] ** (1 / p)


def sliced_wasserstein(
    x: Any, y: Any, p: float = 2, a: Any = None, b: Any = None, n_directions: int = 200, rng: Seed = 0
) -> float:
    """The p-Wasserstein distance between projections on random directions, as a p-th power mean."""
    (x, y, a, b), p = _samples(x, y, a, b), checks.within("p", p, 1)
    directions = checks.generator(rng).standard_normal(
        (x.shape[1], checks.count("n_directions", n_directions))
    )
    directions /= np.linalg.norm(directions, axis=0)
    if np.ptp(a) or np.ptp(b):
        import ot

        costs = ot.wasserstein_1d(x @ directions, y @ directions, a, b, p=p)
    else:  # the k-th point then covers the same quantiles in every direction
        cuts = np.union1d(np.arange(len(x) + 1) * len(y), np.arange(len(y) + 1) * len(x))
        ours, theirs = (np.sort(directions.T @ z.T) for z in (x, y))
        gaps = ours[:, cuts[:-1] // len(y)] - theirs[:, cuts[:-1] // len(x)]
        costs = np.abs(gaps) ** p @ np.diff(cuts) / cuts[-1]
    return float(costs.mean() ** (1 / p))


def sinkhorn_divergence(x: Any, y: Any, a: Any = None, b: Any = None, epsilon: float | None = None) -> float:
    """OT(x, y) − (OT(x, x) + OT(y, y)) / 2, where OT is entropic transport for the cost ½|x − y|².

    By default ε is a tenth of the variance of `y`, so give the truth second.
    """
    x, y, a, b = _samples(x, y, a, b)
    epsilon = 0.1 * (radius(y, b) or 1.0) ** 2 if epsilon is None else epsilon

    def transport(x: Array, y: Array, a: Array, b: Array) -> float:
        plan = sinkhorn(x, y, epsilon, a, b, tol=1e-5)
        return epsilon * float(a @ (plan.log_u - np.log(a)) + b @ (plan.log_v - np.log(b)))

    return transport(x, y, a, b) - (transport(x, x, a, a) + transport(y, y, b, b)) / 2


def _samples(x: Any, y: Any, a: Any, b: Any) -> tuple[Array, Array, Array, Array]:
    x, a = _sample("x", x, "a", a)
    y, b = _sample("y", y, "b", b, x.shape[1])
    return x, y, a, b


def _sample(
    name: str, points: Any, of_weights: str, weights: Any, dim: int | None = None
) -> tuple[Array, Array]:
    """Checked points and weights that sum to 1, without the points that have none."""
    points = checks.points(name, points, dim)
    weights = checks.weights(of_weights, weights, len(points))
    return points if weights.all() else points[weights > 0], weights[weights > 0] / weights.sum()


class _Discrepancy:
    """`sign` × (E k(X, X') + E k(Y, Y') − 2 E k(X, Y)), where no point is paired with itself.

    ``total(x, y, a, b)`` is Σ a_i b_j k(x_i, y_j), and `at_zero` is k(x, x).
    """

    def __init__(self, total: Callable[..., float], at_zero: float, sign: int, y: Array, b: Array) -> None:
        self.total, self.at_zero, self.sign = total, at_zero, sign
        self.y, self.b, self.within = self._merged(y, b)

    def __call__(self, x: Any, a: Any = None) -> float:
        x, a, within = self._merged(*_sample("x", x, "a", a, self.y.shape[1]))
        return self.sign * float(within + self.within - 2 * self.total(x, self.y, a, self.b))

    def _merged(self, z: Array, w: Array) -> tuple[Array, Array, float]:
        """The distinct points, their weights, and E k(Z, Z')."""
        if (alone := w @ w) > 1 - 1e-12:
            raise InputError(f"This distance needs at least 2 points on each side, not {len(z)}.")
        rows, copies = distinct_rows(z)
        if len(rows) < len(z):
            z, w = z[rows], np.bincount(copies, w)
        return z, w, (self._symmetric_total(z, w) - self.at_zero * alone) / (1 - alone)

    def _symmetric_total(self, z: Array, w: Array) -> float:
        if len(z) < _LEAST_HALVED:
            return self.total(z, z, w, w)
        points, weights = np.array_split(z, 2), np.array_split(w, 2)
        return sum(map(self._symmetric_total, points, weights, strict=True)) + 2 * self.total(
            *points, *weights
        )


def _gaussian_total(bandwidth: float, x: Array, y: Array, a: Array, b: Array) -> float:
    return float(np.exp(logsumexp(Gibbs(x, y, bandwidth**2).log_sums(np.log(b)), b=a)))
