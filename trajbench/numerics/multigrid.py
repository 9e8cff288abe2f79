"""Solving with a graph's Laplacian, in time and memory that grow in step with its edges.

A sparse LU fills in badly on neighbour graphs. So points are merged into small groups, again and again,
and only the last graph is factorised. Each level is wrapped in a few Krylov steps (Notay's K-cycle).

Merging is right only if each point counts by how often walks visit it. Otherwise a set that walks seldom
leave is far easier to leave on the merged graph, and the solver stalls. So each row is first multiplied by
its visits, which also makes the symmetric part of the matrix positive definite.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from trajbench.core.errors import NotConverged
from trajbench.core.types import Array
from trajbench.numerics.clustering import summing
from trajbench.numerics.lanes import load, store, width, zeros
from trajbench.numerics.laplacian import NARROW, Laplacian
from trajbench.numerics.neighbours import rescaled
from trajbench.numerics.simd import kernel

_DIRECT, _GROUP, _STRONG = 600, 8, 0.25
_RESTART, _MOST_RESTARTS, _ROUNDING = 12, 80, 2e-16
_MOST_CYCLES, _SWEEPS = 20, 4  # in the search for the visits
_LANES = width(NARROW)


class Multigrid:
    """A solver for A x = b. From every point some exit of A must be within reach.

    `visits` are the weights of the rows. They are found unless given: for a reversible walk, its degrees.
    """

    def __init__(self, laplacian: Laplacian, visits: Array | None = None) -> None:
        if visits is None:
            visits = np.ones(laplacian.size) if _is_small(laplacian) else rough_visits(laplacian)
        self._visits, self._top = visits[:, None], _Level(_weighted(laplacian, visits))

    def approximate(self, b: Array, steps: int) -> Array:
        """Some steps towards x. `b` has a multiple of `NARROW` columns."""
        return self._top.steps(b * self._visits, steps)

    def solve(self, b: Array, start: Array | None = None, tol: float = 1e-9) -> Array:
        """x, for any number of columns, each with a mean error below about `tol` times its largest entry."""
        x, size = np.zeros(b.shape) if start is None else start.astype(float), b.shape[1]
        for lo in range(0, size, NARROW):
            part, room = slice(lo, lo + NARROW), [(0, 0), (0, max(lo + NARROW - size, 0))]
            target, panel = (np.pad(each.copy(), room) for each in (b[:, part] * self._visits, x[:, part]))
            x[:, part] = self._solve(target, panel, tol)[:, : size - lo]
        return x

    def _solve(self, b: Array, x: Array, tol: float) -> Array:
        """The error of a walk is the sum of the residuals that it visits."""
        for _ in range(_MOST_RESTARTS):
            residual = self._top.laplacian.combine(x, b.copy(), -1.0, 0.0, 1.0)
            allowed = (tol * len(x) + _ROUNDING * self._top.laplacian.diagonal.sum()) * np.abs(x).max(axis=0)
            if (_totals(residual) <= allowed).all():
                return x
            x += self._top.steps(residual, _RESTART, allowed / 2)
        raise NotConverged(
            f"The Markov chain's solver stopped at a residual of {_totals(residual).max() / len(x):.1e}. "
            "More neighbours make the chain better connected."
        )


def rough_visits(laplacian: Laplacian) -> Array:
    """How many steps are spent at each point by one walk from every point, to about a factor of 2."""
    visits = np.ones(laplacian.size)
    for _ in range(_MOST_CYCLES):
        visits *= (change := _visits(_weighted(laplacian, visits), np.ones(laplacian.size)))
        if 0.5 < change.min() <= change.max() < 2:
            break
    return visits


class _Level:
    def __init__(self, laplacian: Laplacian) -> None:
        self.laplacian = laplacian
        self._factors = splu(laplacian.to_matrix().tocsc()) if _is_small(laplacian) else None

    def steps(self, b: Array, most: int, allowed: Array | None = None) -> Array:
        """For each column, the mix of up to `most` cycles whose residual is orthogonal to them all."""
        if self._factors:
            return np.ascontiguousarray(self._factors.solve(b))
        x, left, earlier = np.zeros(b.shape), b.copy(), list[tuple[Array, Array, Array]]()
        for _ in range(most):
            direction = self._cycle(left)
            image = self.laplacian @ direction
            for old_direction, old_image, square in earlier:
                overlap = -_dots(image, old_direction) / square
                _add(direction, old_direction, overlap)
                _add(image, old_image, overlap)
            square = _dots(direction, image) + 1e-300
            length = _dots(direction, left) / square
            _add(x, direction, length)
            _add(left, image, -length)
            if allowed is not None and (_totals(left) <= allowed).all():
                break
            earlier.append((direction, image, square))
        return x

    def _cycle(self, b: Array) -> Array:
        x, (groups, merge, coarse) = np.zeros(b.shape), self._coarser
        self.laplacian.sweep(x, b, backwards=False)
        x += coarse.steps(merge @ self.laplacian.combine(x, b.copy(), -1.0, 0.0, 1.0), 2).take(groups, axis=0)
        self.laplacian.sweep(x, b, backwards=True)
        return x

    @cached_property
    def _coarser(self) -> tuple[Array, Any, _Level]:
        groups, merge, coarse = _merged(self.laplacian)
        return groups, merge, _Level(coarse)


def _is_small(laplacian: Laplacian) -> bool:
    """A graph with few edges for its size cannot be merged much further, and does not fill in."""
    return laplacian.size <= _DIRECT or laplacian.weights.nnz <= 2 * laplacian.size


def _weighted(laplacian: Laplacian, visits: Array) -> Laplacian:
    return Laplacian(rescaled(laplacian.weights, visits), visits * laplacian.exits)


def _merged(laplacian: Laplacian) -> tuple[Array, Any, Laplacian]:
    """Each point's group, the matrix that sums over groups, and the graph of groups."""
    groups, coarse = np.arange(laplacian.size), laplacian
    while 2 * coarse.weights.nnz > laplacian.weights.nnz and not _is_small(coarse):
        weights = coarse.weights
        step = _groups(weights.indptr, weights.indices, weights.data)
        merge, shape = summing(step), (coarse.size, step.max() + 1)
        by_group = sparse.csr_array((weights.data, step[weights.indices], weights.indptr), shape)
        groups, coarse = step[groups], Laplacian(merge @ by_group, merge @ coarse.exits)
    return groups, summing(groups), coarse


