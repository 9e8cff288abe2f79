"""Scores that papers use on real data, because they need no truth. Neither shows that a velocity is right."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from trajbench.core import checks
from trajbench.core.errors import InputError, unknown_name
from trajbench.core.types import Array
from trajbench.metrics.velocities import cosine


def velocity_consistency(velocity: Any, x: Any, n_neighbours: int = 30) -> float:
    """The mean cosine between a cell's velocity and its neighbours'. Any constant field scores 1."""
    velocity, x = checks.points("velocity", velocity), checks.points("x", x)
    if len(velocity) != len(x):
        raise InputError(f"velocity has {len(velocity)} cells, but x has {len(x)}.")
    return float(np.mean([cosine(velocity, velocity[others]) for others in _neighbours(x, n_neighbours).T]))


def cross_boundary_direction(
    velocity: Any, x: Any, labels: Any, transitions: Iterable[tuple[Any, Any]], n_neighbours: int = 30
) -> float:
    """The cosine between a cell's velocity and the way to its neighbours in the next cluster.

    It is averaged over those neighbours, then over the cells that have any, then over the known
    `transitions` (from, to) whose clusters touch.
    """
    (velocity, x), labels = checks.paired(velocity, x), np.asarray(labels)
    if labels.shape != (len(x),):
        raise InputError(f"labels has shape {labels.shape}, but there are {len(x)} cells.")
    neighbours, scores, known = _neighbours(x, n_neighbours), [], set(labels.tolist())
    for source, target in transitions:
        for label in {source, target} - known:
            raise unknown_name("label", label, map(str, known))
        across = (labels[neighbours] == target) & (labels == source)[:, None]
        steps = {i: x[neighbours[i, across[i]]] - x[i] for i in np.flatnonzero(across.any(axis=1))}
        if steps:
            scores.append(
                np.mean([cosine(np.broadcast_to(velocity[i], s.shape), s) for i, s in steps.items()])
            )
    if not scores:
        raise InputError("No two clusters of a transition are neighbours. Raise n_neighbours.")
    return float(np.mean(scores))


def _neighbours(x: Array, n_neighbours: int) -> Array:
    from sklearn.neighbors import NearestNeighbors

    k = min(
        checks.count("n_neighbours", n_neighbours), checks.count("The number of cells", len(x), least=2) - 1
    )
    return NearestNeighbors(n_neighbors=k).fit(x).kneighbors(return_distance=False)
