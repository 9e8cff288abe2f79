"""Random landscapes of quartic walls and waves, a family that no built-in estimator's drift belongs to."""

from dataclasses import replace
from functools import partial

import numpy as np

from trajbench.core.types import Array

from ..fields import compiled
from ..process import Process
from ..scenario import Scenario
from .landscapes import GRADIENT, star
from .non_gradient import PARTLY

_WAVES, _DURATION, _PILOT, _LEAST_SHARE = 8, 1.5, 300, 0.12


def _downhill(x: Array, t: float, parameters: Array, out: Array) -> None:
    """M (−∇Ψ), for Ψ = |x|⁴/4 − xᵀ(D + t E)x/2 + Σ_w height_w cos(k_w · x + phase_w + speed_w t)."""
    dim, n = out.shape
    tables = parameters[: 3 * dim * dim].reshape(3, dim, dim)
    waves, force = parameters[3 * dim * dim :].reshape(-1, dim + 3), np.empty(dim)
    for i in range(n):
        square = 0.0
        for k in range(dim):
            square += x[k, i] ** 2
        for k in range(dim):
            force[k] = -square * x[k, i]
            for j in range(dim):
                force[k] += (tables[0, k, j] + t * tables[1, k, j]) * x[j, i]
        for w in range(len(waves)):
            angle = waves[w, 1] + t * waves[w, 2]
            for k in range(dim):
                angle += waves[w, 3 + k] * x[k, i]
            push = waves[w, 0] * np.sin(angle)
            for k in range(dim):
                force[k] += push * waves[w, 3 + k]
        for k in range(dim):
            out[k, i] = 0.0
            for j in range(dim):
                out[k, i] += tables[2, k, j] * force[j]


def random_terrain(rng: np.random.Generator, swirl: float = 0.0, change: float = 0.0) -> Process:
    """In 2 to 5 dimensions, drawn again until 2 to 4 wells each take a fair share of the cells.

    `swirl` turns the drift in the plane of the wells, and `change` moves the landscape in time.
    """
    from scipy.stats import special_ortho_group

    dim = int(rng.integers(2, 6))
    while True:
        axes = special_ortho_group.rvs(dim, random_state=rng)
        bends = np.append([rng.uniform(2, 3.5), rng.uniform(-1, 3)], -rng.uniform(2, 6, dim - 2))
        rises = change * np.pad([2.5, rng.uniform(-2, 2)], (0, dim - 2))
        turn = np.eye(dim) + swirl * np.pad([[0, -1], [1, 0]], (0, dim - 2))
        tables = [
            axes @ table @ axes.T for table in (np.diag(bends - rises * _DURATION / 2), np.diag(rises), turn)
        ]
        ways = rng.standard_normal((_WAVES, dim)) * np.pad([1.0, 1.0], (0, dim - 2), constant_values=0.3)
        lengths = rng.uniform(1.5, 4, _WAVES)
        ways = ways * (lengths / np.linalg.norm(ways, axis=1))[:, None] @ axes.T
        phases, speeds = rng.uniform(0, 2 * np.pi, _WAVES), change * rng.normal(0, 1.5, _WAVES)
        waves = np.column_stack([0.6 / lengths, phases, speeds, ways])
        process = Process(
            drift=compiled(_downhill, *tables, waves, width=dim),
            sigma=rng.uniform(0.35, 0.55),
            start=axes @ (rng.standard_normal(dim) * np.pad([0.2, 0.4], (0, dim - 2), constant_values=0.6)),
            spread=0.2,
            duration=_DURATION,
            step=_DURATION / 300,
        )
        wells, shares = _wells(process, rng)
        if 2 <= len(wells) <= 4 and shares.min() >= _LEAST_SHARE:
            fates = {f"well {k + 1}": well for k, well in enumerate(wells)}
            return replace(process, fates=fates, topology=star(fates))


def _wells(process: Process, rng: np.random.Generator) -> tuple[Array, Array]:
    """Where the last cells would come to rest on the last landscape, and the share at each such place."""
    x = process.advance(process.first_states(_PILOT, rng), 0, _DURATION, rng)[0]
    for _ in range(400):
        x += 0.02 * process.equation.drift(x, _DURATION)
    firsts, counts = np.unique(
        (np.linalg.norm(x[:, None] - x, axis=2) < 0.5).argmax(axis=1), return_counts=True
    )
    return x[firsts], counts / _PILOT


SCENARIOS = {
    "random-terrain": Scenario(
        random_terrain,
        summary="A new landscape of quartic walls and waves for each seed, in 2 to 5 dimensions",
        identifies=GRADIENT,
    ),
    "random-swirl": Scenario(
        partial(random_terrain, swirl=0.8),
        summary="random-terrain, with the drift turned by 39 degrees in the plane of the wells",
        identifies=PARTLY,
    ),
    "random-shifting": Scenario(
        partial(random_terrain, change=1.0),
        summary="random-terrain, with a fork that opens and waves that travel",
        identifies=f"{GRADIENT} It holds only at each time, so one drift for all times is wrong.",
    ),
}
