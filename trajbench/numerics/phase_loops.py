"""One gene's loop of induction and repression in the plane of u and s, fitted by least squares.

Time is in units of 1/β. A loop is the logs of: the levels that u and s would settle at, γ/β, and the time of
the switch. u and s are in units of their own standard deviations.
"""

import numpy as np

from trajbench.core.types import Array
from trajbench.numerics.simd import exp_above, kernel, log_positive

_SEGMENTS, _GRID, _MOST_STEPS = 32, 28, 40  # segments on each branch; bins on each axis
_PACE = (np.arange(_SEGMENTS + 1) / _SEGMENTS) ** 1.5
_BEYOND = 10.0  # how much more the switch is restrained to the cells than the logs are to their start
_DECAYED = 0.995  # how far the repression branch is followed
_LOG_RATIOS, _LOG_SWITCHES = (np.log(0.02), np.log(20.0)), (np.log(0.05), np.log(300.0))
# Each start is γ/β, and how near to its level the slower of u and s has come at the switch.
_STARTS = np.array([(0.5, 0.95), (0.5, 0.5), (1.5, 0.95), (0.15, 0.9)])


@kernel
def loop_points(loop: Array) -> Array:
    """(3, points): u, s and the time, along induction and then repression."""
    ratio, switch = np.exp(loop[2]), np.exp(loop[3])
    slow, gap = min(ratio, 1.0), (ratio - 1 if abs(ratio - 1) > 1e-5 else 1e-5)
    out, u0, s0 = np.empty((3, 2 * _SEGMENTS + 1)), 0.0, 0.0
    for branch in range(2):
        reach = _DECAYED if branch else min(1 - np.exp(-slow * switch), 1 - 1e-12)
        level, first = 1.0 - branch, branch * _SEGMENTS
        for k in range(_SEGMENTS + 1):
            t = -log_positive(1 - reach * _PACE[k]) / slow
            fast_u, fast_s = exp_above(-t, -600.0), exp_above(-(1 + gap) * t, -600.0)
            out[0, first + k] = level + (u0 - level) * fast_u
            out[1, first + k] = (
                level + (s0 - level) * fast_s + (u0 - level) * (1 + gap) * (fast_u - fast_s) / gap
            )
            out[2, first + k] = t + branch * switch
        u0, s0 = out[0, _SEGMENTS], out[1, _SEGMENTS]
    out[0] *= np.exp(loop[0])
    out[1] *= np.exp(loop[1])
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


@kernel
def _projected(points: Array, u: Array, s: Array) -> tuple[Array, Array]:
    places, squares = np.zeros(len(u), np.float32), np.full(len(u), np.inf, np.float32)
    for first in (0, _SEGMENTS):
        _project_on(points, first, u, s, places, squares)
    return places, squares


@kernel
def _at(row: Array, place: float) -> float:
    """A row of `loop_points` at a place between two of them."""
    k = min(int(place), len(row) - 2)
    return row[k] + (place - k) * (row[k + 1] - row[k])


@kernel
def fit_loop(u: Array, s: Array, order: Array, restraint: float) -> Array:
    """The best loop from several starts. If `order` varies, one whose time runs against it is penalised.

    `restraint` pulls the logs towards their start and the switch towards the cells, which settles
    what the cells leave open.
    """
    bin_u, bin_s, bin_order, weights = _binned(u, s, order)
    best, least = np.zeros(4), np.inf
    for ratio, progress in _STARTS:
        loop = np.array([0.0, 0.0, np.log(ratio), np.log(-np.log(1 - progress) / min(ratio, 1.0))])
        points = loop_points(loop)
        loop[0], loop[1] = (
            np.log(0.93 * bin_u.max() / points[0].max()),
            np.log(0.93 * bin_s.max() / points[1].max()),
        )
        loop, loss, places = _descend(loop, bin_u, bin_s, weights, restraint)
        here, there = places - (weights * places).sum(), bin_order - (weights * bin_order).sum()
        spread = (weights * here**2).sum() * (weights * there**2).sum()
        loss *= 2 - (weights * here * there).sum() / np.sqrt(spread + 1e-30)
        if loss < least:
            best, least = loop, loss
    return best


