"""The best rigid motion between matched points."""

import numpy as np

from trajbench.core.types import Array


def procrustes(points: Array, targets: Array, weights: Array | None = None) -> tuple[Array, Array]:
    """R and shift that bring ``points @ R.T + shift`` nearest to `targets`. R is never a reflection."""
    shares = np.full(len(points), 1 / len(points)) if weights is None else weights / weights.sum()
    centre, target_centre = shares @ points, shares @ targets
    left, _, right = np.linalg.svd((targets - target_centre).T * shares @ (points - centre))
    left[:, -1] *= np.sign(np.linalg.det(left @ right))
    rotation = left @ right
    return rotation, target_centre - rotation @ centre


def moved(points: Array, motion: tuple[Array, Array]) -> Array:
    return points @ motion[0].T + motion[1]


def pose(points: Array) -> tuple[Array, Array]:
    """A motion that centres the points, and takes every rigid copy of these rows to the same place.

    The target is arbitrary. Principal axes would not serve, since a round tissue has none.
    """
    rotation = procrustes(points, np.random.default_rng(0).standard_normal(points.shape))[0]
    return rotation, -rotation @ points.mean(axis=0)


def degrees_between(first: Array, second: Array) -> Array:
    """The angle of the turn from one rotation to another, for 2D or 3D matrices on the last axes."""
    chords = np.linalg.norm(first - second, axis=(-2, -1)) / np.sqrt(8)
    return np.degrees(2 * np.arcsin(np.minimum(chords, 1)))
