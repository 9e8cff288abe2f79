"""Euler-Maruyama for many cells at once, in a threaded numba kernel."""

from typing import Any

import numpy as np

from trajbench.core.types import Array
from trajbench.numerics.normals import fill_normal, stream_keys
from trajbench.numerics.simd import kernel
from trajbench.numerics.threads import run_pieces

from .fields import Field

_BLOCK = 256  # cells that take all their steps together, while they are in cache


def evaluate(field: Field, x: Array, t: float) -> Array:
    """(cells, field.width): the field at the rows of `x`."""
    out = np.empty((field.width, len(x)))
    _call(field.compiled, x.T.copy(), float(t), field.parameters, out)
    return out.T.copy()


def integrate(
    drift: Field,
    sigma: float,
    x: Array,
    span: tuple[float, float],
    step: float,
    rng: np.random.Generator,
    rates: tuple[Field, Field] | None = None,
) -> tuple[Array, Array]:
    """Move the rows of `x` over `span` in equal steps of at most `step`.

    Returns the new positions, and (cells, 2): the integrals of the two `rates` along each path.
    """
    start, stop = map(float, span)
    n_steps = int(np.ceil((stop - start) / step - 1e-9))
    x, totals = np.array(x, dtype=float, order="C"), np.zeros((len(x), 2))
    if n_steps <= 0 or len(x) == 0:
        return x, totals
    keys = stream_keys(rng, -(-len(x) // _BLOCK))
    birth, death = rates or (drift, drift)
    fields = [part for field in (drift, birth, death) for part in (field.compiled, field.parameters)]
    clock = (start, (stop - start) / n_steps, n_steps)

    def task(_: int, lo: int, hi: int) -> None:
        cells = slice(lo * _BLOCK, hi * _BLOCK)
        _advance(*fields, rates is not None, float(sigma), *clock, keys[lo:hi], x[cells], totals[cells])

    run_pieces(task, len(keys), 10 * _BLOCK * n_steps * x.shape[1])
    return x, totals


@kernel
def _call(field: Any, x: Array, t: float, parameters: Array, out: Array) -> None:
    field(x, t, parameters, out)


@kernel
def _advance(
    drift: Any,
    drift_parameters: Array,
    birth: Any,
    birth_parameters: Array,
    death: Any,
    death_parameters: Array,
    has_rates: bool,
    sigma: float,
    start: float,
    dt: float,
    n_steps: int,
    keys: Array,
    x: Array,
    totals: Array,
) -> None:
    dim, kick = x.shape[1], sigma * np.sqrt(dt)
    for block in range(len(keys)):
        first = block * _BLOCK
        n = min(_BLOCK, len(x) - first)
        state, velocity, noise = np.empty((dim, n)), np.empty((dim, n)), np.empty(dim * n + dim * n % 2)
        born, died, sums = np.empty((1, n)), np.empty((1, n)), np.zeros((2, n))
        for i in range(n):
            for k in range(dim):
                state[k, i] = x[first + i, k]
        for s in range(n_steps):
            t = start + s * dt
            if has_rates:
                birth(state, t, birth_parameters, born)
                death(state, t, death_parameters, died)
                for i in range(n):
                    sums[0, i] += born[0, i] * dt
                    sums[1, i] += died[0, i] * dt
            drift(state, t, drift_parameters, velocity)
            fill_normal(noise, keys[block], s)
            for k in range(dim):
                jolts = noise[k * n :]
                for i in range(n):
                    state[k, i] += velocity[k, i] * dt + kick * jolts[i]
        for i in range(n):
            totals[first + i, 0], totals[first + i, 1] = sums[0, i], sums[1, i]
            for k in range(dim):
                x[first + i, k] = state[k, i]
