"""Where a Markov chain ends, and how long it takes."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from trajbench.core.types import Array
from trajbench.numerics.laplacian import Laplacian
from trajbench.numerics.multigrid import Multigrid

# The chance at each step that a walk is given up. It bounds every walk, so that no system is singular.
GIVE_UP = 1e-9


def expected_payoff(
    walk: Any, stops: Any, payoffs: Array, exits: Any = 0.0, income: Any = 0.0, guess: Array | None = None
) -> Array:
    """(cells, columns): what a walk from each cell has gained, on average, when it ends.

    It ends with that cell's row of `payoffs` at a cell in the mask `stops`. Elsewhere it gains `income` at
    each step, and leaves the graph with the chance `exits`, which with the row of `walk` makes up 1. If it is
    given up it gains the row of `guess`.
    """
    free, out = np.flatnonzero(~stops), payoffs.astype(float)
    if len(free):
        rows = sparse.csr_array(walk)[free]
        into = rows[:, np.flatnonzero(stops)]
        laplacian = Laplacian(
            rows[:, free], into.sum(axis=1) + np.broadcast_to(exits, len(stops))[free] + GIVE_UP
        )
        gains = into @ out[stops] + np.broadcast_to(income, out.shape)[free]
        del rows, into
        start = None if guess is None else guess[free]
        out[free] = Multigrid(laplacian).solve(gains if start is None else gains + GIVE_UP * start, start)
    return out


def stationary_law(walk: Any) -> Array:
    """Where walks from all cells alike are in the long run, by a direct solve. For small chains."""
    matrix = Laplacian(walk, GIVE_UP).to_matrix().T.tocsc()
    law = np.maximum(spsolve(matrix, np.full(walk.shape[0], GIVE_UP)), 0)
    return law / law.sum()
