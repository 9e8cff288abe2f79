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
from trajbench.numerics.distances import radius, total_distance
from trajbench.numerics.exact import exact_transport
from trajbench.numerics.gibbs import Gibbs
from trajbench.numerics.sinkhorn import sinkhorn

_MMD_BANDWIDTHS = np.array([0.25, 0.5, 1.0])  # in units of the second sample's radius


def energy(x: Any, y: Any, a: Any = None, b: Any = None) -> float:
    """The unbiased energy distance 2 E|X − Y| − E|X − X'| − E|Y − Y'|.

    Its mean is 0 only for equal laws, at any sample size, so it can be slightly negative.
    """
    return -_discrepancy(total_distance, 0.0, *_samples(x, y, a, b))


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
    return float(
        np.mean([_discrepancy(partial(_gaussian_total, width), 1.0, x, y, a, b) for width in widths])
    )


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
    import ot

    x, y, a, b = _samples(x, y, a, b)
    directions = checks.generator(rng).standard_normal(
        (x.shape[1], checks.count("n_directions", n_directions))
    )
    directions /= np.linalg.norm(directions, axis=0)
    costs = ot.wasserstein_1d(x @ directions, y @ directions, a, b, p=checks.within("p", p, 1))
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
    """Checked points and weights that sum to 1, without the points that have none."""
    x = checks.points("x", x)
    y = checks.points("y", y, x.shape[1])
    a, b = checks.weights("a", a, len(x)), checks.weights("b", b, len(y))
    return x[a > 0], y[b > 0], a[a > 0] / a.sum(), b[b > 0] / b.sum()


def _discrepancy(
    total: Callable[..., float], at_zero: float, x: Array, y: Array, a: Array, b: Array
) -> float:
    """E k(X, X') + E k(Y, Y') − 2 E k(X, Y), where no point is paired with itself."""
    if max(a @ a, b @ b) > 1 - 1e-12:
        raise InputError(f"This distance needs at least 2 points on each side, not {len(x)} and {len(y)}.")
    within = [(total(z, z, w, w) - at_zero * (w @ w)) / (1 - w @ w) for z, w in ((x, a), (y, b))]
    return float(sum(within) - 2 * total(x, y, a, b))


def _gaussian_total(bandwidth: float, x: Array, y: Array, a: Array, b: Array) -> float:
    return float(np.exp(logsumexp(Gibbs(x, y, bandwidth**2).log_sums(np.log(b)), b=a)))
