"""Rows of exp(h_j − |x_i − y_j|² / 2ε), made straight from the points without overflow."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from trajbench.core.types import Array
from trajbench.numerics.simd import exp_above, kernel, largest_of
from trajbench.numerics.threads import run_pieces

# An entry this far below its row's largest, in logs, is stored as 0. Products then stay clear of
# subnormal numbers, which are a hundred times slower.
CUT = {np.dtype(np.float32): -60.0, np.dtype(np.float64): -340.0}
_BLOCK = 1 << 21  # entries in a streamed block
_ROWS, _TILE = 16, 256  # rows and columns whose exponents are made together, to stay in cache


def noise_epsilon(sigma: float, dt: Any) -> Any:
    """The ε that goes with the cost ½|x−y|² for noise `sigma` over the time `dt`."""
    return sigma**2 * dt


class Gibbs:
    """The kernel exp(−|x_i − y_j|² / 2ε) between two clouds, held as the points."""

    def __init__(self, x: Array, y: Array, epsilon: float) -> None:
        self.x, self.y, self.epsilon = x, y, epsilon
        self.shape = (len(x), len(y))

    @property
    def T(self) -> "Gibbs":
        return Gibbs(self.y, self.x, self.epsilon)

    def fill(self, log_weights: Array, out: Array, rows: Any = slice(None)) -> tuple[Array, Array]:
        """Write the weighted rows into `out`, each divided by its largest entry.

        Returns the log of that entry, and the sum of what was written, for each row.
        """
        centre, scale = self.y.mean(axis=0), self.epsilon**-0.5
        x = _padded((self.x[rows] - centre) * scale)
        y = _padded((self.y - centre) * scale)
        columns = np.ascontiguousarray(y.T)
        offsets = log_weights - 0.5 * np.einsum("ij,ij->i", y, y)
        top, total = np.empty(len(x)), np.empty(len(x))

        def task(_: int, lo: int, hi: int) -> None:
            _fill(x[lo:hi], columns, offsets, CUT[out.dtype], out[lo:hi], top[lo:hi], total[lo:hi])

        run_pieces(task, len(x), len(y) * (2 + x.shape[1] / 8))
        return top - 0.5 * np.einsum("ij,ij->i", x, x), total

    def blocks(
        self, log_weights: Array, rows: Array | None = None
    ) -> Iterator[tuple[slice, Array, Array, Array]]:
        """`fill` in bounded memory. Yields which of `rows`, their block, and the two results of `fill`."""
        rows = np.arange(len(self.x)) if rows is None else rows
        height = max(4 * _ROWS, _BLOCK // len(self.y))
        buffer = np.empty((min(height, len(rows)), len(self.y)))
        for start in range(0, len(rows), height):
            part = slice(start, start + height)
            block = buffer[: len(rows[part])]
            yield part, block, *self.fill(log_weights, block, rows[part])

    def log_sums(self, log_weights: Array, rows: Array | None = None) -> Array:
        """log Σ_j exp(log_weights_j − |x_i − y_j|² / 2ε) for each row."""
        return np.concatenate([top + np.log(total) for _, _, top, total in self.blocks(log_weights, rows)])


def _padded(points: Array) -> Array:
    """With zero columns up to a multiple of four."""
    out = np.zeros((len(points), -(-points.shape[1] // 4) * 4))
    out[:, : points.shape[1]] = points
    return out


@kernel
def _add_products(x: Array, i: int, columns: Array, lo: int, hi: int, sums: Array, r: int) -> None:
    """sums[r:r+4, lo:hi] += x[i:i+4] @ columns[:, lo:hi], four features at a time."""
    last = len(x) - 1
    a, b, c, d = x[min(i, last)], x[min(i + 1, last)], x[min(i + 2, last)], x[min(i + 3, last)]
    sa, sb, sc, sd = sums[r, lo:hi], sums[r + 1, lo:hi], sums[r + 2, lo:hi], sums[r + 3, lo:hi]
    for k in range(0, x.shape[1], 4):
        y0, y1, y2, y3 = (
            columns[k, lo:hi],
            columns[k + 1, lo:hi],
            columns[k + 2, lo:hi],
            columns[k + 3, lo:hi],
        )
        a0, a1, a2, a3 = a[k], a[k + 1], a[k + 2], a[k + 3]
        b0, b1, b2, b3 = b[k], b[k + 1], b[k + 2], b[k + 3]
        c0, c1, c2, c3 = c[k], c[k + 1], c[k + 2], c[k + 3]
        d0, d1, d2, d3 = d[k], d[k + 1], d[k + 2], d[k + 3]
        for j in range(hi - lo):
            p, q, s, t = y0[j], y1[j], y2[j], y3[j]
            sa[j] += a0 * p + a1 * q + a2 * s + a3 * t
            sb[j] += b0 * p + b1 * q + b2 * s + b3 * t
            sc[j] += c0 * p + c1 * q + c2 * s + c3 * t
            sd[j] += d0 * p + d1 * q + d2 * s + d3 * t


@kernel
def _fill(x: Array, columns: Array, offsets: Array, cut: float, out: Array, top: Array, total: Array) -> None:
    n, m = out.shape
    exponents = np.empty((_ROWS, m))
    for first in range(0, n, _ROWS):
        height = min(_ROWS, n - first)
        for lo in range(0, m, _TILE):
            hi = min(lo + _TILE, m)
            for r in range(0, height, 4):
                for s in range(r, r + 4):
                    part, start = exponents[s, lo:hi], offsets[lo:hi]
                    for j in range(hi - lo):
                        part[j] = start[j]
                _add_products(x, first + r, columns, lo, hi, exponents, r)
        for r in range(height):
            row, written = exponents[r], out[first + r]
            largest = largest_of(row)
            added = 0.0
            for j in range(m):
                value = exp_above(row[j] - largest, cut)
                written[j] = value
                added += value
            top[first + r], total[first + r] = largest, added
