"""UniTVelo's curves: s(t) = h φ + o with φ = exp(−a (t − τ)²), and u(t) = p φ' + q φ + i, where h, p, q ≥ 0.

Given (a, τ) the rest is linear, so a grid of shapes is solved for all genes at once. Tables are (genes,
cells), in units of each gene's standard deviation, and a cell's time is one of `TIMES` by its index.
"""

from dataclasses import dataclass

import numpy as np

from trajbench.core.types import Array
from trajbench.numerics.simd import kernel
from trajbench.numerics.threads import run_pieces

TIMES = np.linspace(0, 1, 128)
_WIDTHS, _PEAKS = np.geomspace(0.5, 200, 14), np.linspace(-0.5, 1.5, 41)
_TRANSIENT = 0.075


def bump(width: Array, peak: Array, t: Array) -> tuple[Array, Array]:
    """φ and φ'."""
    height = np.exp(-width * (t - peak) ** 2)
    return height, -2 * width * (t - peak) * height


@dataclass(frozen=True, eq=False)
class Bumps:
    """Each gene's a, τ, h, o, p, q and i as (genes, 1)."""

    width: Array
    peak: Array
    height: Array
    floor: Array
    lead: Array
    level: Array
    offset: Array

    @classmethod
    def fit(cls, u: Array, s: Array, times: Array, unified: bool) -> Bumps:
        """The best for these times. Unless they are `unified`, τ is ½ and both offsets are 0."""
        widths, peaks = (axis.ravel() for axis in np.meshgrid(_WIDTHS, _PEAKS if unified else [0.5]))
        phi, slope = bump(widths, peaks, TIMES[:, None])
        scales = np.maximum(phi.max(axis=0), 1e-100)
        phi, slope = phi / scales, slope / scales
        shares, us, ss = _sums(u, s, np.broadcast_to(times, u.shape)) / u.shape[1]
        mean_phi, mean_slope = unified * shares @ phi, unified * shares @ slope
        mean_u, mean_s = (unified * sums.sum(axis=1, keepdims=True) for sums in (us, ss))
        ff, dd = shares @ phi**2 - mean_phi**2 + 1e-9, shares @ slope**2 - mean_slope**2 + 1e-9
        fd, fs = shares @ (phi * slope) - mean_phi * mean_slope, ss @ phi - mean_phi * mean_s
        fu, du = us @ phi - mean_phi * mean_u, us @ slope - mean_slope * mean_u

        heights, both = np.maximum(fs, 0) / ff, np.maximum(ff * dd - fd**2, 1e-18)
        leads, levels = (du * ff - fu * fd) / both, (fu * dd - du * fd) / both
        alone, is_lead = (
            (np.maximum(du, 0) / dd, np.maximum(fu, 0) / ff),
            du * np.abs(du) / dd > fu * np.abs(fu) / ff,
        )
        outside = (leads < 0) | (levels < 0)
        leads, levels = (
            np.where(outside, alone[0] * is_lead, leads),
            np.where(outside, alone[1] * ~is_lead, levels),
        )
        gains = heights * fs + leads * du + levels * fu
        best = (gains - _TRANSIENT * np.exp(-((peaks - 0.5) ** 2))).argmax(axis=1)[:, None]

        floors, offsets = mean_s - heights * mean_phi, mean_u - leads * mean_slope - levels * mean_phi
        h, o, p, q, i = (np.take_along_axis(m, best, 1) for m in (heights, floors, leads, levels, offsets))
        return cls(widths[best], peaks[best], h / scales[best], o, p / scales[best], q / scales[best], i)

    def nearest_times(self, u: Array, s: Array) -> Array:
        """(genes, cells)."""
        phi, slope = bump(self.width, self.peak, TIMES)
        curves = np.stack(
            [self.lead * slope + self.level * phi + self.offset, self.height * phi + self.floor], axis=1
        )
        out = np.empty(u.shape, np.uint8)
        run_pieces(
            lambda _, lo, hi: _nearest(curves[lo:hi].astype(np.float32), u[lo:hi], s[lo:hi], out[lo:hi]),
            len(u),
            16 * u.shape[1],
        )
        return out

    def velocity(self, times: Array) -> Array:
        """(genes, cells) ds/dt."""
        table = (self.height * bump(self.width, self.peak, TIMES)[1]).astype(np.float32)
        return np.take_along_axis(table, np.broadcast_to(times, (len(table), times.shape[-1])), 1)


def indices(time: Array) -> Array:
    """The nearest of `TIMES` to values from 0 to 1."""
    return np.rint(time * (len(TIMES) - 1)).astype(np.uint8)


@kernel
def mean_rank(times: Array) -> Array:
    """Each cell's rank among the cells, averaged over the genes, and stretched to run from 0 to 1."""
    total = np.zeros(times.shape[1])
    for row in times:
        counts = np.bincount(row)
        ranks = np.cumsum(counts) - counts / 2
        for i in range(len(row)):
            total[i] += ranks[row[i]]
    return (total - total.min()) / max(total.max() - total.min(), 1e-300)


@kernel
def _sums(u: Array, s: Array, times: Array) -> Array:
    """(3, genes, times): the number of cells, and their totals of u and of s."""
    out = np.zeros((3, len(u), len(TIMES)))
    for g in range(len(u)):
        for i in range(u.shape[1]):
            out[0, g, times[g, i]] += 1
            out[1, g, times[g, i]] += u[g, i]
            out[2, g, times[g, i]] += s[g, i]
    return out


@kernel
def _nearest(curves: Array, u: Array, s: Array, out: Array) -> None:
    for g in range(len(u)):
        for lo in range(0, u.shape[1], 1024):
            here_u, here_s = u[g, lo : lo + 1024], s[g, lo : lo + 1024]
            least, best = np.full(len(here_u), np.inf, np.float32), np.zeros(len(here_u), np.int32)
            for k in range(curves.shape[2]):
                point_u, point_s, index = curves[g, 0, k], curves[g, 1, k], np.int32(k)
                for i in range(len(best)):
                    square = (here_u[i] - point_u) ** 2 + (here_s[i] - point_s) ** 2
                    best[i] = index if square < least[i] else best[i]
                    least[i] = min(square, least[i])
            for i in range(len(best)):
                out[g, lo + i] = best[i]
