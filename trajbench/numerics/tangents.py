"""Velocities as sums of the steps to each cell's neighbours, and a master equation from such sums."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from trajbench.core.types import Array
from trajbench.numerics.neighbours import Neighbours, sources
from trajbench.numerics.simd import kernel
from trajbench.numerics.threads import run_pieces, serial_blas

_BLOCK, _MOST_ROUNDS, _TOL, _EXACT, _NOTHING = 512, 500, 1e-7, 1e-4, 1e-9


def coefficients(
    x: Array,
    v: Array,
    rows: Array,
    fit: float = 1.0,
    agree: float = 0.0,
    ridge: float = 1.0,
    log: bool = False,
) -> Array:
    """(cells, neighbours) φ that minimise fit × |v − Σ φ_j d_j|² − agree × cos(φ, c) + ridge × |φ|².

    d_j is the step to the neighbour in `rows`, and c_j its cosine with v, less the mean of those. With `log`
    the first term is fit × log of the same, floored at 1% of the speed.
    """
    found = np.empty(rows.shape)

    def task(_: int, lo: int, hi: int) -> None:
        for start in range(lo, hi, _BLOCK):
            part = slice(start, min(start + _BLOCK, hi))
            steps = x[rows[part]] - x[part, None]
            gram, along = steps @ steps.transpose(0, 2, 1), np.einsum("ikd,id->ik", steps, v[part])
            if not agree and not log:
                lifted = gram + ridge / fit * np.eye(rows.shape[1])
                found[part] = np.linalg.solve(lifted, along[..., None])[..., 0]
                continue
            cosines = along / (np.sqrt(np.einsum("ikk->ik", gram)) + 1e-150)
            values, axes = np.linalg.eigh(gram)
            turned = (
                np.einsum("ijk,ij->ik", axes, m) for m in (along, cosines - cosines.mean(1, keepdims=True))
            )
            speeds = np.einsum("id,id->i", v[part], v[part])
            solved = _descend(np.maximum(values, 0), *turned, speeds, fit, agree, ridge, log)
            found[part] = np.einsum("ijk,ik->ij", axes, solved)

    with serial_blas():
        run_pieces(task, len(x), 10 * rows.shape[1] ** 3)
    return found


@kernel
def _descend(
    values: Array,
    along: Array,
    cosines: Array,
    speeds: Array,
    fit: float,
    agree: float,
    ridge: float,
    log: bool,
) -> Array:
    """In the Gram matrix's axes: solve for φ with its length and cosine held, and then for its length."""
    out = np.zeros_like(values)
    for i in range(len(out)):
        if not np.linalg.norm(along[i]) > _NOTHING * np.sqrt(speeds[i]):
            continue
        phi, size = out[i], np.linalg.norm(cosines[i])
        aim, weight = cosines[i] / (size + 1e-150), fit / speeds[i] if log else fit
        phi += weight * along[i] / (weight * values[i] + ridge)
        for done in range(_MOST_ROUNDS):
            length = np.linalg.norm(phi)
            pull = agree / (2 * length)
            new = (weight * along[i] + pull * aim) / (
                weight * values[i] + ridge + pull * max(np.dot(aim, phi), 0.0) / length**2
            )
            reach, square = np.dot(along[i], new), np.sum(values[i] * new**2)
            stretch = max(weight * reach / (weight * square + ridge * np.dot(new, new)), 1e-3)
            change = np.linalg.norm(stretch * new - phi)
            for k in range(len(phi)):
                phi[k] = stretch * new[k]
            if log:
                left = speeds[i] - 2 * stretch * reach + stretch**2 * square
                weight = fit / max(left, _EXACT * speeds[i])
            if (done and change < _TOL * length) or np.linalg.norm(phi) < _NOTHING:
                break
    return out


def carried(phi: Any, y: Array) -> Array:
    """Σ_j φ_ij (y_j − y_i), for a sparse matrix φ."""
    centred = y - y.mean(axis=0)
    return phi @ centred - phi.sum(axis=1)[:, None] * centred


def jump_rates(phi: Any, lengths: Any, diffusion: float, dimension: float) -> Any:
    """Rates on the symmetric graph of `lengths`, with the drift Σ φ d and the variance 2 D t on each axis."""
    degrees = np.diff(lengths.indptr)[sources(lengths)]
    spreading = 2 * dimension * diffusion / (degrees * lengths.data**2)
    return (phi - phi.T).maximum(0) + sparse.csr_array(
        (spreading, lengths.indices, lengths.indptr), phi.shape
    )


def embedding_map(x: Array, vectors: Array, near: Neighbours) -> Callable[[Array], Array]:
    """A function from any embedding of the cells to the vectors in it, by each cell's best linear map."""
    ridge = 0.1 * np.mean(near.distances**2) or 1.0
    return partial(carried, near.directed(coefficients(x, vectors, near.rows, ridge=ridge)))
