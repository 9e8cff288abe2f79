"""Drifts and rates as compiled functions of a block of cells.

A field's kernel is ``kernel(x, t, parameters, out)``. Both `x` and `out` have one *column* for each cell,
so that loops over cells vectorise.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numba import cfunc, types

from trajbench.core.types import Array
from trajbench.numerics.simd import FAST, exp_above

Kernel = Callable[[Array, float, Array, Array], None]
_SIGNATURE = types.void(types.float64[:, ::1], types.float64, types.float64[::1], types.float64[:, ::1])


@dataclass(frozen=True, eq=False)
class Field:
    """A function of state and time with `width` components: the dimension for a drift, 1 for a rate."""

    kernel: Kernel
    parameters: Array
    width: int

    @property
    def compiled(self) -> Any:
        """The kernel as a function pointer, so that one compiled integrator serves every field."""
        return _compile(self.kernel)


@cache
def _compile(kernel: Kernel) -> Any:
    return cfunc(_SIGNATURE, cache=True, fastmath=FAST, error_model="numpy")(kernel)


def quadratic_well(centre: Any, stiffness: Any) -> Field:
    """The drift of Ψ = Σ_k stiffness_k (x_k − centre_k)² / 2: an Ornstein-Uhlenbeck process."""
    return Field(
        _quadratic_well, np.concatenate(np.broadcast_arrays(centre, stiffness), dtype=float), len(centre)
    )


def _quadratic_well(x: Array, t: float, parameters: Array, out: Array) -> None:
    dim, n = x.shape
    for k in range(dim):
        centre, stiffness = parameters[k], parameters[dim + k]
        for i in range(n):
            out[k, i] = stiffness * (centre - x[k, i])


def product_wells(wells: Array, depth: float) -> Field:
    """The drift of Ψ = depth × Π_w |x − wells_w|², which has a minimum at each row of `wells`."""
    return Field(_product_wells, np.append(wells, depth), wells.shape[1])


def _product_wells(x: Array, t: float, parameters: Array, out: Array) -> None:
    dim, n = x.shape
    product, square = np.full(n, parameters[-1]), np.empty(n)
    for k in range(dim):
        for i in range(n):
            out[k, i] = 0.0
    for well in range((len(parameters) - 1) // dim):
        for i in range(n):
            square[i] = 0.0
        for k in range(dim):
            centre = parameters[well * dim + k]
            for i in range(n):
                square[i] += (x[k, i] - centre) ** 2
        for k in range(dim):  # the product rule, one factor at a time
            centre = parameters[well * dim + k]
            for i in range(n):
                out[k, i] = out[k, i] * square[i] - 2 * product[i] * (x[k, i] - centre)
        for i in range(n):
            product[i] *= square[i]


def switched_rate(low: float, high: float, axis: int = 0, steepness: float = 2.0) -> Field:
    """The rate low + (high − low)(1 + tanh(steepness × x_axis)) / 2."""
    return Field(_switched_rate, np.array([low, high, axis, steepness], dtype=float), 1)


def constant_rate(rate: float) -> Field:
    """The same rate everywhere."""
    return switched_rate(rate, rate)


def _switched_rate(x: Array, t: float, parameters: Array, out: Array) -> None:
    low, high, axis, steepness = parameters[0], parameters[1], int(parameters[2]), parameters[3]
    for i in range(x.shape[1]):
        z = -2 * steepness * x[axis, i]
        out[0, i] = low + (high - low) / (1 + exp_above(z if z < 50 else 50.0, -50.0))
