"""Exact optimal transport, by our network simplex for equal weights, and by POT's for others."""

import warnings

import numpy as np
from scipy.spatial.distance import cdist

from trajbench.core import checks
from trajbench.core.errors import NotConverged
from trajbench.core.types import Array
from trajbench.numerics.plans import SparsePlan
from trajbench.numerics.simplex import Simplex
from trajbench.numerics.sinkhorn import sinkhorn

MAX_PIVOTS = 100_000_000
_WARM_START_PAIRS = 200_000
_OWN_BYTES, _POT_BYTES = 12, 48  # for each pair: the cost, and Sinkhorn's kernel or POT's plan and arcs

type Potentials = tuple[Array, Array] | None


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
        is_even = not (np.ptp(a) or np.ptp(b))
        checks.require_memory(
            (_OWN_BYTES if is_even else _POT_BYTES) * len(x) * len(y),
            f"Exact transport between {len(x):,} and {len(y):,} cells",
            "Use entropic-ot, the energy distance, or a random subset of the cells.",
        )
        warm_from = _WARM_START_PAIRS * (10 if is_even else 1)
        cost, start = _squared_cost(x, y, a, b, warm_from) if p == 2 else (_power_cost(x, y, p), None)
        plan = _even_plan(cost, start, max_iter) if is_even else _weighted_plan(cost, start, max_iter, a, b)
    pairs = plan.matrix.tocoo()
    return plan, float(pairs.data @ np.linalg.norm(x[pairs.row] - y[pairs.col], axis=1) ** p)


def _even_plan(cost: Array, start: Potentials, max_iter: int) -> SparsePlan:
    if start:
        cost -= start[0][:, None]
    cost -= cost.min(axis=0)
    return Simplex(*cost.shape).solve(cost, max_iter)


def _weighted_plan(cost: Array, start: Potentials, max_iter: int, a: Array, b: Array) -> SparsePlan:
    import ot

    scale = cost.max() or 1.0  # the solver's tolerance is absolute
    cost /= scale
    start = start and (start[0] / scale, start[1] / scale)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        matrix, log = ot.emd(a, b, cost, numItermax=max_iter, log=True, potentials_init=start)
    if log["warning"] is not None:
        residual = np.abs(matrix.sum(axis=1) - a).sum()
        raise NotConverged(
            f"Exact transport is not optimal after {max_iter:,} pivots (marginal residual "
            f"{residual:.2g}). Raise max_iter."
        )
    return SparsePlan(matrix)


def _power_cost(x: Array, y: Array, p: float) -> Array:
    cost = cdist(x, y)
    return cost if p == 1 else np.power(cost, p, out=cost)


def _squared_cost(x: Array, y: Array, a: Array, b: Array, warm_from: int) -> tuple[Array, Potentials]:
    """The cost between the centred clouds, which has the same plan, and potentials to start from."""
    x, y = x - a @ x, y - b @ y
    cost = cdist(x, y, "sqeuclidean")
    if cost.size < warm_from or not cost.any():
        return cost, None
    epsilon = 0.002 * cost.mean()
    rough = sinkhorn(x, y, epsilon / 2, a, b, tol=1e-2)
    return cost, (epsilon * rough.log_u, epsilon * rough.log_v)
