"""Generalised Perron cluster analysis: the crispest memberships that lie in a chain's slow subspace."""

import numpy as np
from scipy.optimize import minimize

from trajbench.core.types import Array
from trajbench.numerics.schur import Subspace
from trajbench.numerics.simd import kernel
from trajbench.numerics.threads import serial_blas

_ALL_CELLS, _DIRECTIONS = 500, 128


def gpcca(subspace: Subspace) -> tuple[Array, Array]:
    """The memberships χ = X A, and the coarse matrix Pc for which P χ = χ Pc.

    A starts from the most distant cells, and then minimises m − Σ_b (A'A)_bb / A_1b by Nelder and Mead's
    method. Its first row and column follow from χ ≥ 0 and from χ's rows summing to 1.
    """
    x, m = subspace.vectors, subspace.vectors.shape[1]
    if m == 1:
        return np.ones_like(x), np.ones((1, 1))
    with serial_blas():
        first = np.linalg.inv(x[_vertices(x)])
        start = first[1:, 1:].ravel()
        outer, every = x[_outer_cells(x, first), 1:].T.copy(), x[:, 1:].T.copy()
        found = minimize(lambda free: _blur(_feasible(free, outer)), start, method="Nelder-Mead").x
        turn = min((_feasible(free, every) for free in (start, found)), key=_blur)
        memberships = np.maximum(x @ turn, 0)
    return memberships / memberships.sum(axis=1, keepdims=True), np.linalg.solve(turn, subspace.action @ turn)


def _vertices(x: Array) -> list[int]:
    """Each is the cell farthest from the affine span of those before."""
    rows = [int(np.square(x).sum(axis=1).argmax())]
    left = x - x[rows[0]]
    for _ in range(x.shape[1] - 1):
        rows.append(int(np.square(left).sum(axis=1).argmax()))
        direction = left[rows[-1]] / np.linalg.norm(left[rows[-1]])
        left -= np.outer(left @ direction, direction)
    return rows


def _outer_cells(x: Array, turn: Array) -> Array:
    """Only cells on the hull can bind χ ≥ 0, so the search looks at the extremes in many directions."""
    if len(x) <= _ALL_CELLS:
        return np.arange(len(x))
    directions = np.random.default_rng(0).standard_normal((_DIRECTIONS, x.shape[1]))
    heights = (x @ direction for direction in (*directions, *turn.T))
    return np.unique([(height.argmin(), height.argmax()) for height in heights])


@kernel
def _feasible(free: Array, columns: Array) -> Array:
    m, heights = len(columns) + 1, np.empty(columns.shape[1])
    turn = np.empty((m, m))
    for a in range(1, m):
        turn[a, 0] = 0
        for b in range(1, m):
            turn[a, b] = free[(a - 1) * (m - 1) + b - 1]
            turn[a, 0] -= turn[a, b]
    for b in range(m):
        heights[:] = 0
        for a in range(1, m):
            weight, column = turn[a, b], columns[a - 1]
            for i in range(len(heights)):
                heights[i] += weight * column[i]
        turn[0, b] = -heights.min()
    return turn / turn[0].sum()


def _blur(turn: Array) -> float:
    return float(len(turn) - (np.square(turn).sum(axis=0) / np.maximum(turn[0], 1e-300)).sum())
