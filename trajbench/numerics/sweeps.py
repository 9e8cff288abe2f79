"""The forms in which Sinkhorn holds its kernel: dense, truncated to sparse, or streamed from the points.

Each is made for some target weights log v, with its rows divided by their largest entries, whose logs are
`top`. It then serves for weights exp(log v) × v, as long as log v spans less than `reach`.
"""

from typing import Any, Protocol

import numpy as np
from scipy import sparse

from trajbench.core.types import Array
from trajbench.numerics.gibbs import CUT, ROWS, Exponents, fill_rows
from trajbench.numerics.simd import kernel
from trajbench.numerics.threads import n_pieces, run_pieces

REACH = 30.0  # as far as single precision can follow


class Held(Protocol):
    reach: float

    def sweep(self, v: Array, log_a: Array, power: float) -> tuple[Array, Array, float]:
        """log Kv for each row, and what arrives at each column, as a vector and the log of its unit.

        The rows are scaled by u = (a / Kv)^power. What arrives is Kᵀu, without the factor v.
        """


def _row_scale(log_a: Array, top: Array, power: float) -> tuple[Array, float]:
    """u × (stored row sum)^power for the stored rows, as a vector up to 1 and the log of its unit."""
    logs = power * log_a + (1 - power) * top
    return np.exp(logs - logs.max()), logs.max()


class Dense:
    reach = REACH

    def __init__(self, exponents: Exponents, log_v: Array, storage: Array) -> None:
        self.matrix, self.top = storage, exponents.fill(log_v, storage)[0]

    def sweep(self, v: Array, log_a: Array, power: float) -> tuple[Array, Array, float]:
        (n, m), v, (scale, unit) = (
            self.matrix.shape,
            v.astype(self.matrix.dtype),
            _row_scale(log_a, self.top, power),
        )
        sums, partial = np.empty(n), np.zeros((n_pieces(n, m), m), v.dtype)

        def task(piece: int, lo: int, hi: int) -> None:
            sweep_rows(self.matrix[lo:hi], v, scale[lo:hi], power, sums[lo:hi], partial[piece])

        run_pieces(task, n, m)
        return np.log(sums) + self.top, partial.sum(axis=0, dtype=np.float64), unit


class Sparse:
    """Only the entries above exp(−depth). `reach` keeps what the rest could weigh under `error` of a row."""

    def __init__(
        self, exponents: Exponents, log_v: Array, dtype: np.dtype, depth: float, error: float
    ) -> None:
        (n, m), (offsets, shift) = exponents.shape, exponents.offsets(log_v)
        self.top, self.pieces = np.empty(n), dict[int, Any]()
        dropped = np.empty(n)

        def task(piece: int, lo: int, hi: int) -> None:
            rows = (exponents.x[lo:hi], exponents.columns, offsets, np.empty((ROWS, m), dtype), CUT[dtype])
            self.pieces[piece] = (lo, hi, *_truncate(*rows, np.exp(-depth), self.top[lo:hi], dropped[lo:hi]))

        run_pieces(task, n, m)
        self.top += shift - exponents.half_x
        self.reach = float(np.clip(np.log(error / dropped.max()), 0, REACH)) if dropped.any() else REACH
        self.size, self._width = sum(len(piece[-1]) for piece in self.pieces.values()), m

    def matrix(self) -> Any:
        parts = (piece for _, piece in sorted(self.pieces.items()))
        return sparse.vstack(
            [
                sparse.csr_array((values, places, starts), (hi - lo, self._width))
                for lo, hi, starts, places, values in parts
            ]
        )

    def sweep(self, v: Array, log_a: Array, power: float) -> tuple[Array, Array, float]:
        sums, (scale, unit) = np.empty(len(log_a)), _row_scale(log_a, self.top, power)
        work = 4 * self.size / len(self.pieces)
        partial = np.zeros((n_pieces(len(self.pieces), work / 4), len(v)))

        def task(part: int, first: int, last: int) -> None:
            for lo, hi, *matrix in (self.pieces[k] for k in range(first, last)):
                _sweep_sparse(*matrix, v, scale[lo:hi], power, sums[lo:hi], partial[part])

        run_pieces(task, len(self.pieces), work / 4)
        return np.log(sums) + self.top, partial.sum(axis=0), unit


class Streamed:
    """Nothing is kept: each sweep makes the rows again, a few at a time."""

    reach = 0.0

    def __init__(self, exponents: Exponents, log_v: Array, dtype: np.dtype) -> None:
        self.exponents, self.log_v, self.dtype = exponents, log_v, dtype

    def sweep(self, v: Array, log_a: Array, power: float) -> tuple[Array, Array, float]:
        points, (offsets, shift) = self.exponents, self.exponents.offsets(self.log_v)
        n, m = points.shape
        log_sums, partial = shift - points.half_x, np.zeros((n_pieces(n, m), m))

        def task(piece: int, lo: int, hi: int) -> None:
            rows = (
                points.x[lo:hi],
                points.columns,
                offsets,
                np.empty((ROWS, m), self.dtype),
                CUT[self.dtype],
            )
            _stream(*rows, log_a[lo:hi] - log_a.max(), power, log_sums[lo:hi], partial[piece])

        run_pieces(task, n, m)
        return log_sums, partial.sum(axis=0), power * log_a.max()


