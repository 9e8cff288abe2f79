"""Clusters that depend on nothing but the points and a seed."""

from typing import Any

import numpy as np
from scipy import sparse

from trajbench.core.types import Array
from trajbench.numerics.distances import nearest
from trajbench.numerics.sampling import resample, spread_rows

_TRIES, _SAMPLE = 3, 10_000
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
        centres = means(points, member)
    return centres + mean, member


def best_k_means(points: Array, k: int, rng: np.random.Generator, starts: int = 3) -> tuple[Array, Array]:
    """The tightest of several runs of `k_means`. With many points, they run on a sample of them."""
    sample = points[spread_rows(len(points), max(_SAMPLE, 20 * k))]
    tries = [k_means(sample, k, rng) for _ in range(starts)]
    centres, member = min(tries, key=lambda found: np.square(sample - found[0][found[1]]).sum())
    if len(sample) < len(points):
        member = np.unique(nearest(points, centres), return_inverse=True)[1]
    return means(points, member), member


def communities(graph: Any, resolution: float) -> Array:
    """Louvain's clusters of a symmetric graph, largest first. The library's Leiden cannot be seeded."""
    from sknetwork.clustering import Louvain

    louvain = Louvain(resolution, return_probs=False, return_aggregate=False)
    return louvain.fit_predict(sparse.csr_matrix(graph))


def summing(member: Array, size: int | None = None) -> Any:
    """The CSR matrix that adds up the rows of each cluster, of which there may be `size`."""
    starts = np.arange(len(member) + 1, dtype=np.int32)
    return sparse.csc_array(
        (np.ones(len(member)), member.astype(np.int32), starts), size and (size, len(member))
    ).tocsr()


def means(points: Array, member: Array) -> Array:
    return summing(member) @ points / np.bincount(member)[:, None]
