"""The search for each point's nearest others.

The points are cut into leaves along their principal axes. Each leaf is compared with the others in order of
nearness, and a leaf whose bounding box is too far to matter is skipped. That is exact, in single precision,
until a leaf has been compared with `EXACT_POINTS` points. If that cuts a search short, neighbours' neighbours
are tried too.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from trajbench.core.types import Array
from trajbench.numerics.lanes import below, load, store, width, zeros
from trajbench.numerics.simd import kernel, largest_of
from trajbench.numerics.threads import run_pieces, serial_blas

EXACT_POINTS = 32_768
_LEAF, _LANES = 64, width(16)
_BOX_AXES, _MOST_TURNED = 8, 200
_FAR = 1e15  # where the places that fill up the last leaf lie


def nearest_others(x: Array, k: int, groups: Array | None = None) -> tuple[Array, Array]:
    """(points, k) rows and distances, nearest first. With `groups`, only points of other groups count."""
    with serial_blas():
        centred = x - np.median(
            x[:: 1 + len(x) // 256], axis=0
        )  # an outlier would cost the others their digits
        centred /= np.abs(centred).max() or 1.0
        turned = _turned(centred).astype(np.float32)
    del centred
    order = leaf_order(turned[:, :_BOX_AXES].T.copy(), _LEAF)
    turned, n_leaves = turned[order], -(-len(x) // _LEAF)
    members = np.resize((np.arange(len(x)) if groups is None else groups)[order], n_leaves * _LEAF)
    leaves = _leaves(turned, members)
    found, squares = np.zeros((len(x), k), np.int32), np.full((len(x), k), np.inf, np.float32)
    cut_short = np.zeros(n_leaves, dtype=bool)

    def search(_: int, lo: int, hi: int) -> None:
        _search(turned, *leaves, members, found, squares, cut_short, lo, hi)

    run_pieces(search, n_leaves, _LEAF * min(len(x), EXACT_POINTS) * x.shape[1] / 8)
    if cut_short.any() and groups is None:
        first = found.copy()
        run_pieces(lambda _, lo, hi: _refine(turned, first, found, squares, lo, hi), len(x), k * k * 8)
    rows, distances = np.empty_like(found), np.empty(found.shape)
    run_pieces(lambda _, lo, hi: _measure(x, order, found, rows, distances, lo, hi), len(x), k * x.shape[1])
    return rows, distances


def _turned(x: Array) -> Array:
    """The same distances, with most of the spread on the first axes."""
    if x.shape[1] <= _MOST_TURNED:
        return x @ np.linalg.eigh(x.T @ x)[1][:, ::-1]
    axes = np.random.default_rng(0).standard_normal((x.shape[1], _BOX_AXES))
    for _ in range(3):
        axes = np.linalg.qr(x.T @ (x @ axes))[0]
    return np.hstack([along := x @ axes, x - along @ axes.T])


def leaf_order(axes: Array, leaf: int) -> Array:
    """Halve each part of the (axes, points) along its widest axis, until it has at most `leaf` points."""
    order, waiting = np.arange(axes.shape[1]), [(0, axes.shape[1])]
    while waiting:
        lo, hi = waiting.pop()
        if hi - lo > leaf:
            part = order[lo:hi]
            widest = axes[:, part[:: 1 + len(part) // 256]].var(axis=1).argmax()
            half = (hi - lo + 2 * leaf - 1) // (2 * leaf) * leaf
            order[lo:hi] = part[axes[widest][part].argsort(kind="stable")]
            waiting.extend([(lo, lo + half), (lo + half, hi)])
    return order


def _leaves(points: Array, members: Array) -> tuple[Array, ...]:
    """Each leaf as (axes, points); the corners of its box and its centre as columns; its one group or −1."""
    starts = np.arange(0, len(points), _LEAF)
    padded = np.full((len(members), points.shape[1]), _FAR, np.float32)
    padded[: len(points)] = points
    columns = padded.reshape(len(starts), _LEAF, -1).transpose(0, 2, 1).copy()
    low, high = (end.reduceat(points[:, :_BOX_AXES], starts).T.copy() for end in (np.minimum, np.maximum))
    centres = np.add.reduceat(points, starts).T / np.diff(starts, append=len(points)).astype(np.float32)
    groups = members.reshape(-1, _LEAF)
    return columns, low, high, centres.copy(), np.where(np.ptp(groups, axis=1) == 0, groups[:, 0], -1)


@kernel
def _search(
    points: Array,
    columns: Array,
    low: Array,
    high: Array,
    centres: Array,
    pure: Array,
    members: Array,
    found: Array,
    squares: Array,
    cut_short: Array,
    lo: int,
    hi: int,
) -> None:
    bounds, gaps = np.empty(len(columns), np.float32), np.empty(_LEAF, np.float32)
    scratch, limits, zero = np.empty(_LEAF, np.float32), np.empty(_LEAF, np.float32), np.float32(0)
    near, apart = np.empty(len(columns), np.int64), np.empty(len(columns), np.float32)
    for leaf in range(lo, hi):
        first, count = leaf * _LEAF, min(_LEAF, len(points) - leaf * _LEAF)
        for j in range(_LEAF):
            limits[j] = np.inf if j < count else 0
        everyone = ~np.uint64(0) >> np.uint64(_LEAF - count)
        _compare(points, columns, members, found, squares, limits, scratch, first, leaf, everyone)

        bounds[:] = 0
        for axis in range(len(low)):
            left, right = low[axis, leaf], high[axis, leaf]
            for other in range(len(columns)):
                bounds[other] += max(low[axis, other] - right, left - high[axis, other], zero) ** 2
        n_near, reach = 0, largest_of(limits)
        for other in range(len(columns)):
            if other != leaf and bounds[other] < reach and (pure[other] != pure[leaf] or pure[other] < 0):
                near[n_near], apart[n_near] = other, 0
                n_near += 1
        for axis in centres:
            for j in range(n_near):
                apart[j] += (axis[near[j]] - axis[leaf]) ** 2

        left_to_compare = EXACT_POINTS // _LEAF
        for place in np.argsort(apart[:n_near]):
            other, gaps[:] = near[place], 0
            for axis in range(len(low)):
                left, right, here = low[axis, other], high[axis, other], columns[leaf, axis]
                for j in range(_LEAF):
                    gaps[j] += max(left - here[j], here[j] - right, zero) ** 2
            asking = np.uint64(0)
            for j in range(0, _LEAF, 16):
                asking |= below(load(gaps, j, _LANES), load(limits, j, _LANES)) << np.uint64(j)
            if asking:
                if left_to_compare == 0:
                    cut_short[leaf] = True
                    break
                left_to_compare -= 1
                _compare(points, columns, members, found, squares, limits, scratch, first, other, asking)


@kernel
def _compare(
    points: Array,
    columns: Array,
    members: Array,
    found: Array,
    squares: Array,
    limits: Array,
    scratch: Array,
    first: int,
    leaf: int,
    asking: np.uint64,
) -> None:
    """Offer all the points of `leaf` to each of those from `first` whose bit is set."""
    dim, one, last = points.shape[1], np.uint64(1), found.shape[1] - 1
    while asking:
        j = np.int64(trailing_zeros(asking))
        asking &= asking - one
        i = first + j
        a = b = c = d = zeros(points, _LANES)
        for axis in range(dim):
            here, at = points[i, np.uint64(axis)], (leaf * dim + axis) * _LEAF
            p, q = load(columns, at, _LANES) - here, load(columns, at + 16, _LANES) - here
            r, s = load(columns, at + 32, _LANES) - here, load(columns, at + 48, _LANES) - here
            a, b, c, d = a + p * p, b + q * q, c + r * r, d + s * s
        limit = limits[j]
        closer = below(a, limit) | below(b, limit) << np.uint64(16)
        closer |= below(c, limit) << np.uint64(32) | below(d, limit) << np.uint64(48)
        if closer:
            store(scratch, 0, a)
            store(scratch, 16, b)
            store(scratch, 32, c)
            store(scratch, 48, d)
            while closer:
                lane = np.int64(trailing_zeros(closer))
                closer &= closer - one
                other = leaf * _LEAF + lane
                if scratch[lane] < squares[i, last] and members[other] != members[i] and other < len(points):
                    _insert(found, squares, i, other, scratch[lane])
            limits[j] = squares[i, last]


@kernel
def _insert(found: Array, squares: Array, row: int, other: int, square: float) -> None:
    """Into a sorted row, whose last entry drops out."""
    i, place, one = np.uint64(row), np.uint64(found.shape[1] - 1), np.uint64(1)
    while place > 0 and squares[i, place - one] > square:
        squares[i, place], found[i, place] = squares[i, place - one], found[i, place - one]
        place -= one
    squares[i, place], found[i, place] = square, other


@kernel
def _refine(points: Array, first: Array, found: Array, squares: Array, lo: int, hi: int) -> None:
    seen_by = np.full(len(points), -1, np.int32)
    for i in range(lo, hi):
        seen_by[i] = i
        for j in first[i]:
            seen_by[j] = i
        for j in first[i]:
            for other in first[j]:
                if seen_by[other] != i:
                    seen_by[other], square = i, np.float32(0)
                    for axis in range(points.shape[1]):
                        square += (points[i, axis] - points[other, axis]) ** 2
                    if square < squares[i, -1]:
                        _insert(found, squares, i, other, square)


@kernel
def _measure(x: Array, order: Array, found: Array, rows: Array, distances: Array, lo: int, hi: int) -> None:
    """Back in the given order, with distances in double precision."""
    for place in range(lo, hi):
        i = order[place]
        for k in range(found.shape[1]):
            other, square = order[found[place, k]], 0.0
            for axis in range(x.shape[1]):
                square += (x[i, axis] - x[other, axis]) ** 2
            rows[i, k], distances[i, k] = other, np.sqrt(square)
