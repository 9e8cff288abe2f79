"""Rows of exp(h_j − |x_i − y_j|² / 2ε), made straight from the points without overflow."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from trajbench.core.types import Array
from trajbench.numerics.simd import exp_above, exp_single, kernel, largest_of
from trajbench.numerics.threads import run_pieces

# An entry this far below its row's largest, in logs, is stored as 0. Products then stay clear of
# subnormal numbers, which are a hundred times slower.
CUT = {np.dtype(np.float32): -60.0, np.dtype(np.float64): -340.0}
_BLOCK = 1 << 21  # entries in a streamed block
ROWS, _TILE = 16, 256  # rows and columns whose exponents are made together, to stay in cache


def noise_epsilon(sigma: float, dt: Any) -> Any:
    """The ε that goes with the cost ½|x−y|² for noise `sigma` over the time `dt`."""
    return sigma**2 * dt


class Gibbs:
    """The kernel exp(−|x_i − y_j|² / 2ε) between two clouds, held as the points."""

    def __init__(self, x: Array, y: Array, epsilon: float) -> None:
        self.x, self.y, self.epsilon = x, y, epsilon
        self.shape = (len(x), len(y))

    @property
    def T(self) -> Gibbs:
        return Gibbs(self.y, self.x, self.epsilon)

    def blocks(
        self, log_weights: Array, rows: Array | None = None
    ) -> Iterator[tuple[slice, Array, Array, Array]]:
        """`Exponents.fill` in bounded memory. Yields which of `rows`, their block, and its two results."""
        exponents = Exponents(self if rows is None else Gibbs(self.x[rows], self.y, self.epsilon))
        n, m = exponents.shape
        height = max((4 if m < _BLOCK // 8 else 1) * ROWS, _BLOCK // m)
        buffer = np.empty((min(height, n), m))
        for start in range(0, n, height):
            part = slice(start, min(start + height, n))
            block = buffer[: part.stop - start]
            yield part, block, *exponents.fill(log_weights, block, part)

    def log_sums(self, log_weights: Array, rows: Array | None = None) -> Array:
        """log Σ_j exp(log_weights_j − |x_i − y_j|² / 2ε) for each row."""
        return np.concatenate([top + np.log(total) for _, _, top, total in self.blocks(log_weights, rows)])


class Exponents:
    """A kernel's points as `fill_rows` takes them: centred, divided by √ε, and padded to fours."""

    def __init__(self, gibbs: Gibbs, dtype: Any = np.float64) -> None:
        x, y = (np.require(c, float, ("C", "W")) for c in (gibbs.x, gibbs.y))  # one compiled form for all
        self.shape = gibbs.shape
        self.x, self.columns, self.half_x, self.half_y = standardised(x, y, gibbs.epsilon, np.empty(0, dtype))

    @property
    def magnitude(self) -> float:
        """How large the terms of an exponent may be, and so how much of it rounding takes."""
        return 2 * float(self.half_x.max() + self.half_y.max())

    def offsets(self, log_weights: Array) -> tuple[Array, float]:
        """Each column's part of the exponents, less their largest, and that largest."""
        offsets = log_weights - self.half_y
        shift = offsets.max()
        return (offsets - shift).astype(self.x.dtype), shift

    def fill(self, log_weights: Array, out: Array, rows: Any = slice(None)) -> tuple[Array, Array]:
        """Write the weighted rows into `out`, each divided by its largest entry.

        Returns the log of that entry, and the sum of what was written, for each row.
        """
        x, (offsets, shift) = np.ascontiguousarray(self.x[rows]), self.offsets(log_weights)
        top, total, groups = np.empty(len(x)), np.empty(len(x)), -(-len(x) // ROWS)

        def task(_: int, lo: int, hi: int) -> None:
            part = slice(ROWS * lo, ROWS * hi)
            fill_rows(x[part], self.columns, offsets, CUT[out.dtype], out[part], top[part], total[part])

        run_pieces(task, groups, ROWS * len(offsets) * (2 + x.shape[1] / 8))
        return top + shift - self.half_x[rows], total


@kernel
def standardised(x: Array, y: Array, epsilon: float, like: Array) -> tuple[Array, Array, Array, Array]:
    """In the precision of `like`: x as rows and y as columns. Then half their squared lengths."""
    dim, scale = x.shape[1], epsilon**-0.5
    padded, centre = -(-dim // 4) * 4, np.zeros(dim)
    rows, columns = np.zeros((len(x), padded), like.dtype), np.zeros((padded, len(y)), like.dtype)
    half_x, half_y = np.zeros(len(x)), np.zeros(len(y))
    for j in range(len(y)):
        for k in range(dim):
            centre[k] += y[j, k] / len(y)
    for i in range(len(x)):
        for k in range(dim):
            rows[i, k] = (x[i, k] - centre[k]) * scale
            half_x[i] += 0.5 * np.float64(rows[i, k]) ** 2
    for j in range(len(y)):
        for k in range(dim):
            columns[k, j] = (y[j, k] - centre[k]) * scale
            half_y[j] += 0.5 * np.float64(columns[k, j]) ** 2
    return rows, columns, half_x, half_y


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
def fill_rows(
    x: Array, columns: Array, offsets: Array, cut: float, out: Array, top: Array, total: Array
) -> None:
    n, m = out.shape
    exponents = np.empty((ROWS, m), x.dtype)
    for first in range(0, n, ROWS):
        height = min(ROWS, n - first)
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
            if x.itemsize == 4:
                for lo in range(0, m, _TILE):  # short sums keep their precision
                    part, into, some = row[lo : lo + _TILE], written[lo : lo + _TILE], np.float32(0)
                    for j in range(len(part)):
                        single = exp_single(np.float32(part[j] - largest), np.float32(cut))
                        into[j] = single
                        some += single
                    added += np.float64(some)
            else:
                for j in range(m):
                    value = exp_above(row[j] - largest, cut)
                    written[j] = value
                    added += value
            top[first + r], total[first + r] = largest, added
