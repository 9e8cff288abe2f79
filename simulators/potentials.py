"""Drifts that are minus the gradient of a potential Ψ."""

from typing import Any

import numpy as np

from trajbench.core.types import Array
from trajbench.numerics.simd import exp_above, kernel

from .fields import Field, compiled, sigmoid


def product_wells(wells: Array, depth: float, stiffness: float = 0.0) -> Field:
    """Ψ = depth × Π_w |x − wells_w|² + stiffness × Σ x_k² / 2, with the sum from the third axis on."""
    return compiled(_product_wells, depth, stiffness, wells, width=wells.shape[1])


def _product_wells(x: Array, t: float, parameters: Array, out: Array) -> None:
    (dim, n), stiffness, wells = out.shape, parameters[1], parameters[2:]
    product, square = np.full(n, parameters[0]), np.empty(n)
    for k in range(dim):
        for i in range(n):
            out[k, i] = 0.0
    for well in range(len(wells) // dim):
        _squared_distances(x, wells[well * dim : (well + 1) * dim], square)
        for k in range(dim):  # the product rule, one factor at a time
            centre = wells[well * dim + k]
            for i in range(n):
                out[k, i] = out[k, i] * square[i] - 2 * product[i] * (x[k, i] - centre)
        for i in range(n):
            product[i] *= square[i]
    for k in range(2, dim):
        for i in range(n):
            out[k, i] -= stiffness * x[k, i]


def gaussian_wells(wells: Array, depths: Array, widths: Array, stiffness: float) -> Field:
    """Ψ = stiffness × |x|² / 2 − Σ_w depths_w exp(−|x − wells_w|² / 2 widths_w²)."""
    return compiled(
        _gaussian_wells, stiffness, np.column_stack([depths, widths, wells]), width=wells.shape[1]
    )


def _gaussian_wells(x: Array, t: float, parameters: Array, out: Array) -> None:
    (dim, n), pull = out.shape, np.empty(out.shape[1])
    _confine(x, 0, parameters[0], out)
    for start in range(1, len(parameters), dim + 2):
        depth, sharpness = parameters[start], 1 / parameters[start + 1] ** 2
        _squared_distances(x, parameters[start + 2 : start + 2 + dim], pull)
        for i in range(n):
            pull[i] = depth * sharpness * exp_above(-0.5 * sharpness * pull[i], -50.0)
        for k in range(dim):
            centre = parameters[start + 2 + k]
            for i in range(n):
                out[k, i] += pull[i] * (centre - x[k, i])


def double_well(dim: int, square: float, widening: float, slide: float, stiffness: float) -> Field:
    """Ψ = (x₁² − square − widening t)² / 2 + stiffness × ((x₂ + slide t)² + Σ_(k>2) x_k²) / 2."""
    return compiled(_double_well, square, widening, slide, stiffness, width=dim)


def _double_well(x: Array, t: float, parameters: Array, out: Array) -> None:
    square, slid, stiffness = parameters[0] + parameters[1] * t, parameters[2] * t, parameters[3]
    _confine(x, 1, stiffness, out)
    for i in range(x.shape[1]):
        out[0, i] = -2 * x[0, i] * (x[0, i] ** 2 - square)
        out[1, i] -= stiffness * slid


def valleys(
    dim: int, offsets: Any, weights: Any, forks: Any, *, speed: float, width: float, depth: float
) -> Field:
    """A slope along x₁, cut by valleys that part along x₂.

    Ψ = −speed x₁ − depth log Σ_v weights_v exp(−(x₂ − m_v)² / 2 width²) + depth Σ_(k>2) x_k² / 2 width².
    Valley v lies at m_v = Σ_f offsets_vf sigmoid(3 (x₁ − forks_f)), for two forks.
    """
    return compiled(_valleys, speed, width, depth, forks, np.column_stack([weights, offsets]), width=dim)


def _valleys(x: Array, t: float, parameters: Array, out: Array) -> None:
    speed, sharpness, depth = parameters[0], 1 / parameters[1] ** 2, parameters[2]
    n, early_fork, late_fork = x.shape[1], parameters[3], parameters[4]
    early, late = np.empty(n), np.empty(n)
    total, along, across = np.zeros(n), np.zeros(n), np.zeros(n)
    for i in range(n):
        early[i], late[i] = sigmoid(3 * (x[0, i] - early_fork)), sigmoid(3 * (x[0, i] - late_fork))
    for start in range(5, len(parameters), 3):
        weight, first, second = parameters[start], parameters[start + 1], parameters[start + 2]
        for i in range(n):
            gap = x[1, i] - first * early[i] - second * late[i]
            bend = 3 * (first * early[i] * (1 - early[i]) + second * late[i] * (1 - late[i]))
            share = weight * (exp_above(-0.5 * sharpness * gap**2, -600.0) + 1e-280)
            total[i] += share
            along[i] += share * gap * bend
            across[i] -= share * gap
    _confine(x, 2, depth * sharpness, out)
    for i in range(n):
        out[0, i] = speed + depth * sharpness * along[i] / total[i]
        out[1, i] = depth * sharpness * across[i] / total[i]


@kernel
def _squared_distances(x: Array, centre: Array, out: Array) -> None:
    for i in range(len(out)):
        out[i] = 0.0
    for k in range(len(centre)):
        here = centre[k]
        for i in range(len(out)):
            out[i] += (x[k, i] - here) ** 2


@kernel
def _confine(x: Array, first: int, stiffness: float, out: Array) -> None:
    """Pull the axes from `first` on towards 0."""
    for k in range(first, len(out)):
        for i in range(x.shape[1]):
            out[k, i] = -stiffness * x[k, i]
