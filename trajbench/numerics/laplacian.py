"""The Laplacian of a directed graph with exits, applied to several columns at once."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from trajbench.core.types import Array
from trajbench.numerics.lanes import load, store, width, zeros
from trajbench.numerics.simd import kernel
from trajbench.numerics.threads import run_pieces

NARROW, WIDE = 4, 16


class Laplacian:
    """(A x)_i = Σ_j w_ij (x_i − x_j) + exit_i x_i. For a walk P that is never lost, A is I − P.

    Differences are taken first, so an exit far smaller than the rounding of a row's total still counts.
    Every `x` is C-contiguous, with a multiple of `NARROW` columns.
    """

    def __init__(self, weights: Any, exits: Any = 0.0) -> None:
        weights = sparse.csr_array(weights)
        self.size = weights.shape[0]
        self.exits = np.array(np.broadcast_to(exits, self.size), dtype=float)
        if (loops := weights.diagonal()).any():
            weights = weights - sparse.diags_array(loops)
        self.weights = weights
        self._arrays = (weights.indptr.astype(np.int64), weights.indices.astype(np.uint32), weights.data)

    @cached_property
    def diagonal(self) -> Array:
        return self.weights.sum(axis=1) + self.exits

    def to_matrix(self) -> Any:
        return sparse.diags_array(self.diagonal) - self.weights

    def __matmul__(self, x: Array) -> Array:
        return self.combine(x, np.zeros(x.shape), 1.0, 0.0, 0.0)

    def combine(self, x: Array, out: Array, scale: float, shift: float, keep: float) -> Array:
        """Replace `out` by scale × A x + shift × x + keep × out."""

        def task(_: int, lo: int, hi: int) -> None:
            _combine(*self._arrays, self.exits, x, out, scale, shift, keep, lo, hi, _lanes(x))

        run_pieces(task, self.size, self.weights.nnz / self.size * x.shape[1] / 4)
        return out

    def sweep(self, x: Array, b: Array, backwards: bool) -> None:
        """One pass of Gauss-Seidel for A x = b, in place."""
        _sweep(*self._arrays, self.diagonal, x, b, backwards, _lanes(x))


def _lanes(x: Array) -> tuple[int, ...]:
    return width(NARROW if x.shape[1] % WIDE else WIDE)


@kernel
def _combine(
    starts: Array,
    columns: Array,
    weights: Array,
    exits: Array,
    x: Array,
    out: Array,
    scale: float,
    shift: float,
    keep: float,
    lo: int,
    hi: int,
    lanes: tuple[int, ...],
) -> None:
    stride = x.shape[1]
    for i in range(lo, hi):
        for first in range(0, stride, len(lanes)):
            at = i * stride + first
            here, total = load(x, at, lanes), zeros(x, lanes)
            for k in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
                total = total + (here - load(x, columns[k] * stride + first, lanes)) * weights[k]
            store(out, at, total * scale + here * (scale * exits[i] + shift) + load(out, at, lanes) * keep)


@kernel
def _sweep(
    starts: Array,
    columns: Array,
    weights: Array,
    diagonal: Array,
    x: Array,
    b: Array,
    backwards: bool,
    lanes: tuple[int, ...],
) -> None:
    n, stride = x.shape
    for step in range(n):
        i = n - 1 - step if backwards else step
        for first in range(0, stride, len(lanes)):
            total = load(b, i * stride + first, lanes)
            for k in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
                total = total + load(x, columns[k] * stride + first, lanes) * weights[k]
            store(x, i * stride + first, total * (1 / diagonal[i]))
