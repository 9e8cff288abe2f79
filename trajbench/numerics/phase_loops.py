"""One gene's loop of induction and repression in the plane of u and s, fitted by least squares.

Time is in units of 1/β. A loop is the logs of: the levels that u and s would settle at, γ/β, and the time of
the switch. u and s are in units of their own standard deviations.
"""

from functools import cache

import numpy as np

from trajbench.core.types import Array
from trajbench.numerics.simd import dot, exp_above, kernel, largest_of, log_positive

_SEGMENTS, _GRID, _MOST_STEPS = 32, 28, 40  # segments on each branch; bins on each axis
_PACE = (np.arange(_SEGMENTS + 1) / _SEGMENTS) ** 1.5
_BEYOND = 10.0  # how much more the switch is restrained to the cells than the logs are to their start
_DECAYED = 0.995  # how far the repression branch is followed
_LOWEST, _HIGHEST = np.log([[1e-300, 1e-300, 0.02, 0.05], [1e300, 1e300, 20.0, 300.0]])
# Each start is γ/β, and how near to its level the slower of u and s has come at the switch.
_STARTS = np.array([(0.5, 0.95), (0.5, 0.5), (1.5, 0.95), (0.15, 0.9)])


@kernel
def loop_points(loop: Array) -> Array:
    """(3, points): u, s and the time, along induction and then repression."""
    top_u, top_s, ratio, switch = np.exp(loop[0]), np.exp(loop[1]), np.exp(loop[2]), np.exp(loop[3])
    slow, gap = min(ratio, 1.0), (ratio - 1 if abs(ratio - 1) > 1e-5 else 1e-5)
    out, u0, s0, u, s = np.empty((3, 2 * _SEGMENTS + 1)), 0.0, 0.0, 0.0, 0.0
    for branch in range(2):
        reach = _DECAYED if branch else min(1 - np.exp(-slow * switch), 1 - 1e-12)
        level, first = 1.0 - branch, branch * _SEGMENTS
        for k in range(_SEGMENTS + 1):
            t = -log_positive(1 - reach * _PACE[k]) / slow
            fast_u, fast_s = exp_above(-t, -600.0), exp_above(-(1 + gap) * t, -600.0)
            u = level + (u0 - level) * fast_u
            s = level + (s0 - level) * fast_s + (u0 - level) * (1 + gap) * (fast_u - fast_s) / gap
            out[0, first + k], out[1, first + k], out[2, first + k] = (
                top_u * u,
                top_s * s,
                t + branch * switch,
            )
        u0, s0 = u, s
    return out


@kernel
def _project_on(points: Array, first: int, u: Array, s: Array, places: Array, squares: Array) -> None:
    """Where a cell is nearer than `squares` to the branch from the point `first`, note its place on it."""
    f = np.float32
    for k in range(first, first + _SEGMENTS):
        u0, s0 = f(points[0, k]), f(points[1, k])
        du, ds = f(points[0, k + 1] - points[0, k]), f(points[1, k + 1] - points[1, k])
        scale = f(1) / (du * du + ds * ds + f(1e-20))
        for i in range(len(u)):
            along = min(max(((u[i] - u0) * du + (s[i] - s0) * ds) * scale, f(0)), f(1))
            square = (u[i] - u0 - along * du) ** 2 + (s[i] - s0 - along * ds) ** 2
            places[i] = f(k) + along if square < squares[i] else places[i]
            squares[i] = min(square, squares[i])


def fit_loop(u: Array, s: Array, order: Array, restraint: float) -> Array:
    """The best loop from several starts. If `order` varies, one whose time runs against it is penalised.

    `restraint` pulls the logs towards their start and the switch towards the cells, which settles
    what the cells leave open.
    """
    totals = _grid_totals(u, s, order)
    held = totals[:, totals[3] > 0]
    (bin_u, bin_s), weights = np.array(held[:2] / held[3], np.float32, order="C"), held[3] / len(u)
    loops, places = _starts().copy(), np.empty((len(_STARTS), len(weights)), np.float32)
    loops[:, :2] += np.log([bin_u.max(), bin_s.max()])
    losses = [_descend(*start, bin_u, bin_s, weights, restraint) for start in zip(loops, places, strict=True)]
    here, there = places - (places @ weights)[:, None], held[2] / held[3] - held[2].sum() / len(u)
    agreement = here @ (weights * there) / np.sqrt((here**2 @ weights) * (there**2 @ weights) + 1e-30)
    return loops[np.argmin(losses * (2 - agreement))]


@cache
def _starts() -> Array:
    """The loops of `_STARTS` for cells whose largest u and s are 1."""
    ratios, progress = _STARTS.T
    loops = np.log(
        [np.ones(len(ratios))] * 2 + [ratios, -np.log(1 - progress) / np.minimum(ratios, 1)]
    ).T.copy()
    loops[:, :2] = [np.log(0.93 / loop_points(loop)[:2].max(axis=1)) for loop in loops]
    return loops


@kernel
def _grid_totals(u: Array, s: Array, order: Array) -> Array:
    """For each square of a grid, the sums of u, s and the order, and the number of cells."""
    totals = np.zeros((4, _GRID * _GRID))
    u_scale, s_scale = (_GRID - 1e-3) / largest_of(u), (_GRID - 1e-3) / largest_of(s)
    for i in range(len(u)):
        square = int(u[i] * u_scale) * _GRID + int(s[i] * s_scale)
        for row, value in enumerate((np.float64(u[i]), np.float64(s[i]), np.float64(order[i]), 1.0)):
            totals[row, square] += value
    return totals


