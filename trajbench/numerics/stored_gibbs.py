"""A Gibbs kernel kept in memory for many products, exact at any range of the weights."""

import numpy as np

from trajbench.core.types import Array
from trajbench.numerics.gibbs import CUT, Gibbs
from trajbench.numerics.simd import exp_above, kernel, largest_of, log_positive
from trajbench.numerics.threads import n_pieces, run_pieces

_CUT = CUT[np.dtype(np.float64)]
# Each term dropped from a sum is under exp(_CUT), so a sum above this is right to rounding.
_TRUSTED = _CUT + 45
_NEGLIGIBLE = 30


class StoredGibbs(Gibbs):
    """`log_sums` as a matrix product. The few sums that underflow are made again from the points.

    Between a cloud and itself, only half of the matrix is kept.
    """

    def __init__(self, x: Array, y: Array, epsilon: float) -> None:
        super().__init__(x, y, epsilon)
        # Fourth roots in single precision have the range of double precision, in half the bytes.
        n, m = self.shape
        self._roots = np.empty(n * (n + 1) // 2 if x is y else (n, m), np.float32)
        for part, block, top, _ in self.blocks(np.zeros(m)):
            if x is y:
                _pack_roots(block, part.start, self._roots)
            else:
                self._roots[part] = np.sqrt(np.sqrt(block, out=block), out=block) * np.exp(top / 4)[:, None]

    def log_sums(self, log_weights: Array, rows: Array | None = None) -> Array:
        (n, m), (weights, shift) = self.shape, _scaled_exp(log_weights)
        if self.x is self.y:
            parts = np.zeros((n_pieces(n, m / 4), n))
            run_pieces(lambda k, lo, hi: _lower_product(self._roots, weights, lo, hi, parts[k]), n, m / 4)
            sums = parts.sum(axis=0)
        else:
            sums = np.empty(n)
            run_pieces(lambda _, lo, hi: _product(self._roots[lo:hi], weights, sums[lo:hi]), n, m / 2)
        if _log(sums, shift):
            lost = np.flatnonzero(np.isnan(sums))
            sums[lost] = super().log_sums(log_weights, lost)
        return sums if rows is None else sums[rows]

    def log_column_sums(self, log_weights: Array, floor: Array) -> Array:
        """The transposed `log_sums`, for x other than y. A sum far below `floor` may be −inf."""
        (n, m), (weights, shift) = self.shape, _scaled_exp(log_weights)
        parts = np.zeros((n_pieces(n, m / 2), m))
        run_pieces(
            lambda k, lo, hi: _transposed_product(self._roots[lo:hi], weights[lo:hi], parts[k]), n, m / 2
        )
        if _log(sums := parts.sum(axis=0), shift):
            sums[np.isnan(sums) & (floor > shift + _TRUSTED + _NEGLIGIBLE)] = -np.inf
            if len(lost := np.flatnonzero(np.isnan(sums))):
                sums[lost] = self.T.log_sums(log_weights, lost)
        return sums


@kernel
def _pack_roots(block: Array, first: int, packed: Array) -> None:
    for r in range(len(block)):
        row = _row(packed, first + r)
        for j in range(len(row)):
            row[j] = np.sqrt(np.sqrt(block[r, j]))


@kernel
def _row(packed: Array, i: int) -> Array:
    """Row i of a lower triangle, up to the diagonal."""
    return packed[i * (i + 1) // 2 : (i + 1) * (i + 2) // 2]


@kernel
def _scaled_exp(logs: Array) -> tuple[Array, float]:
    shift, out = largest_of(logs), np.empty(len(logs))
    for j in range(len(logs)):
        out[j] = exp_above(logs[j] - shift, _CUT)
    return out, shift


@kernel
def _log(sums: Array, shift: float) -> int:
    """Take logs in place, with NaN for each sum that cannot be trusted. Returns how many those are."""
    least, lost = np.exp(_TRUSTED), 0
    for i in range(len(sums)):
        trusted = sums[i] > least
        sums[i] = log_positive(sums[i]) + shift if trusted else np.nan
        lost += not trusted
    return lost


@kernel
def _product(roots: Array, weights: Array, out: Array) -> None:
    last = len(roots) - 1
    for i in range(0, len(roots), 4):
        i1, i2, i3 = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        a, b, c, d = roots[i], roots[i1], roots[i2], roots[i3]
        sa = sb = sc = sd = 0.0
        for j in range(len(weights)):
            sa += np.float64(a[j]) ** 4 * weights[j]
            sb += np.float64(b[j]) ** 4 * weights[j]
            sc += np.float64(c[j]) ** 4 * weights[j]
            sd += np.float64(d[j]) ** 4 * weights[j]
        out[i], out[i1], out[i2], out[i3] = sa, sb, sc, sd


@kernel
def _transposed_product(roots: Array, weights: Array, out: Array) -> None:
    for i in range(len(roots)):
        row, weight = roots[i], weights[i]
        for j in range(len(out)):
            out[j] += np.float64(row[j]) ** 4 * weight


@kernel
def _lower_product(roots: Array, weights: Array, lo: int, hi: int, out: Array) -> None:
    """Add what rows `lo` to `hi` of the lower triangle, and their mirror image, give to the product."""
    whole = hi - (hi - lo) % 4
    for i in range(lo, whole, 4):
        a, b, c, d = _row(roots, i), _row(roots, i + 1), _row(roots, i + 2), _row(roots, i + 3)
        wa, wb, wc, wd = weights[i], weights[i + 1], weights[i + 2], weights[i + 3]
        sa = sb = sc = sd = 0.0
        for j in range(i):
            ka, kb = np.float64(a[j]) ** 4, np.float64(b[j]) ** 4
            kc, kd = np.float64(c[j]) ** 4, np.float64(d[j]) ** 4
            w = weights[j]
            sa, sb, sc, sd = sa + ka * w, sb + kb * w, sc + kc * w, sd + kd * w
            out[j] += ka * wa + kb * wb + kc * wc + kd * wd
        out[i], out[i + 1], out[i + 2], out[i + 3] = (
            out[i] + sa,
            out[i + 1] + sb,
            out[i + 2] + sc,
            out[i + 3] + sd,
        )
    for i in range(lo, hi):  # what the blocks of four leave, near the diagonal
        for j in range(i - (i - lo) % 4 if i < whole else 0, i):
            entry = np.float64(_row(roots, i)[j]) ** 4
            out[i] += entry * weights[j]
            out[j] += entry * weights[i]
        out[i] += np.float64(_row(roots, i)[i]) ** 4 * weights[i]
