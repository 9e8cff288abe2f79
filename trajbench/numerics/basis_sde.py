"""Paths of dX = field dt + σ dW by Heun's rule, and how they move with the field's weights.

A state is x followed by the log of its growth. All is in single precision.
"""

from itertools import pairwise

import numpy as np

from trajbench.core.types import Array
from trajbench.numerics.drift_basis import BasisField, Terms, waves
from trajbench.numerics.normals import fill_normal
from trajbench.numerics.simd import exp_single, kernel
from trajbench.numerics.steps import step_count
from trajbench.numerics.threads import run_pieces

LANES = 128  # paths that take their steps together
_FURTHEST = 1e6  # a path that diverges stops here


def time_grid(times: Array, step: float) -> Array:
    """The times, with even steps of at most `step` between them."""
    gaps = [np.linspace(a, b, step_count(b - a, step) + 1)[1:] for a, b in pairwise(times)]
    return np.concatenate([times[:1], *gaps])


def heun_paths(
    field: BasisField, sigma: float, x: Array, grid: Array, key: np.uint64, whole: bool = False
) -> tuple[Array, Array]:
    """The states, (points, times, rows), and the noise in each step. Only the last, unless `whole`.

    One `key` gives one noise.
    """
    (n, dim), basis = x.shape, field.basis
    used = np.flatnonzero(field.tables[..., : basis.n_bumps].any(axis=(0, 1, 2)))
    tables = field.tables_at(grid)[..., np.append(used, range(-dim - 1, 0))].astype(np.float32, order="C")
    shapes = np.stack([basis.centres, basis.sharpness])[..., used].astype(np.float32, order="C")
    starts = np.pad(x, [(0, -n % LANES), (0, 1)]).astype(np.float32)
    states = np.empty((len(starts), len(grid) if whole else 1, dim + 1), np.float32)
    kicks, steps = np.zeros((*states.shape[:2], dim), np.float32), np.diff(grid).astype(np.float32)

    def task(_: int, lo: int, hi: int) -> None:
        _paths(shapes, tables, steps, np.float32(sigma), key, lo, hi, starts, states, kicks)

    run_pieces(task, len(starts) // LANES, LANES * tables.size)
    return states[:n], kicks[:n]


@kernel
def _rates(shapes: Array, table: Array, x: Array, value: Array, out: Array) -> None:
    dim, n_bumps, f = shapes.shape[1], shapes.shape[2], np.float32
    for k in range(dim + 1):
        for i in range(LANES):
            out[k, i] = table[0, k, n_bumps + dim]
        for j in range(dim):
            weight = table[0, k, n_bumps + j]
            for i in range(LANES):
                out[k, i] += weight * x[j, i]
    for m in range(n_bumps):
        for i in range(LANES):
            value[i] = 0
        for k in range(dim):
            centre, sharpness = shapes[0, k, m], f(-0.5) * shapes[1, k, m]
            if sharpness != 0:
                for i in range(LANES):
                    value[i] += sharpness * (x[k, i] - centre) * (x[k, i] - centre)
        for i in range(LANES):
            value[i] = exp_single(value[i], f(-30))
        for k in range(dim + 1):
            offset, slope = table[0, k, m], table[1, k, m]
            if offset != 0 or slope != 0:
                for i in range(LANES):
                    out[k, i] += value[i] * (offset + slope * x[k, i])


@kernel
def _paths(
    shapes: Array,
    tables: Array,
    steps: Array,
    sigma: float,
    key: np.uint64,
    lo: int,
    hi: int,
    starts: Array,
    states: Array,
    kicks: Array,
) -> None:
    dim, f, whole = shapes.shape[1], np.float32, states.shape[1] > 1
    x, ahead, value = np.empty((dim + 1, LANES), f), np.empty((dim + 1, LANES), f), np.empty(LANES, f)
    first, second, kick = np.empty_like(x), np.empty_like(x), np.zeros_like(x)
    normals = np.empty(dim * LANES)
    for block in range(lo, hi):
        top = block * LANES
        for k in range(dim + 1):
            for i in range(LANES):
                x[k, i] = starts[top + i, k]
        for s in range(len(steps) + 1):
            if whole or s == len(steps):
                for i in range(LANES):
                    for k in range(dim + 1):
                        states[top + i, s * whole, k] = x[k, i]
            if s == len(steps):
                break
            fill_normal(normals, key, block * len(steps) + s)
            step, size = steps[s], sigma * np.sqrt(steps[s])
            for k in range(dim):
                for i in range(LANES):
                    kick[k, i] = size * normals[k * LANES + i]
                for i in range(LANES * whole):
                    kicks[top + i, s, k] = kick[k, i]
            _rates(shapes, tables[s], x, value, first)
            for k in range(dim + 1):
                for i in range(LANES):
                    ahead[k, i] = x[k, i] + step * first[k, i] + kick[k, i]
            _rates(shapes, tables[s + 1], ahead, value, second)
            for k in range(dim + 1):
                for i in range(LANES):
                    moved = ahead[k, i] + f(0.5) * step * (second[k, i] - first[k, i])
                    x[k, i] = min(max(moved, f(-_FURTHEST)), f(_FURTHEST))


def sensitivities(
    field: BasisField,
    sigma: float,
    terms: Terms,
    grid: Array,
    states: Array,
    kicks: Array,
    firsts: Array,
    reads: Array,
) -> Array:
    """(reads, paths, rows, parameters): the derivatives of each path's state at the steps in its `reads`.

    The parameters are the terms' weights, then any that only move the starts, by `firsts`, and then log σ.
    They follow Euler's rule, so they are right only to first order in the step.

    At a fork, a few paths would have huge derivatives. So where paths part, the growth of their derivatives
    is taken away, and put into that of the path's weight by Girsanov's theorem. Means stay the same.
    """
    basis, (n, n_times, rows), f = field.basis, states.shape, np.float32
    values = basis(states[..., :-1].reshape(n * n_times, -1)).reshape(n, n_times, -1)
    clock = waves((grid - field.start) / field.duration, len(field.tables))[:, terms.wave]
    out = np.empty((reads.shape[1], n, rows, len(terms) + firsts.shape[2] + 1), f)
    arrays = (
        basis.centres,
        basis.sharpness,
        field.tables_at(grid),
        clock,
        terms.offsets,
        terms.slopes,
        np.diff(grid),
        firsts,
    )
    singles = tuple(np.ascontiguousarray(array, f) for array in arrays)
    _carry(f(sigma), *singles, terms.function.astype(np.uint32), states, kicks, values, reads, out)
    return out


@kernel
def _carry(
    sigma: float,
    centres: Array,
    sharpness: Array,
    tables: Array,
    clock: Array,
    offsets: Array,
    slopes: Array,
    steps: Array,
    firsts: Array,
    function: Array,
    states: Array,
    kicks: Array,
    values: Array,
    reads: Array,
    out: Array,
) -> None:
    (dim, n_bumps), n_terms, width, f = centres.shape, len(function), out.shape[3], np.float32
    now, new, sizes = np.empty((dim + 1, width), f), np.zeros((dim + 1, width), f), np.empty(n_terms, f)
    jacobian, forces, rises = np.empty((dim + 1, dim), f), np.empty(n_bumps, f), np.empty((dim, n_bumps), f)
    for i in range(len(states)):
        now[:], read = 0, 0
        for k in range(dim):
            for p in range(firsts.shape[2]):
                now[k, n_terms + p] = firsts[i, k, p]
        for s in range(len(steps) + 1):
            while read < reads.shape[1] and reads[i, read] == s:
                for k in range(dim + 1):
                    for p in range(width):
                        out[read, i, k, p] = now[k, p]
                read += 1
            if read == reads.shape[1]:
                break
            for j in range(dim):
                here = states[i, s, j]
                for m in range(n_bumps):
                    rises[j, m] = sharpness[j, m] * (centres[j, m] - here)
            steepest = f(0)
            for k in range(dim + 1):
                here, own = states[i, s, k], f(0)
                for m in range(n_bumps):
                    forces[m] = values[i, s, m] * (tables[s, 0, k, m] + tables[s, 1, k, m] * here)
                    own += values[i, s, m] * tables[s, 1, k, m]
                for j in range(dim):
                    total = tables[s, 0, k, n_bumps + j] + (own if j == k else f(0))
                    for m in range(n_bumps):
                        total += forces[m] * rises[j, m]
                    jacobian[k, j] = total
                    steepest = max(steepest, abs(total))
            step = min(steps[s], f(1) / (steepest + f(1e-30)))  # or a stiff well would make them explode
            parting, length = f(0), f(1e-30)
            for k in range(dim):
                length += now[k, width - 1] ** 2
                for j in range(dim):
                    parting += now[k, width - 1] * jacobian[k, j] * now[j, width - 1]
            parting = max(parting / length, f(0))
            for k in range(dim):
                jacobian[k, k] -= parting
                jacobian[dim, k] += parting * kicks[i, s, k] / (sigma * sigma * steps[s])
            for p in range(n_terms):
                sizes[p] = step * clock[s, p] * values[i, s, function[p]]
            for k in range(dim + 1):
                here = states[i, s, k]
                for p in range(width):
                    new[k, p] = now[k, p]
                for p in range(n_terms):
                    new[k, p] += sizes[p] * (offsets[k, p] + slopes[k, p] * here)
                for j in range(dim):
                    weight = step * jacobian[k, j]
                    for p in range(width):
                        new[k, p] += weight * now[j, p]
                if k < dim:
                    new[k, width - 1] += kicks[i, s, k]
            now, new = new, now
