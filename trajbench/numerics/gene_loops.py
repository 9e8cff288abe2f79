"""From a block of genes' moments to their loops, and from those to rates, times and velocities.

Tables are (genes, cells).
"""

import numpy as np

from trajbench.core.types import Array
from trajbench.numerics.phase_loops import along_loop, fit_loop, on_both_branches
from trajbench.numerics.steady_state import quantile

_TOTAL_TIME, _ENOUGH_TO_TRIM = 20.0, 100


def fit_genes(u: Array, s: Array, order: Array, restraint: float) -> tuple[Array, ...]:
    """The loops, the spreads of u and s, the places on both branches, induction's lead, and the likelihoods.

    The fit leaves out the cells without u or s, and the top 1% of each.
    """
    used = (u > 0) & (s > 0)
    trimmed = used & (u <= quantile(u, 0.99)[:, None]) & (s <= quantile(s, 0.99)[:, None])
    used = np.where(trimmed.sum(axis=1, keepdims=True) > _ENOUGH_TO_TRIM, trimmed, used)
    loops, spreads, likelihoods = np.empty((len(u), 4)), np.empty((len(u), 2), np.float32), np.empty(len(u))
    places, leads = np.empty((len(u), 2, u.shape[1]), np.float32), np.empty_like(u)
    for g in range(len(u)):
        rows = np.flatnonzero(used[g])
        both = np.array([u[g][rows], s[g][rows]])
        spreads[g] = np.maximum(both.std(axis=1, dtype=float), 1e-3 * both.max(axis=1))
        both /= spreads[g, :, None]
        own_u, own_s = u[g] / spreads[g, 0], s[g] / spreads[g, 1]
        loops[g] = fit_loop(both[0], both[1], order[rows], restraint)
        places[g], squares = on_both_branches(loops[g], own_u, own_s)
        leads[g] = squares[1] - squares[0]
        upper = rows[(both > both.max(axis=1, keepdims=True) / 3).all(axis=0)]
        likelihoods[g] = _likelihood(loops[g], own_s, places[g], squares, upper if len(upper) > 1 else rows)
    return loops, spreads, places, leads, likelihoods


def _likelihood(loop: Array, s: Array, places: Array, squares: Array, rows: Array) -> float:
    """scVelo's, of the cells above a third of both maxima: normal noise with their own spread."""
    nearer = rows + len(s) * (squares[1] < squares[0])[rows]
    signs = np.sign(s[rows] - along_loop(loop, places.take(nearer))[1])
    errors = signs * np.sqrt(squares.take(nearer), dtype=float)
    spread = errors.var() or 1.0
    return np.exp(-0.5 * np.mean(errors**2) / spread) / np.sqrt(2 * np.pi * spread)


def read_loops(loops: Array, spreads: Array, places: Array, induced: Array) -> tuple[Array, Array, Array]:
    """The velocities, the times, and rows of α, β, γ, the switch and the scale of u.

    The stretches of time that the cells cover on the two branches are made to add up to 20.
    """
    speeds, times = np.empty(induced.shape, np.float32), np.empty(induced.shape, np.float32)
    table = np.empty((5, len(loops)))
    for g in range(len(loops)):
        own = np.where(induced[g], places[g, 0], places[g, 1])
        top_u, top_s, ratio, switch = np.exp(loops[g]).tolist()
        beta = (_span(loops[g], own[induced[g]]) + _span(loops[g], own[~induced[g]]) or 1.0) / _TOTAL_TIME
        alpha, curve = beta * ratio * top_s * spreads[g, 1], along_loop(loops[g], own)
        speeds[g], times[g] = alpha * (curve[0] / top_u - curve[1] / top_s), curve[2] / beta
        table[:, g] = alpha, beta, beta * ratio, switch / beta, top_u * spreads[g, 0] * beta / alpha
    return speeds, times, table


def _span(loop: Array, places: Array) -> float:
    """The time from the 2% to the 98% quantile of the places, to an eighth of a segment."""
    if len(places) == 0:
        return 0.0
    running = np.cumsum(np.bincount((8 * places).astype(np.int64)))
    ends = np.searchsorted(running, np.array([0.02, 0.98]) * len(places))
    times = along_loop(loop, (ends / 8).astype(np.float32))[2]
    return times[1] - times[0]