@kernel
def _descend(loop: Array, places: Array, u: Array, s: Array, weights: Array, restraint: float) -> float:
    """Levenberg and Marquardt's steps on the distances to the loop, whose nearest points may slide.

    `loop` is moved from its start, and `places` is filled in. Returns the loss.
    """
    start, trial, tried = np.empty(4), np.empty(4), np.empty(len(u), np.float32)
    for p in range(4):
        start[p] = loop[p]
    loss, moved, damping = _misfit(loop, places, u, s, weights, _BEYOND * restraint), 0.0, 1e-2
    for _ in range(_MOST_STEPS):
        matrix, step = _normal_equations(loop, places, u, s, weights, _BEYOND * restraint)
        pull, new_moved = restraint * loss, 0.0
        for p in range(4):
            matrix[p, p] += damping + pull
            step[p] -= pull * (loop[p] - start[p])
        _solve(matrix, step)
        for p in range(4):
            trial[p] = min(max(loop[p] + step[p], _LOWEST[p]), _HIGHEST[p])
            new_moved += (trial[p] - start[p]) ** 2
        new_loss = _misfit(trial, tried, u, s, weights, _BEYOND * restraint)
        gain = loss - new_loss + pull * (moved - new_moved)
        if gain > 0:
            loss, moved, damping = new_loss, new_moved, damping / 5
            for p in range(4):
                loop[p] = trial[p]
            for i in range(len(u)):
                places[i] = tried[i]
        else:
            damping = max(10 * damping, 1e-4)
        if abs(gain) < 3e-4 * loss or damping > 10:
            break
    return loss * (1 + restraint * moved)


@kernel
def _misfit(loop: Array, places: Array, u: Array, s: Array, weights: Array, beyond: float) -> float:
    """The mean squared distance, plus the penalty on an overshoot. `places` is filled in."""
    points, squares = loop_points(loop), np.empty(len(u), np.float32)
    places[:], squares[:] = 0, np.inf
    for branch in range(2):
        _project_on(points, branch * _SEGMENTS, u, s, places, squares)
    return dot(weights, squares) + beyond * _overshoot(points, u) ** 2


@kernel
def _overshoot(points: Array, u: Array) -> float:
    """The log of the factor by which u at the switch is above all the cells."""
    return max(np.log(points[0, _SEGMENTS] / largest_of(u)), 0.0)


@kernel
def _normal_equations(
    loop: Array, places: Array, u: Array, s: Array, weights: Array, beyond: float
) -> tuple[Array, Array]:
    points, moved, row = loop_points(loop), np.empty(4), np.empty(4)
    slopes, excess = np.zeros((8, points.shape[1])), _overshoot(points, u)  # of u and s, by each parameter
    for k in range(points.shape[1]):
        slopes[0, k], slopes[3, k] = points[0, k], points[1, k]
    for p in range(2, 4):
        for q in range(4):
            moved[q] = loop[q] + 1e-4 * (q == p)
        nearby = loop_points(moved)
        for axis in range(2):
            for k in range(points.shape[1]):
                slopes[2 * p + axis, k] = (nearby[axis, k] - points[axis, k]) / 1e-4
    matrix, target, first = np.zeros((4, 4)), np.empty(4), np.intp(0)  # a literal would be compiled apart
    for p in range(4):
        row[p] = slopes[2 * p, _SEGMENTS] / points[0, _SEGMENTS] * (excess > 0)
        target[p] = -beyond * excess * row[p]
        for q in range(p + 1):
            matrix[p, q] = matrix[q, p] = beyond * row[p] * row[q]
    for i in range(len(u)):
        du, ds = u[i] - _at(points, first, places[i]), s[i] - _at(points, first + 1, places[i])
        distance = np.sqrt(du * du + ds * ds) + 1e-30
        for p in range(4):
            row[p] = (_at(slopes, 2 * p, places[i]) * du + _at(slopes, 2 * p + 1, places[i]) * ds) / distance
        for p in range(4):
            target[p] += weights[i] * row[p] * distance
            for q in range(4):
                matrix[p, q] += weights[i] * row[p] * row[q]
    return matrix, target


@kernel
def _at(table: Array, row: int, place: float) -> float:
    """A row of a table like `loop_points`, at a place between two of its columns."""
    k = min(int(place), table.shape[1] - 2)
    return table[row, k] + (place - k) * (table[row, k + 1] - table[row, k])


@kernel
def _solve(matrix: Array, target: Array) -> None:
    """A small positive definite system in place, without LAPACK and its threads. No entry ends above 1."""
    for p in range(len(target)):
        for q in range(len(target)):
            if q != p:
                factor = matrix[q, p] / matrix[p, p]
                target[q] -= factor * target[p]
                for r in range(len(target)):
                    matrix[q, r] -= factor * matrix[p, r]
    largest = 1.0
    for p in range(len(target)):
        target[p] /= matrix[p, p]
        largest = max(largest, abs(target[p]))
    for p in range(len(target)):
        target[p] /= largest


def on_both_branches(loop: Array, u: Array, s: Array) -> tuple[Array, Array]:
    """(2, cells) places and squared distances: on induction, and on repression."""
    points = loop_points(loop)
    places, squares = np.zeros((2, len(u)), np.float32), np.full((2, len(u)), np.inf, np.float32)
    for branch in range(2):
        _project_on(points, branch * _SEGMENTS, u, s, places[branch], squares[branch])
    return places, squares


@kernel
def along_loop(loop: Array, places: Array) -> Array:
    """(3, cells): u, s and the time."""
    points, out = loop_points(loop), np.empty((3, len(places)), np.float32)
    for row in range(3):
        for i in range(len(places)):
            out[row, i] = _at(points, row, places[i])
    return out
