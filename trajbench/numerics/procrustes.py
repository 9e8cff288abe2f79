"""The best rigid motion between matched points."""

import numpy as np

from trajbench.core.types import Array


def procrustes(points: Array, targets: Array) -> tuple[Array, Array]:
    """R and shift that bring ``points @ R.T + shift`` nearest to `targets`. R is never a reflection."""
    centre, target_centre = points.mean(axis=0), targets.mean(axis=0)
    left, _, right = np.linalg.svd((targets - target_centre).T @ (points - centre))
    left[:, -1] *= np.sign(np.linalg.det(left @ right))
    rotation = left @ right
    return rotation, target_centre - rotation @ centre
