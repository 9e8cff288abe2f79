"""Euclidean distances between clouds, in bounded memory."""

from itertools import product

import numpy as np
from scipy.spatial import KDTree

from trajbench.core.types import Array
from trajbench.numerics.simd import kernel
from trajbench.numerics.threads import n_pieces, run_pieces

_TREE_DIM = 10  # above this a tree is slower than comparing every pair
_DIRECT_DIM = 14  # above this a matrix product is faster than subtracting
_MEDIAN_POINTS = 2000
_TILE = 256


def radius(x: Array, weights: Array | None = None) -> float:
    """The root mean square distance of the points from their mean."""
    centred = x - x[0]
    largest = np.abs(centred).max()  # dividing by it keeps the squares within range
    if largest == 0:
        return 0.0
    scaled = centred / largest
    squares = (scaled - np.average(scaled, axis=0, weights=weights)) ** 2
    return float(largest * np.sqrt(np.average(squares, axis=0, weights=weights).sum()))


def usual_length(vectors: Array) -> float:
    """Their root mean square length."""
    return float(np.sqrt(np.square(vectors).sum(axis=1).mean()))


def mean_cost(x: Array, y: Array) -> float:
    """The mean of ½|x_i − y_j|² over all pairs."""
    return 0.5 * float((x.var(axis=0) + y.var(axis=0) + (x.mean(axis=0) - y.mean(axis=0)) ** 2).sum())


def median_cost(x: Array, y: Array) -> float:
    """The median of ½|x_i − y_j|², over at most 2,000 evenly spaced points of each cloud.

    It is the mean if most points coincide, and 1 if all do.
    """
    x, y = (cloud[:: -(-len(cloud) // _MEDIAN_POINTS)] - y[0] for cloud in (x, y))
    halves = [0.5 * np.einsum("ij,ij->i", cloud, cloud) for cloud in (x, y)]
    left, right = (
        np.column_stack([-x, halves[0], np.ones(len(x))]),
        np.column_stack([y, np.ones(len(y)), halves[1]]),
    )
    costs = (left @ right.T).ravel()
    costs.partition(middle := len(costs) // 2)
    median = costs[middle] if len(costs) % 2 else (costs[middle] + costs[:middle].max()) / 2
    mean = mean_cost(x, y)
    return float(median) if median > 1e-12 * mean else mean or 1.0


def nearest(points: Array, candidates: Array) -> Array:
    """For each point, the row of the nearest candidate."""
    if points.shape[1] <= _TREE_DIM:
        return KDTree(candidates).query(points)[1]
    from sklearn.metrics import pairwise_distances_argmin

    centre = candidates.mean(axis=0)
    return pairwise_distances_argmin(points - centre, candidates - centre)


def distinct_rows(x: Array) -> tuple[Array, Array]:
    """One row for each distinct point, and for each row its point's place among those."""
    whole = np.add(x, 0.0, order="C")  # so that −0 has the bytes of 0
    whole = whole.view(f"V{x.shape[1] * whole.itemsize}")[:, 0]  # far faster than axis=0
    return np.unique(whole, return_index=True, return_inverse=True)[1:]


def total_distance(x: Array, y: Array, a: Array, b: Array) -> float:
    """Σ_ij a_i b_j |x_i − y_j|."""
    if x.shape[1] > _DIRECT_DIM:
        return _total_by_products(x, y, a, b)
    x, columns = np.array(x, order="C"), np.array(y.T, order="C")
    totals = np.zeros(n_pieces(len(x), y.size))

    def task(piece: int, lo: int, hi: int) -> None:
        totals[piece] = _total_distance(x[lo:hi], columns, a[lo:hi], b)

    run_pieces(task, len(x), y.size)
    return float(totals.sum())


def _total_by_products(x: Array, y: Array, a: Array, b: Array) -> float:
    centre = y[:: 1 + len(y) // 32].mean(axis=0)
    x, y = x - centre, y - centre
    left = np.column_stack([x, np.einsum("ij,ij->i", x, x), np.ones(len(x))])
    right = np.column_stack([-2 * y, np.ones(len(y)), np.einsum("ij,ij->i", y, y)])
    total = 0.0
    for i, j in product(range(0, len(x), _TILE), range(0, len(y), _TILE)):  # which stay in the cache
        squares = left[i : i + _TILE] @ right[j : j + _TILE].T
        total += a[i : i + _TILE] @ np.sqrt(np.abs(squares, out=squares), out=squares) @ b[j : j + _TILE]
    return float(total)


@kernel
def _total_distance(x: Array, columns: Array, a: Array, b: Array) -> float:
    total, squares, in_fours = 0.0, np.empty(_TILE), x.shape[1] // 4 * 4
    for lo in range(0, columns.shape[1], _TILE):
        width = min(_TILE, columns.shape[1] - lo)
        for i in range(len(x)):
            for j in range(width):
                squares[j] = 0.0
            for k in range(0, in_fours, 4):  # which passes over the sums a quarter as often
                p, q, r, s = columns[k, lo:], columns[k + 1, lo:], columns[k + 2, lo:], columns[k + 3, lo:]
                e, f, g, h = x[i, k], x[i, k + 1], x[i, k + 2], x[i, k + 3]
                for j in range(width):
                    squares[j] += (p[j] - e) ** 2 + (q[j] - f) ** 2 + (r[j] - g) ** 2 + (s[j] - h) ** 2
            for k in range(in_fours, x.shape[1]):
                here, there = x[i, k], columns[k, lo:]
                for j in range(width):
                    squares[j] += (there[j] - here) ** 2
            weight, weights = a[i], b[lo:]
            for j in range(width):
                total += weight * weights[j] * np.sqrt(squares[j])
    return total
