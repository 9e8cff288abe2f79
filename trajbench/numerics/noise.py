"""The one estimate of σ that methods share when none is given."""

from collections.abc import Sequence

import numpy as np

from trajbench.core.types import Array


def within_variance(clouds: Sequence[Array]) -> float:
    """The variance of cells about their own snapshot's mean, summed over axes. 0 if each is one cell."""
    squares = sum(((cloud - cloud.mean(axis=0)) ** 2).sum() for cloud in clouds)
    return float(squares / max(1, sum(len(cloud) - 1 for cloud in clouds)))


def estimate_sigma(clouds: Sequence[Array], times: Array) -> float:
    """The noise that would produce the observed spread over the length of the course.

    σ² = 2v/τ, where v is the variance within snapshots for each axis and τ the time from first to last.
    That is exact for Brownian motion from a point, seen at even times, and for a steady state that
    relaxes in the time τ. Snapshots alone do not identify σ, so elsewhere it is an order of magnitude.
    With no spread at all, the steps between snapshots are read as one Brownian path.
    """
    means = np.array([cloud.mean(axis=0) for cloud in clouds])
    squares = 2 * within_variance(clouds) or (np.diff(means, axis=0) ** 2).sum()
    return float(np.sqrt(squares / (means.shape[1] * (times[-1] - times[0]))))
