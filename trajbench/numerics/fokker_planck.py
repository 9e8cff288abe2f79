"""The steady state of a Fokker-Planck equation on a grid."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.special import exprel, logsumexp

from trajbench.core.errors import NotConverged
from trajbench.core.types import Array
from trajbench.numerics.landscapes import Landscape, grid_faces, grid_points
from trajbench.numerics.simd import exp_above, kernel, log_positive

_MOST_ROUNDS, _SMALLEST, _NEVER = 200, 1e-290, -1e30


def steady(
    drift: Callable[[Array], Array], sigma: float, grid: list[Array], growth: Callable[[Array], Array] | None
) -> Landscape:
    """The leading mode of −div(p b) + (σ²/2) Δp + g p within walls, by Scharfetter-Gummel volumes."""
    points, shape, noise = grid_points(grid), tuple(map(len, grid)), sigma**2 / 2
    faces = []
    for axis, here, there in grid_faces(shape):
        gap = grid[axis][1] - grid[axis][0]
        peclet = drift((points[here] + points[there]) / 2)[:, axis] * gap / noise
        # log(z / (exp(z) − 1)) is this, less z where that is positive.
        shared = np.log(noise / gap**2 / exprel(-np.abs(peclet)))
        faces.append((gap, here, there, shared + np.minimum(peclet, 0), shared - np.maximum(peclet, 0)))
    _, here, there, forth, back = (np.hstack(column) for column in zip(*faces, strict=True))
    sources, targets, log_rates = np.append(here, there), np.append(there, here), np.append(forth, back)
    band = len(points) // shape[0]
    table = np.full((len(points), 2 * band + 1), _NEVER)
    table[sources, band + targets - sources] = log_rates
    logs, rate = _stationary_logs(table), 0.0
    if growth is not None:
        logs, rate = _with_growth(sources, targets, log_rates, growth(points), logs)
    law = np.exp(logs - logsumexp(logs)) / np.prod([g[1] - g[0] for g in grid])
    flux = np.zeros((len(points), len(grid)))
    for axis, (gap, here, there, forth, back) in enumerate(faces):
        for side in (here, there):
            flux[side, axis] += gap * (law[here] * np.exp(forth) - law[there] * np.exp(back)) / 2
    potential = noise * (logs.max() - logs).reshape(shape)
    return Landscape(tuple(range(len(grid))), grid, potential, sigma, flux.reshape(*shape, -1), rate)


@kernel
def _stationary_logs(table: Array) -> Array:
    """Grassmann, Taksar and Heyman's elimination, on the logs of banded rates.

    It never subtracts, so the rarest states and the highest passes keep all their digits.
    """
    n, band = len(table), table.shape[1] // 2
    logs, exits = np.zeros(n), np.zeros(n)
    for k in range(n - 1, 0, -1):
        reach = min(band, k)
        onward = table[k, band - reach : band].copy()
        exits[k] = _log_total(onward)
        for back in range(1, reach + 1):
            share, row = table[k - back, band + back] - exits[k], table[k - back, band - reach + back :]
            for j in range(reach):
                old, new = row[j], share + onward[j]
                row[j] = (old if old > new else new) + log_positive(1 + exp_above(-abs(old - new), -50.0))
    for k in range(1, n):
        inflows = [logs[k - back] + table[k - back, band + back] for back in range(1, min(band, k) + 1)]
        logs[k] = _log_total(np.array(inflows)) - exits[k]
    return logs


@kernel
def _log_total(logs: Array) -> float:
    return logs.max() + np.log(np.exp(logs - logs.max()).sum())


def _with_growth(
    sources: Array, targets: Array, log_rates: Array, growth: Array, logs: Array
) -> tuple[Array, float]:
    """Noda's inverse iteration, in the ratio to the present guess, so that rare states keep their digits."""
    leaving, scale = np.bincount(sources, np.exp(log_rates)), np.ptp(growth)
    for _ in range(_MOST_ROUNDS):
        inflow = sparse.csc_array((np.exp(log_rates + logs[sources] - logs[targets]), (targets, sources)))
        local = inflow.sum(axis=1) - leaving + growth
        rate = float(np.exp(logs - logsumexp(logs)) @ local)
        if scale == 0 or local.max() - rate < 1e-6 * scale + 1e-12 * leaving.max():
            return logs, rate
        system = sparse.diags_array(local.max() + 1e-9 * scale + leaving - growth) - inflow
        ratios = splu(system.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0).solve(np.ones(len(logs)))
        logs = logs + np.log(np.maximum(ratios / ratios.max(), _SMALLEST))
    raise NotConverged("The landscape with growth did not settle. Raise sigma, or pass growth=False.")
