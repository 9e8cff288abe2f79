"""The slow invariant subspace of a Markov chain: a partial real Schur decomposition, with SciPy alone."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from trajbench.core.errors import NotConverged
from trajbench.core.types import Array
from trajbench.numerics.laplacian import WIDE, Laplacian
from trajbench.numerics.multigrid import Multigrid
from trajbench.numerics.threads import serial_blas

MOST_FOUND = 10
_SHIFT, _LEAST_SCALE = 0.02, 1e-5  # the shift is this share of the fastest rate in the block
_DENSE, _SPARE, _MOST_ROUNDS, _MOST_STEPS = 200, 6, 200, 6


@dataclass(frozen=True, eq=False)
class Subspace:
    """P X = X R for the `vectors` X and the `action` R. The first column is 1, and X'X / cells is I."""

    vectors: Array
    action: Array


def slow_subspace(walk: Any, size: int | None, rng: np.random.Generator, tol: float = 1e-5) -> Subspace:
    """For the `size` eigenvalues of largest real part, and one more if that would split a complex pair.

    Without a `size` it is set by the widest gap among the first `MOST_FOUND`. A block of vectors is improved
    by inverse iteration, which finds the eigenvalues nearest 1, repeated ones too, until its residual is
    `tol` times the gap to the next eigenvalue.
    """
    n, laplacian = walk.shape[0], Laplacian(walk)
    block = -(-((size or MOST_FOUND) + _SPARE) // WIDE) * WIDE
    with serial_blas():
        if n <= max(_DENSE, 4 * block):
            basis = _with_constant(np.eye(n))
            projected = basis.T @ (laplacian.to_matrix() @ basis) / n
            turn, kept, _ = _slowest(projected, size)
        else:
            basis, projected, turn, kept = _iterated(laplacian, rng.random((n, block)) - 0.5, size, tol)
    turn = turn[:, :kept]
    return Subspace(basis @ turn, np.eye(kept) - turn.T @ projected @ turn)


def _iterated(
    laplacian: Laplacian, basis: Array, size: int | None, tol: float
) -> tuple[Array, Array, Array, int]:
    n, shift, steps, last_rates, last_left = len(basis), np.inf, 2, np.array(np.inf), np.inf
    for _ in range(_MOST_ROUNDS):
        basis = _with_constant(basis)
        residuals = laplacian @ basis
        projected = basis.T @ residuals / n
        residuals -= basis @ projected
        turn, kept, rates = _slowest(projected, size)
        residuals = residuals @ turn
        left = np.sqrt(np.square(residuals[:, :kept]).mean(axis=0).max())
        scale = max(np.abs(rates).max(), _LEAST_SCALE)
        # The gap can be read once all the rates have nearly stopped moving.
        settled = size or np.abs(rates - last_rates)[: MOST_FOUND + 1].max() <= 0.05 * scale
        allowed = tol * max(rates[kept] - rates[kept - 1], 1e-3 * scale)
        if left <= allowed and settled:
            return basis, projected, turn, kept
        if shift > 8 * _SHIFT * scale:
            shift = _SHIFT * scale
            solver = Multigrid(Laplacian(laplacian.weights, shift))
        elif left > max(0.5 * last_left, allowed):  # perhaps because the solves are too rough
            steps = min(steps + 1, _MOST_STEPS)
        basis, last_rates, last_left = basis @ turn - solver.approximate(residuals, steps), rates, left
    raise NotConverged(
        f"The chain's {kept} slowest modes stopped at a residual of {left:.1e}, because no gap sets them "
        "apart. Ask for fewer macrostates, or name the terminal cells."
    )


def _with_constant(block: Array) -> Array:
    """An orthonormal basis under the uniform law, with 1 in place of the first column."""
    block[:, 0] = 1
    return block @ orthonormal_turn(block)


def orthonormal_turn(block: Array) -> Array:
    """The triangular matrix that makes the columns orthonormal under the uniform law."""
    return np.ascontiguousarray(linalg.inv(linalg.cholesky(block.T @ block / len(block))))


def _slowest(projected: Array, size: int | None) -> tuple[Array, int, Array]:
    """For I − P in a basis that starts with the constant: Schur vectors with the wanted ones first, their
    number, and the real parts of all the eigenvalues in order."""
    if len(projected) == 1:
        return np.ones((1, 1)), 1, np.zeros(1)
    form, vectors = linalg.schur(projected[1:, 1:])
    rates = np.diag(form)  # the two of a complex pair are equal
    rising = np.append(0, np.sort(rates))
    if size is None:
        size = 1 + int(np.argmax((rising[1:] - 2 * rising[:-1])[:MOST_FOUND]))
    chosen = np.zeros(len(rates), np.int32)
    chosen[np.argsort(rates, kind="stable")[: size - 1]] = 1
    _, vectors, _, _, kept, *_ = linalg.lapack.dtrsen(chosen, form, vectors, job="N")
    return linalg.block_diag(1.0, vectors), kept + 1, rising
