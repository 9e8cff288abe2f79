"""The ratio γ/β from cells at equilibrium, for many genes at once. Every table is (genes, cells)."""

import numpy as np

from trajbench.core.types import Array
from trajbench.numerics.simd import dot, kernel


def extremes(u: Array, s: Array, share: float, both_ends: bool, top: float = 1.0) -> Array:
    """The `share` of cells that are highest, and perhaps lowest, in u + s, each over its `top` quantile."""
    top_u, top_s = (np.maximum(m.max(axis=1) if top == 1 else quantile(m, top), 1e-3) for m in (u, s))
    level = u / top_u[:, None] + s / top_s[:, None]
    return highest_cells(level, share) | (highest_cells(-level, share) & both_ends)


def highest_cells(values: Array, share: float) -> Array:
    return values >= quantile(values, 1 - share)[:, None]


def regression(y: Array, x: Array, chosen: Array | None = None, offset: bool = False) -> tuple[Array, Array]:
    """The slope and the offset of y on x among the `chosen` cells. An offset is never negative."""
    count = x.shape[1] if chosen is None else chosen.sum(axis=1)
    if chosen is not None:
        x, y = x * chosen, y * chosen
    xx, xy = products(x, x), products(x, y)
    through_0 = _ratio(xy, xx)
    if not offset:
        return through_0, np.zeros(len(x))
    mean_x, mean_y = x.sum(axis=1, dtype=float) / count, y.sum(axis=1, dtype=float) / count
    slopes = _ratio(xy / count - mean_x * mean_y, xx / count - mean_x**2)
    offsets = mean_y - slopes * mean_x
    return np.where(offsets < 0, through_0, slopes), np.maximum(offsets, 0)


def explained(u: Array, s: Array, slopes: Array, offsets: Array) -> Array:
    """The R² of these lines."""
    left, centred = residuals(u, s, slopes, offsets), u - u.mean(axis=1, keepdims=True)
    total = products(centred, centred)
    return np.where(total > 0, 1 - _ratio(products(left, left), total), 0)


def residuals(y: Array, x: Array, slopes: Array, offsets: Array | None = None) -> Array:
    left = y - slopes[:, None].astype(x.dtype) * x
    return left if offsets is None else left - offsets[:, None].astype(x.dtype)


def stochastic_ratio(u: Array, s: Array, us: Array, ss: Array, share: float) -> Array:
    """From <u> = g <s> on the extreme cells and <u> + 2<us> = g (2<s²> − <s>) on all, by their spreads."""
    high, x, y = extremes(u, s, share, False), 2 * ss - s, 2 * us + u
    first = residuals(u, s, regression(u, s, high)[0]).var(axis=1, dtype=float)
    second = residuals(y, x, regression(y, x)[0]).var(axis=1, dtype=float)
    # Where both equations hold exactly, they count alike.
    first, second = (np.where(first + second > 0, spread, 1.0) for spread in (first, second))
    chosen = s * (high | highest_cells(s, share))
    return _ratio(
        products(chosen, u) * second + products(x, y) * first,
        products(chosen, s) * second + products(x, x) * first,
    )


@kernel
def products(a: Array, b: Array) -> Array:
    total = np.zeros(len(a))
    for row in range(len(a)):
        total[row] = dot(a[row], b[row])
    return total


def quantile(values: Array, level: float) -> Array:
    """NumPy's of each row, by one partition."""
    place = level * (values.shape[1] - 1)
    below = min(int(place), values.shape[1] - 2)
    parted = np.partition(values, below, axis=1)
    low, high = parted[:, below], parted[:, below + 1 :].min(axis=1)
    return np.minimum(low + (high - low) * (place - below), high)


def _ratio(top: Array, bottom: Array) -> Array:
    return np.divide(top, bottom, out=np.zeros(len(top)), where=bottom > 0)
