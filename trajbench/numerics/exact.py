"""Exact optimal transport, from points to a plan."""

import numpy as np
from scipy.spatial.distance import cdist

from trajbench.core import checks
from trajbench.core.types import Array
from trajbench.numerics.plans import SparsePlan
from trajbench.numerics.simplex import Simplex
from trajbench.numerics.sinkhorn import sinkhorn

MAX_PIVOTS = 100_000_000
_WARM_START_PAIRS = 2_000_000
_BYTES = 12  # for each pair: the cost, and Sinkhorn's kernel


def exact_transport(
    x: Array,
    y: Array,
    p: float = 2,
    max_iter: int = MAX_PIVOTS,
    a: Array | None = None,
    b: Array | None = None,
) -> tuple[SparsePlan, float]:
    """The cheapest plan for the cost |x − y|^p, and its cost. Weights are positive and sum to 1."""
    a, b = checks.weights("a", a, len(x)), checks.weights("b", b, len(y))
    if x.shape[1] == 1:
        import ot

        plan = SparsePlan(ot.emd_1d(x[:, 0], y[:, 0], a, b, dense=False))
    else:
        checks.require_memory(
            _BYTES * len(x) * len(y),
            f"Exact transport between {len(x):,} and {len(y):,} cells",
            "Use entropic-ot, the energy distance, or a random subset of the cells.",
        )
        cost = _squared_cost(x, y, a, b) if p == 2 else _power_cost(x, y, p)
        cost -= cost.min(axis=0)
        plan = Simplex(a, b).solve(cost, max_iter)
    pairs = plan.matrix.tocoo()
    return plan, float(pairs.data @ np.linalg.norm(x[pairs.row] - y[pairs.col], axis=1) ** p)


def _power_cost(x: Array, y: Array, p: float) -> Array:
    cost = cdist(x, y)
    return cost if p == 1 else np.power(cost, p, out=cost)


def _squared_cost(x: Array, y: Array, a: Array, b: Array) -> Array:
    """One with the same plan that is quicker to solve: between the centred clouds, less rough prices."""
    x, y = x - a @ x, y - b @ y
    cost = cdist(x, y, "sqeuclidean")
    if cost.size >= _WARM_START_PAIRS and cost.any():
        epsilon = 0.002 * cost.mean()
        cost -= epsilon * sinkhorn(x, y, epsilon / 2, a, b, tol=1e-2).log_u[:, None]
    return cost
