"""Damped Newton steps, for a Sinkhorn dual whose plan has nearly fallen apart into groups.

At a very small ε, mass must cross between groups by entries that are still tiny, and Sinkhorn's steps take
ever longer to find them. The plan is then sparse, so its Hessian can be factorised.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from trajbench.core.diagnostics import Diagnostics
from trajbench.core.types import Array
from trajbench.numerics.descent import Slope, is_lower

_LEAST_DAMPING = 1e-12


def newton(
    evaluate: Callable[[Array], Slope], hessian: Callable[[], Any], start: Array, tol: float, max_iter: int
) -> tuple[Array, Diagnostics]:
    """As `descent.minimise`. `hessian` is that of the last evaluation, or None if it is too dense.

    It is a sparse matrix whose last rows are the unknowns'; any before them are eliminated.
    """
    from scipy import sparse
    from scipy.sparse.linalg import splu

    x, here, spent, damping = start, evaluate(start), 1, 1e-3
    while here.residual > tol and spent < max_iter - 1 and (matrix := hessian()) is not None:
        extra = (matrix.shape[0] - len(x), 0)
        damped = matrix + sparse.diags_array(np.pad(damping * here.weights + 1e-300, extra))
        factors = splu(damped.tocsc(), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
        direction = factors.solve(np.pad(-here.gradient, extra))[extra[0] :]
        damping = max(damping / 4, _LEAST_DAMPING)
        while spent < max_iter - 1:
            there, spent = evaluate(x + direction), spent + 1
            if is_lower(here, there, direction @ here.gradient, direction @ there.gradient):
                x, here = x + direction, there
                break
            direction, damping = direction / 3, min(3 * damping, 1.0)
        # A plain step mends the columns that are off by a large factor, which Newton's does slowly.
        x = x + here.step
        here, spent = evaluate(x), spent + 1
    return x, Diagnostics(bool(here.residual <= tol), spent, here.residual)