def _visits(laplacian: Laplacian, starts: Array) -> Array:
    """One cycle from 1 towards the solution of A'v = starts. Each step keeps it positive."""
    if _is_small(laplacian):
        return np.maximum(splu(laplacian.to_matrix().tocsc()).solve(starts, "T"), starts / laplacian.diagonal)
    weights, visits = laplacian.weights, np.ones(len(starts))
    _spread(weights.indptr, weights.indices, weights.data, laplacian.diagonal, starts, visits)
    groups, merge, coarse = _merged(_weighted(laplacian, visits))
    factors = _visits(coarse, merge @ starts)
    if coarse.weights.nnz < weights.nnz / 4 and not _is_small(coarse):
        factors *= _visits(_weighted(coarse, factors), merge @ starts)
    visits *= factors[groups]
    _spread(weights.indptr, weights.indices, weights.data, laplacian.diagonal, starts, visits)
    return visits


@kernel
def _spread(starts: Array, columns: Array, weights: Array, diagonal: Array, b: Array, v: Array) -> None:
    """Gauss-Seidel for A'v = b, forwards and backwards in turn, without a transposed copy."""
    n, inflow = len(v), np.zeros(len(v))
    for sweep in range(_SWEEPS + 1):
        for step in range(n):
            i = step if sweep % 2 else n - 1 - step
            change = v[i]  # the first pass only sends the start along
            if sweep:
                v[i] = (b[i] + max(inflow[i], 0.0)) / diagonal[i]
                change = v[i] - change
            for k in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
                inflow[np.uint32(columns[k])] += weights[k] * change


@kernel
def _groups(starts: Array, columns: Array, weights: Array) -> Array:
    """Each free point takes free neighbours to whom it matters. With none, it follows its strongest edge."""
    n, n_groups = len(starts) - 1, 0
    groups, strongest, partners = np.full(n, -1, np.int32), np.zeros(n), np.arange(n)
    for i in range(n):
        for k in range(starts[i], starts[i + 1]):
            for one, other in ((i, np.int64(columns[k])), (np.int64(columns[k]), i)):
                if weights[k] > strongest[one]:
                    strongest[one], partners[one] = weights[k], other
    for i in range(n):
        if groups[i] >= 0:
            continue
        taken = 1
        for k in range(starts[i], starts[i + 1]):
            j = columns[k]
            if taken < _GROUP and groups[j] < 0 and weights[k] >= _STRONG * max(strongest[i], strongest[j]):
                groups[j], taken = n_groups, taken + 1
        if taken > 1:
            groups[i], n_groups = n_groups, n_groups + 1
    for i in range(n):
        if groups[i] < 0:
            if groups[partners[i]] < 0:
                groups[partners[i]], n_groups = n_groups, n_groups + 1
            groups[i] = groups[partners[i]]
    return groups


@kernel
def _dots(a: Array, b: Array) -> Array:
    """The inner product of each pair of columns."""
    out = np.zeros(a.shape[1])
    for lo in range(0, len(a), 256):
        for first in range(0, a.shape[1], NARROW):
            total = zeros(a, _LANES)
            for at in range(lo * a.shape[1] + first, min(lo + 256, len(a)) * a.shape[1], a.shape[1]):
                total = total + load(a, at, _LANES) * load(b, at, _LANES)
            store(out, first, load(out, first, _LANES) + total)
    return out


@kernel
def _add(total: Array, x: Array, factors: Array) -> None:
    for i in range(len(x)):
        for first in range(0, x.shape[1], NARROW):
            at = i * x.shape[1] + first
            store(total, at, load(total, at, _LANES) + load(x, at, _LANES) * load(factors, first, _LANES))


@kernel
def _totals(x: Array) -> Array:
    """The sum of the sizes in each column."""
    out = np.zeros(x.shape[1])
    for i in range(len(x)):
        for j in range(x.shape[1]):
            out[j] += abs(x[i, j])
    return out
