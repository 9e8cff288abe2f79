"""Drifts that are not gradients: cycles, gene circuits, and expression that depends on position."""

from typing import Any

import numpy as np

from trajbench.core.types import Array
from trajbench.numerics.simd import exp_above

from .fields import Field, compiled, sigmoid


def limit_cycle(stiffness: float, turning: float) -> Field:
    """stiffness × (1 − |x|²) x, plus rotation at `turning` radians per unit time."""
    return compiled(_limit_cycle, stiffness, turning, width=2)


def _limit_cycle(x: Array, t: float, parameters: Array, out: Array) -> None:
    stiffness, turning = parameters[0], parameters[1]
    for i in range(x.shape[1]):
        outwards = stiffness * (1 - x[0, i] ** 2 - x[1, i] ** 2)
        out[0, i] = outwards * x[0, i] - turning * x[1, i]
        out[1, i] = outwards * x[1, i] + turning * x[0, i]


def gene_circuit(regulation: Any, basal: Any, production: float, decay: float) -> Field:
    """dx_i/dt = production × on_i / (1 + on_i + off_i) − decay × x_i.

    on_i is basal_i plus regulation_ij x_j² over the positive entries, and off_i is the same over the
    negative entries, without their sign.
    """
    dim = len(regulation)
    rows = np.column_stack([np.broadcast_to(basal, dim), regulation])
    return compiled(_gene_circuit, production, decay, rows, width=dim)


def _gene_circuit(x: Array, t: float, parameters: Array, out: Array) -> None:
    (dim, n), production, decay = out.shape, parameters[0], parameters[1]
    on, off = np.empty(n), np.empty(n)
    for k in range(dim):
        row = parameters[2 + k * (dim + 1) :]
        basal = row[0]
        for i in range(n):
            on[i], off[i] = basal, 0.0
        for j in range(dim):
            weight, side = abs(row[1 + j]), on if row[1 + j] > 0 else off
            if weight > 0:
                for i in range(n):
                    side[i] += weight * x[j, i] ** 2
        for i in range(n):
            out[k, i] = production * on[i] / (1 + on[i] + off[i]) - decay * x[k, i]


def wave(start: float, speed: float, width: float, rate: float) -> Field:
    """Two genes, one on behind a front and one ahead of it. The front moves along the third axis."""
    return compiled(_wave, start, speed, width, rate, width=2, reads=3)


def _wave(x: Array, t: float, parameters: Array, out: Array) -> None:
    front, width, rate = parameters[0] + parameters[1] * t, parameters[2], parameters[3]
    for i in range(x.shape[1]):
        behind = sigmoid((front - x[2, i]) / width)
        out[0, i] = rate * (2 * behind - x[0, i])
        out[1, i] = rate * (2 - 2 * behind - x[1, i])


def stvcr_expression() -> Field:
    """Red, green and blue genes. The fourth axis is the position that sets the early signal."""
    return compiled(_stvcr_expression, 0, width=3, reads=4)


def _stvcr_expression(x: Array, t: float, parameters: Array, out: Array) -> None:
    fading = np.exp(-t)
    for i in range(x.shape[1]):
        red, green, blue, outside = x[0, i] ** 4, x[1, i] ** 4, x[2, i] ** 2, abs(x[3, i]) - 1
        out[0, i] = red / (1 + red) + 1 / (1 + green + 10 * blue**2) - x[0, i] + max(outside, 0) * fading
        out[1, i] = green / (1 + green) + 1 / (1 + red + 10 * blue**2) - x[1, i] + max(-outside, 0) * fading
        out[2, i] = blue / (1 + blue) - 0.4 * x[2, i]


def stvcr_migration(n_spatial: int) -> Field:
    """Cells that are turning red move outwards along the first axis of space."""
    return compiled(_stvcr_migration, 0, width=n_spatial, reads=4)


def _stvcr_migration(x: Array, t: float, parameters: Array, out: Array) -> None:
    for i in range(x.shape[1]):
        speed = exp_above(-4 * (x[1, i] + x[2, i]), -50.0) * (x[0, i] * (x[0, i] - 2)) ** 2
        out[0, i] = speed if x[3, i] > 0 else -speed
    for k in range(1, len(out)):
        for i in range(x.shape[1]):
            out[k, i] = 0.0
