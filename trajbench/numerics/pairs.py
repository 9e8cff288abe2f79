"""Pairs of points that are drawn from a transport plan."""

import numpy as np

from trajbench.core.types import Array
from trajbench.numerics.distances import mean_cost
from trajbench.numerics.exact import exact_transport
from trajbench.numerics.marginals import Resources
from trajbench.numerics.sampling import thin
from trajbench.numerics.sinkhorn import Side, solve

_NEARLY_EXACT = 1e-3


def paired(
    x: Array, y: Array, epsilon: float, n: int, rng: np.random.Generator, a: Array | None = None
) -> tuple[Array, Array]:
    """The rows of `n` pairs from the entropic plan, or from the exact one where ε is too small to matter."""
    a, plan = np.full(len(x), 1 / len(x)) if a is None else a / a.sum(), None
    if epsilon <= _NEARLY_EXACT * mean_cost(x - x.mean(axis=0), y - y.mean(axis=0)) / x.shape[1]:
        plan = exact_transport(x, y, a=a)[0]
    rows = thin(a, n, rng)
    return rows, (plan or solve(Side(x, a), Side.uniform(y), epsilon, Resources(1e-3), 10_000)).draw(
        rows, rng
    )
