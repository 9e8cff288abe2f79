"""Euler-Maruyama for many cells at once, in a threaded numba kernel."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from trajbench.core.types import Array
from trajbench.numerics.normals import fill_normal, stream_keys
from trajbench.numerics.simd import kernel
from trajbench.numerics.steps import step_count
from trajbench.numerics.threads import run_pieces

from .fields import Field

_BLOCK = 256  # cells that take all their steps together, while they are in cache
_PYTHON_BLOCK = 16_384  # the same for a Python function, whose calls cost more


@dataclass(frozen=True, eq=False)
class Equation:
    """`drift` moves the first axes and `migration` the rest. `floor` is each axis's least value."""

    drift: Field
    migration: Field | None
    rates: tuple[Field, Field] | None
    sigma: Array
    floor: Array

    def integrate(
        self, x: Array, start: float, stop: float, step: float, rng: np.random.Generator, with_rates: bool
    ) -> tuple[Array, Array]:
        """The rows of `x` after equal steps of at most `step`, and (cells, 2): the integrated rates."""
        n_steps = step_count(stop - start, step)
        x, totals = np.array(x, dtype=float, order="C"), np.zeros((len(x), 2))
        if n_steps <= 0 or len(x) == 0:
            return x, totals
        rates = self.rates if with_rates else None
        fields = (self.drift, self.migration or self.drift, *(rates or [self.drift] * 2))
        compiles = all(field.compiles for field in fields)
        # Python functions go through the same loop, uncompiled.
        advance, block = (_advance, _BLOCK) if compiles else (_advance.py_func, _PYTHON_BLOCK)
        calls = [field.pointer if compiles else field.fill for field in fields]
        dt, keys = float(stop - start) / n_steps, stream_keys(rng, -(-len(x) // block))
        shared = (
            *calls,
            tuple(field.parameters for field in fields),
            (self.drift.width, rates is not None, block),
            (float(start), dt, n_steps),
            self.sigma * np.sqrt(dt),
            self.floor,
        )

        def task(_: int, lo: int, hi: int) -> None:
            advance(*shared, keys[lo:hi], x[lo * block : hi * block], totals[lo * block : hi * block])

        with np.errstate(all="ignore"):  # the caller reports divergence
            run_pieces(task, len(keys), compiles * 10 * block * n_steps * x.shape[1])
        return x, totals


@kernel
def _advance(
    drift: Any,
    migration: Any,
    birth: Any,
    death: Any,
    parameters: tuple[Array, Array, Array, Array],
    layout: tuple[int, bool, int],
    clock: tuple[float, float, int],
    kick: Array,
    floor: Array,
    keys: Array,
    x: Array,
    totals: Array,
) -> None:
    (dim, has_rates, block), (start, dt, n_steps) = layout, clock
    for b in range(len(keys)):
        cells = x[b * block : (b + 1) * block]
        n, axes = cells.shape
        state, velocity, noise = np.empty((axes, n)), np.empty((axes, n)), np.empty(axes * n + axes * n % 2)
        rates, sums = np.empty((2, n)), np.zeros((2, n))
        _transpose(cells, state)
        for s in range(n_steps):
            t = start + s * dt
            if has_rates:
                birth(state, t, parameters[2], rates[:1])
                death(state, t, parameters[3], rates[1:])
                _accumulate(rates, dt, sums)
            drift(state, t, parameters[0], velocity[:dim])
            if dim < axes:
                migration(state, t, parameters[1], velocity[dim:])
            fill_normal(noise, keys[b], s)
            _step(state, velocity, dt, kick, noise, floor)
        _transpose(state, cells)
        _transpose(sums, totals[b * block : (b + 1) * block])


@kernel
def _step(state: Array, velocity: Array, dt: float, kick: Array, noise: Array, floor: Array) -> None:
    axes, n = state.shape
    for k in range(axes):
        jolts, size, least = noise[k * n :], kick[k], floor[k]
        for i in range(n):
            moved = state[k, i] + velocity[k, i] * dt + size * jolts[i]
            state[k, i] = least if moved < least else moved


@kernel
def _accumulate(rates: Array, dt: float, sums: Array) -> None:
    for k in range(len(rates)):
        for i in range(rates.shape[1]):
            sums[k, i] += rates[k, i] * dt


@kernel
def _transpose(source: Array, out: Array) -> None:
    for i in range(source.shape[0]):
        for k in range(source.shape[1]):
            out[k, i] = source[i, k]
