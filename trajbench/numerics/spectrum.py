"""The slowest modes of diffusion on a symmetric graph."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from trajbench.core.errors import NotConverged
from trajbench.core.types import Array
from trajbench.numerics.laplacian import WIDE, Laplacian
from trajbench.numerics.multigrid import Multigrid
from trajbench.numerics.neighbours import density_normalised, row_normalised
from trajbench.numerics.preprocessing import signed
from trajbench.numerics.threads import serial_blas

_DENSE, _SPARE, _MOST_ROUNDS = 100, 5, 200
_GAIN = 7.0  # the log of what one filter gains on the unwanted modes
_MOST_DEGREE = 80  # beyond this, a step of inverse iteration is cheaper than a filter


@dataclass(frozen=True, eq=False)
class Spectrum:
    """Eigenpairs of the walk P = D⁻¹W, slowest first. The first is the constant.

    `rates` are 1 − λ. `modes` are P's right eigenvectors, and `symmetric` the orthonormal ones of
    D^-½ W D^-½. The largest entry of each is positive.
    """

    rates: Array
    modes: Array
    degrees: Array

    @property
    def symmetric(self) -> Array:
        return self.modes * np.sqrt(self.degrees)[:, None]

    def multiscale(self, vectors: Array) -> Array:
        """All but the first of `vectors`, each weighted by λ / (1 − λ)."""
        return vectors[:, 1:] * (1 / self.rates[1:] - 1)


def diffusion_spectrum(graph: Any, n_modes: int, rng: np.random.Generator, tol: float = 0.02) -> Spectrum:
    """The first `n_modes` of a connected graph, each with a residual below `tol` times its own rate.

    A block of vectors is filtered by Chebyshev polynomials. Unlike Lanczos' method, this finds repeated
    eigenvalues, and needs no orthogonalisation between products.
    """
    degrees, size = graph.sum(axis=1), graph.shape[0]
    block = -(-(n_modes + _SPARE) // WIDE) * WIDE
    with serial_blas():
        if size <= max(_DENSE, 4 * block):
            rates, modes = linalg.eigh(np.diag(degrees) - graph.toarray(), np.diag(degrees))
        else:
            rates, modes = _iterated(graph, degrees, rng.random((size, block)) - 0.5, n_modes, tol)
    return Spectrum(np.append(0, np.maximum(rates[1:n_modes], 1e-14)), signed(modes[:, :n_modes]), degrees)


def diffusion_space(
    graph: Any, rng: np.random.Generator, n_modes: int = 10, symmetric: bool = False
) -> Array:
    """Coordinates whose Euclidean distance is diffusion pseudotime's, on the density-normalised graph."""
    spectrum = diffusion_spectrum(density_normalised(graph), n_modes, rng)
    return spectrum.multiscale(spectrum.symmetric if symmetric else spectrum.modes)


def time_from(space: Array, root: Any) -> Array:
    """The distance from the root, over the largest."""
    distances = np.linalg.norm(space - space[root], axis=1)
    return distances / (distances.max() or 1.0)


def _iterated(graph: Any, degrees: Array, x: Array, n_modes: int, tol: float) -> tuple[Array, Array]:
    laplacian, weights, solver = Laplacian(row_normalised(graph)), degrees[:, None], None
    x = _filtered(laplacian, x, 0.3)
    for _ in range(_MOST_ROUNDS):
        x[:, 0] = 1 / np.sqrt(degrees.sum())
        weighted, image = x * weights, laplacian @ x
        rates, turn = linalg.eigh(weighted.T @ image, weighted.T @ x, check_finite=False)
        turn = np.ascontiguousarray(turn)
        residuals = image @ turn
        x = x @ turn
        residuals -= np.multiply(x, rates, out=image)
        sizes = np.sqrt(degrees @ np.square(residuals, out=image))
        if (sizes <= tol * rates + 1e-13)[1:n_modes].all():
            return rates, x
        del weighted, image
        cut = min(rates[-1], 1.9)
        if _degree(cut) <= _MOST_DEGREE:
            x = _filtered(laplacian, x, cut)
        else:
            solver = solver or Multigrid(Laplacian(laplacian.weights, 1e-12), degrees)
            x -= solver.approximate(residuals, 2)
    raise NotConverged(f"The diffusion components stopped at a residual of {sizes[1:n_modes].max():.1e}.")


def _degree(cut: float) -> int:
    return max(1, round(_GAIN / np.arccosh((2 + cut) / (2 - cut))))


def _filtered(laplacian: Laplacian, x: Array, cut: float) -> Array:
    """Damp all rates from `cut` to 2, as far as a polynomial can."""
    scale, shift = -2 / (2 - cut), (2 + cut) / (2 - cut)
    older, newer = x, laplacian.combine(x, np.zeros(x.shape), scale, shift, 0.0)
    for _ in range(_degree(cut) - 1):
        older, newer = newer, laplacian.combine(newer, older, 2 * scale, 2 * shift, -1.0)
    return newer
