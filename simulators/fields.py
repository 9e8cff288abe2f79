"""Drifts and rates as functions of a block of cells.

A field's kernel is ``kernel(x, t, parameters, out)``. Both `x` and `out` have one *column* for each cell,
so that loops over cells vectorise. Built-in kernels are compiled; a user's function is wrapped as one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from numbers import Real
from typing import Any

import numpy as np
from numba import cfunc, types

from trajbench.core import checks
from trajbench.core.errors import InputError
from trajbench.core.types import Array
from trajbench.numerics.simd import FAST, exp_above, kernel

Kernel = Callable[[Array, float, Array, Array], None]
_SIGNATURE = types.void(types.float64[:, ::1], types.float64, types.float64[::1], types.float64[:, ::1])


@dataclass(frozen=True, eq=False)
class Field:
    """A function with `width` components, of time and of the first `reads` axes of the state."""

    kernel: Kernel
    parameters: Array
    width: int
    reads: int
    compiles: bool = True

    @property
    def pointer(self) -> Any:
        """The kernel as a function pointer, so that one compiled integrator serves every field."""
        return _compile(self.kernel)

    def fill(self, x: Array, t: float, parameters: Array, out: Array) -> None:
        """Call the kernel from Python."""
        if self.compiles:
            _call(self.pointer, x, float(t), parameters, out)
        else:
            self.kernel(x, t, parameters, out)

    def __call__(self, x: Array, t: float) -> Array:
        """(cells, width): the field at the rows of `x`."""
        out = np.empty((self.width, len(x)))
        self.fill(x.T.copy(), t, self.parameters, out)
        return out.T.copy()


def compiled(function: Kernel, *parameters: Any, width: int, reads: int | None = None) -> Field:
    """A built-in field. Its parameters reach the kernel flattened and joined."""
    flat = np.concatenate([np.ravel(part) for part in parameters], dtype=float)
    return Field(function, flat, width, width if reads is None else reads)


@cache
def _compile(function: Kernel) -> Any:
    return cfunc(_SIGNATURE, cache=True, fastmath=FAST, error_model="numpy")(function)


@kernel
def _call(field: Any, x: Array, t: float, parameters: Array, out: Array) -> None:
    field(x, t, parameters, out)


def as_field(name: str, value: Any, probe: Array) -> Field:
    """A field from a field, a constant rate or a function ``f(x)`` or ``f(x, t)``, tried on `probe`."""
    if isinstance(value, Field):
        if value.reads > probe.shape[1]:
            raise InputError(f"{name} needs {value.reads} axes, but start has {probe.shape[1]}.")
        return value
    if isinstance(value, Real):
        return switched_rate(checks.number(name, value), float(value))
    if not callable(value):
        raise InputError(f"{name} must be a function of a (cells, axes) array, not {value!r}.")
    function = checks.with_time(value)
    found = checks.finite(f"{name} at the start", function(probe.copy(), 0.0))
    if found.ndim not in (1, 2) or len(found) != len(probe):
        raise InputError(f"{name} must give a row for each cell, but gave {found.shape} for {probe.shape}.")

    def fill(x: Array, t: float, _: Array, out: Array) -> None:
        out[:] = np.transpose(function(x.T.copy(), t))

    return Field(fill, np.empty(0), found[0].size, probe.shape[1], compiles=False)


def gradient_flow(potential: Callable[..., Any]) -> Callable[[Array, float], Array]:
    """The drift −∇Ψ, by central differences, of ``potential(x)`` or ``potential(x, t)`` → (cells,)."""
    function = checks.with_time(potential)

    def drift(x: Array, t: float) -> Array:
        steps = 1e-6 * (np.abs(x).max(initial=0) or 1.0) * np.eye(x.shape[1])
        slopes = [(function(x - step, t) - function(x + step, t)) / (2 * step.max()) for step in steps]
        return np.transpose(slopes)

    return drift


def linear(matrix: Any, offset: Any = 0.0) -> Field:
    """The field ``matrix @ x + offset``."""
    width, reads = np.shape(matrix)
    rows = np.column_stack([matrix, np.broadcast_to(offset, width)])
    return compiled(_linear, rows, width=width, reads=reads)


def _linear(x: Array, t: float, parameters: Array, out: Array) -> None:
    reads = len(parameters) // len(out) - 1
    for k in range(len(out)):
        row = parameters[k * (reads + 1) :]
        offset = row[reads]
        for i in range(x.shape[1]):
            out[k, i] = offset
        for j in range(reads):
            weight = row[j]
            if weight != 0:
                for i in range(x.shape[1]):
                    out[k, i] += weight * x[j, i]


@kernel
def sigmoid(z: float) -> float:
    """1 / (1 + exp(−z)), in a form that vectorises."""
    return 1 / (1 + exp_above(-z if z > -50 else 50.0, -50.0))


def switched_rate(low: float, high: float, axis: int = 0) -> Field:
    """The rate low + (high − low)(1 + tanh(2 x_axis)) / 2."""
    return compiled(_switched_rate, low, high, axis, width=1, reads=axis + 1)


def _switched_rate(x: Array, t: float, parameters: Array, out: Array) -> None:
    low, high, axis = parameters[0], parameters[1], int(parameters[2])
    for i in range(x.shape[1]):
        out[0, i] = low + (high - low) * sigmoid(4 * x[axis, i])


def hill_rate(most: float, axis: int, fourth_power: bool = False) -> Field:
    """The rate most × y / (1 + y), where y is the square or the fourth power of x_axis."""
    return compiled(_hill_rate, most, axis, fourth_power, width=1, reads=axis + 1)


def _hill_rate(x: Array, t: float, parameters: Array, out: Array) -> None:
    most, axis, fourth_power = parameters[0], int(parameters[1]), parameters[2] > 0
    for i in range(x.shape[1]):
        y = x[axis, i] ** 4 if fourth_power else x[axis, i] ** 2
        out[0, i] = most * y / (1 + y)
