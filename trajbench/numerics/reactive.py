"""Transition-path theory on a small reversible chain."""

import numpy as np

from trajbench.core.types import Array
from trajbench.numerics.absorbing import expected_payoff


def jump_chain(chain: Array) -> Array:
    """The same walk, seen only when it moves."""
    jumps = chain - np.diag(np.diag(chain))
    return jumps / np.maximum(jumps.sum(axis=1, keepdims=True), 1e-300)


def reactive_flux(chain: Array, law: Array, source: Array, target: Array) -> tuple[Array, Array]:
    """The committor q to the mask `target` before `source`, and the net flux from m_a (1 − q_a) P_ab q_b."""
    committor = np.clip(expected_payoff(jump_chain(chain), source | target, target[:, None])[:, 0], 0, 1)
    flux = (law * (1 - committor))[:, None] * chain * committor
    return committor, np.maximum(flux - flux.T, 0)


def dominant_paths(flux: Array, source: Array, target: Array, share: float) -> list[tuple[list[int], float]]:
    """Widest paths, peeled off until they carry this `share` of a net flux, each with its own share."""
    left, total, found = flux.copy(), flux[source].sum(), list[tuple[list[int], float]]()
    while sum(width for _, width in found) < share - 1e-9:
        widths, before = np.where(source, np.inf, 0.0), np.full(len(flux), -1)
        for _ in flux:
            through = np.minimum(widths[:, None], left)
            before = np.where(through.max(axis=0) > widths, through.argmax(axis=0), before)
            widths = np.maximum(widths, through.max(axis=0))
        path = [int(np.argmax(np.where(target, widths, -1)))]
        if (width := widths[path[0]]) <= 1e-9 * total:
            break
        while not source[path[0]]:
            path.insert(0, int(before[path[0]]))
        left[path[:-1], path[1:]] -= width
        found.append((path, float(width / total)))
    return found