@kernel
def sweep_rows(matrix: Array, v: Array, scale: Array, power: float, sums: Array, arriving: Array) -> None:
    """sums = K v and arriving += Kᵀ (scale / sums^power), reading K from memory once."""
    last, zero, u = len(matrix) - 1, matrix.dtype.type(0), np.empty(4, matrix.dtype)
    for i in range(0, len(matrix), 4):
        i1, i2, i3 = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        k0, k1, k2, k3 = matrix[i], matrix[i1], matrix[i2], matrix[i3]
        s0 = s1 = s2 = s3 = zero
        for j in range(len(v)):
            s0 += k0[j] * v[j]
            s1 += k1[j] * v[j]
            s2 += k2[j] * v[j]
            s3 += k3[j] * v[j]
        sums[i], sums[i1], sums[i2], sums[i3] = s0, s1, s2, s3
        for r in range(4):
            if i + r > last:
                u[r] = 0
            else:
                u[r] = scale[i + r] / (sums[i + r] if power == 1 else sums[i + r] ** power)
        u0, u1, u2, u3 = u[0], u[1], u[2], u[3]
        for j in range(len(v)):
            arriving[j] += u0 * k0[j] + u1 * k1[j] + u2 * k2[j] + u3 * k3[j]


@kernel
def _sweep_sparse(
    starts: Array,
    columns: Array,
    values: Array,
    v: Array,
    scale: Array,
    power: float,
    sums: Array,
    out: Array,
) -> None:
    for i in range(len(sums)):
        places, entries, total = columns[starts[i] : starts[i + 1]], values[starts[i] : starts[i + 1]], 0.0
        for k in range(len(places)):
            total += entries[k] * v[places[k]]
        sums[i], u = total, scale[i] / (total if power == 1 else total**power)
        for k in range(len(places)):
            out[places[k]] += u * entries[k]


@kernel
def _truncate(
    x: Array,
    columns: Array,
    offsets: Array,
    block: Array,
    cut: float,
    least: float,
    top: Array,
    dropped: Array,
) -> tuple[Array, Array, Array]:
    """The entries above `least` in compressed rows. `dropped` gets the rest, as a share of each row."""
    m, totals, starts = len(offsets), np.empty(ROWS), np.zeros(len(x) + 1, np.int64)
    places, values = np.empty(m, np.uint32), np.empty(m, block.dtype)
    for lo in range(0, len(x), ROWS):
        hi = min(lo + ROWS, len(x))
        fill_rows(x[lo:hi], columns, offsets, cut, block[: hi - lo], top[lo:hi], totals)
        for i in range(lo, hi):
            row, end, rest, bar = block[i - lo], starts[i], block.dtype.type(0), block.dtype.type(least)
            if end + m > len(places):
                places, values = np.concatenate((places, places)), np.concatenate((values, values))
            for j in range(m):
                rest += row[j] if row[j] <= bar else block.dtype.type(0)
            for j in range(m):
                if row[j] > bar:
                    places[end], values[end] = j, row[j]
                    end += 1
            starts[i + 1], dropped[i] = end, rest / totals[i - lo]
    return starts, places[: starts[-1]].copy(), values[: starts[-1]].copy()


@kernel
def _stream(
    x: Array,
    columns: Array,
    offsets: Array,
    block: Array,
    cut: float,
    log_a: Array,
    power: float,
    log_sums: Array,
    arriving: Array,
) -> None:
    top, totals = np.empty(ROWS), np.empty(ROWS)
    for lo in range(0, len(x), ROWS):
        height = min(ROWS, len(x) - lo)
        fill_rows(x[lo : lo + height], columns, offsets, cut, block[:height], top, totals)
        block[height:], u = 0, np.zeros(ROWS)
        for r in range(height):
            log_sums[lo + r] += top[r] + np.log(totals[r])
            u[r] = np.exp(power * log_a[lo + r] + (1 - power) * log_sums[lo + r]) / totals[r]
        for r in range(0, height, 4):
            k0, k1, k2, k3, (u0, u1, u2, u3) = (
                block[r],
                block[r + 1],
                block[r + 2],
                block[r + 3],
                u[r : r + 4],
            )
            for j in range(len(arriving)):
                arriving[j] += u0 * k0[j] + u1 * k1[j] + u2 * k2[j] + u3 * k3[j]
