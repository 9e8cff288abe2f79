"""UMAP's layout of a graph in the plane, which Monocle 3 works in."""

from typing import Any

import numpy as np

from trajbench.core.types import Array
from trajbench.numerics.neighbours import sources
from trajbench.numerics.simd import exp_above, kernel, log_positive
from trajbench.numerics.spectrum import diffusion_spectrum

_A, _B = 1.577, 0.895  # the curve 1 / (1 + a d^2b) for a least distance of 0.1
_EPOCHS, _REPELLED, _LONGEST_STEP = 200, 5, 4.0


def umap_layout(graph: Any, rng: np.random.Generator) -> Array:
    """(cells, 2), by stochastic descent on the cross-entropy from a spectral start. `graph` is fuzzy."""
    modes = diffusion_spectrum(graph, 3, rng).modes[:, 1:]
    # The descent is chaotic, and would magnify the last digits, which depend on the processor.
    points = (10 * modes / np.ptp(modes, axis=0)).round(3) + 1e-4 * rng.standard_normal(modes.shape)
    points = np.ascontiguousarray(points)
    _descend(
        points,
        sources(graph),
        graph.indices,
        (graph.data / graph.data.max()).round(3),
        rng.integers(1, 2**63, dtype=np.uint64),
    )
    return points


@kernel
def _descend(points: Array, heads: Array, tails: Array, rates: Array, state: np.uint64) -> None:
    for epoch in range(_EPOCHS):
        pace = 1 - epoch / _EPOCHS
        for edge in range(len(rates)):
            if int((epoch + 1) * rates[edge]) == int(epoch * rates[edge]):
                continue
            i, j = heads[edge], tails[edge]
            dx, dy = _step(points[i, 0] - points[j, 0], points[i, 1] - points[j, 1], True)
            points[j, 0] -= pace * dx
            points[j, 1] -= pace * dy
            x, y = points[i, 0] + pace * dx, points[i, 1] + pace * dy
            for _ in range(_REPELLED):
                state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
                other = (state >> np.uint64(32)) * np.uint64(len(points)) >> np.uint64(32)
                if other != i:
                    dx, dy = _step(x - points[other, 0], y - points[other, 1], False)
                    x, y = x + pace * dx, y + pace * dy
            points[i, 0], points[i, 1] = x, y


@kernel
def _step(dx: float, dy: float, attracted: bool) -> tuple[float, float]:
    square = dx * dx + dy * dy + 1e-30
    power = _A * exp_above(_B * log_positive(square), -600.0)
    force = 2 * _B / (1 + power) * (-power / square if attracted else 1 / (1e-3 + square))
    return min(max(force * dx, -_LONGEST_STEP), _LONGEST_STEP), min(
        max(force * dy, -_LONGEST_STEP), _LONGEST_STEP
    )
