"""k-means that depends on nothing but its points and its seed."""

import numpy as np
from scipy import sparse

from trajbench.core.types import Array
from trajbench.numerics.sampling import resample

_TRIES = 3
_BLOCK = 1 << 22


def k_means(points: Array, k: int, rng: np.random.Generator, max_iter: int = 30) -> tuple[Array, Array]:
    """The centres, and each point's cluster. There are fewer than `k` if fewer points differ.

    Lloyd's steps start from k-means++, which takes the best of three tries for each centre.
    """
    mean = points.mean(axis=0)
    points = points - mean
    halves = 0.5 * np.einsum("ij,ij->i", points, points)

    def costs(rows: Array) -> Array:
        return np.maximum(halves + halves[rows, None] - points[rows] @ points.T, 0)

    chosen = [int(rng.integers(len(points)))]
    gaps = costs(np.array(chosen))[0]
    while len(chosen) < k and gaps.max() > 1e-12 * halves.max():
        tries = resample(gaps, _TRIES, rng)
        left = np.minimum(gaps, costs(tries))
        chosen.append(tries[best := left.sum(axis=1).argmin()])
        gaps = left[best]
    centres, member = points[chosen], np.empty(0, np.intp)
    for _ in range(max_iter):
        blocks = np.array_split(points, -(-len(points) * len(centres) // _BLOCK))
        offsets = 0.5 * (centres**2).sum(axis=1)
        closest = np.concatenate([(block @ centres.T - offsets).argmax(axis=1) for block in blocks])
        if np.array_equal(closest, member):
            break
        member = np.unique(closest, return_inverse=True)[1]
        totals = sparse.csr_array((np.ones(len(points)), (member, np.arange(len(points))))) @ points
        centres = totals / np.bincount(member)[:, None]
    return centres + mean, member
