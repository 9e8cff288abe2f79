"""Distances between two samples of a law."""

from typing import Any

from trajbench.core import checks
from trajbench.core.errors import InputError
from trajbench.numerics.distances import total_distance
from trajbench.numerics.exact import exact_transport


def energy(x: Any, y: Any) -> float:
    """The unbiased energy distance 2 E|X − Y| − E|X − X'| − E|Y − Y'| between (n, dim) and (m, dim).

    Its mean is 0 only for equal laws, at any sample size, so it can be slightly negative.
    """
    x = checks.points("x", x)
    y = checks.points("y", y, x.shape[1])
    n, m = len(x), len(y)
    if min(n, m) < 2:
        raise InputError(f"The energy distance needs at least 2 points on each side, not {n} and {m}.")
    within = total_distance(x, x) / (n * (n - 1)) + total_distance(y, y) / (m * (m - 1))
    return 2 * total_distance(x, y) / (n * m) - within


def wasserstein(x: Any, y: Any, p: float = 2) -> float:
    """The exact p-Wasserstein distance between the samples (n, dim) and (m, dim).

    Between samples it is biased upwards and, in many dimensions, rewards collapse. Compare it with the
    distance between two true samples of the same sizes, and rank by `energy`.
    """
    x = checks.points("x", x)
    y = checks.points("y", y, x.shape[1])
    if checks.number("p", p) < 1:
        raise InputError(f"p must be at least 1, but it is {p!r}.")
    return exact_transport(x, y, p)[1] ** (1 / p)