@kernel
def _binned(u: Array, s: Array, order: Array) -> tuple[Array, Array, Array, Array]:
    """The means and the shares of the cells in each square of a grid."""
    totals, u_scale, s_scale = (
        np.zeros((4, _GRID * _GRID)),
        (_GRID - 1e-3) / u.max(),
        (_GRID - 1e-3) / s.max(),
    )
    for i in range(len(u)):
        square = int(u[i] * u_scale) * _GRID + int(s[i] * s_scale)
        for row, value in enumerate((np.float64(u[i]), np.float64(s[i]), np.float64(order[i]), 1.0)):
            totals[row, square] += value
    held = totals[:, totals[3] > 0]
    return (
        (held[0] / held[3]).astype(np.float32),
        (held[1] / held[3]).astype(np.float32),
        held[2] / held[3],
        held[3] / len(u),
    )


@kernel
def _descend(
    start: Array, u: Array, s: Array, weights: Array, restraint: float
) -> tuple[Array, float, Array]:
    """Levenberg and Marquardt's steps on the distances to the loop, whose nearest points may slide."""
    loop, points, damping = start, loop_points(start), 1e-2
    places, squares = _projected(points, u, s)
    loss = (weights * squares).sum() + _BEYOND * restraint * _overshoot(points, u) ** 2
    for _ in range(_MOST_STEPS):
        matrix, target = _normal_equations(loop, points, u, s, weights, places, _BEYOND * restraint)
        pull = restraint * loss
        trial = loop + _solved(matrix + (damping + pull) * np.eye(4), target - pull * (loop - start))
        trial[2] = min(max(trial[2], _LOG_RATIOS[0]), _LOG_RATIOS[1])
        trial[3] = min(max(trial[3], _LOG_SWITCHES[0]), _LOG_SWITCHES[1])
        new_points = loop_points(trial)
        new_places, squares = _projected(new_points, u, s)
        new_loss = (weights * squares).sum() + _BEYOND * restraint * _overshoot(new_points, u) ** 2
        gain = loss - new_loss + pull * (((loop - start) ** 2).sum() - ((trial - start) ** 2).sum())
        if gain > 0:
            loop, points, places, loss, damping = trial, new_points, new_places, new_loss, damping / 5
        else:
            damping = max(10 * damping, 1e-4)
        if abs(gain) < 3e-4 * loss or damping > 10:
            break
    return loop, loss + restraint * loss * ((loop - start) ** 2).sum(), places


@kernel
def _overshoot(points: Array, u: Array) -> float:
    """The log of the factor by which u at the switch is above all the cells."""
    return max(np.log(points[0, _SEGMENTS] / u.max()), 0.0)


@kernel
def _normal_equations(
    loop: Array, points: Array, u: Array, s: Array, weights: Array, places: Array, beyond: float
) -> tuple[Array, Array]:
    slopes = np.zeros((4, 2, points.shape[1]))
    slopes[0, 0], slopes[1, 1] = points[0], points[1]
    for p in (2, 3):
        moved = loop.copy()
        moved[p] += 1e-4
        slopes[p] = (loop_points(moved)[:2] - points[:2]) / 1e-4
    excess = _overshoot(points, u)
    row = slopes[:, 0, _SEGMENTS] / points[0, _SEGMENTS] * (excess > 0)
    matrix, target = beyond * np.outer(row, row), -beyond * excess * row
    for i in range(len(u)):
        k = min(int(places[i]), points.shape[1] - 2)
        after = places[i] - k
        du = u[i] - points[0, k] - after * (points[0, k + 1] - points[0, k])
        ds = s[i] - points[1, k] - after * (points[1, k + 1] - points[1, k])
        distance = np.sqrt(du * du + ds * ds) + 1e-30
        for p in range(4):
            move_u = slopes[p, 0, k] + after * (slopes[p, 0, k + 1] - slopes[p, 0, k])
            move_s = slopes[p, 1, k] + after * (slopes[p, 1, k + 1] - slopes[p, 1, k])
            row[p] = (move_u * du + move_s * ds) / distance
        for p in range(4):
            target[p] += weights[i] * row[p] * distance
            for q in range(4):
                matrix[p, q] += weights[i] * row[p] * row[q]
    return matrix, target


@kernel
def _solved(matrix: Array, target: Array) -> Array:
    """A small positive definite system, without LAPACK and its threads. No entry of the step exceeds 1."""
    for p in range(len(target)):
        for q in range(len(target)):
            if q != p:
                factor = matrix[q, p] / matrix[p, p]
                target[q] -= factor * target[p]
                for r in range(len(target)):
                    matrix[q, r] -= factor * matrix[p, r]
    step = target / np.diag(matrix)
    return step / max(np.abs(step).max(), 1.0)


@kernel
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
            out[row, i] = _at(points[row], places[i])
    return out
