"""Anderson acceleration of Sinkhorn-like steps, held to descent on a convex dual."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from trajbench.core.diagnostics import Diagnostics
from trajbench.core.types import Array
from trajbench.numerics.simd import dot, kernel

_REACH = 3.0  # the longest extrapolation, as a weighted root mean square of changes in log mass
_TILE = 256


@dataclass(frozen=True)
class Slope:
    """A convex function at one point. Its values should be of order 1."""

    value: float
    gradient: Array
    step: Array  # the plain step from here, a direction of descent
    weights: Array  # how much each coordinate matters: about the Hessian's diagonal
    residual: float  # what must fall below the tolerance


def minimise(
    evaluate: Callable[[Array], Slope], start: Array, tol: float, max_iter: int, memory: int = 16
) -> tuple[Array, Diagnostics]:
    """Descend until the residual is under `tol`, or `max_iter` evaluations are spent."""
    x, here = start, evaluate(start)
    moves, changes = np.empty((memory, len(x))), np.empty((memory, len(x)))
    stored, spent, loss = 0, 1, [here.value]
    while here.residual > tol and spent < max_iter:
        direction = _extrapolate(here, moves[:stored], changes[:stored]) if stored else here.step
        fall = dot(direction, here.gradient)
        if stored and not fall < 0:
            stored = 0
            continue
        while True:
            there = evaluate(x + direction)
            spent += 1
            if there.residual <= tol or is_lower(here, there, fall, dot(direction, there.gradient)):
                break
            if spent >= max_iter:
                return x, Diagnostics(False, spent, here.residual, tuple(loss))
            direction, fall = 0.3 * direction, 0.3 * fall
        changes[stored % memory] = there.step - here.step
        moves[stored % memory] = direction + changes[stored % memory]
        x, here, stored = x + direction, there, stored + 1
        loss.append(here.value)
    return x, Diagnostics(bool(here.residual <= tol), spent, here.residual, tuple(loss))


def is_lower(here: Slope, there: Slope, fall: float, slope: float) -> bool:
    """Slopes decide where they can, because near the minimum the values differ only by rounding."""
    if not np.isfinite(there.value + there.residual):
        return False
    rise = there.value - here.value
    return slope <= 0 or rise < 1e-4 * fall or (slope < -0.8 * fall and rise < 1e-7)


def _extrapolate(here: Slope, moves: Array, changes: Array) -> Array:
    """The mix of recent steps that would have left the least to do."""
    gram, target = _normal_equations(changes, here.step, here.weights)
    direction = here.step - np.linalg.solve(gram, target) @ moves
    size = np.sqrt(dot(here.weights * direction, direction) / here.weights.sum())
    return direction if size <= _REACH else direction * (_REACH / size)


@kernel
def _normal_equations(rows: Array, target: Array, weights: Array) -> tuple[Array, Array]:
    depth, size = rows.shape
    gram, products, weighted = np.zeros((depth, depth)), np.zeros(depth), np.empty(_TILE)
    for lo in range(0, size, _TILE):
        hi = min(lo + _TILE, size)
        for a in range(depth):
            row, weight = rows[a, lo:hi], weights[lo:hi]
            for j in range(hi - lo):
                weighted[j] = row[j] * weight[j]
            products[a] += dot(target[lo:hi], weighted)
            for b in range(a + 1):
                gram[a, b] += dot(rows[b, lo:hi], weighted)
    for a in range(depth):
        for b in range(a):
            gram[b, a] = gram[a, b]
        gram[a, a] = gram[a, a] * (1 + 1e-8) + 1e-300
    return gram, products
