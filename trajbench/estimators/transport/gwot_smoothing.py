"""The rule that chooses global Waddington-OT's three smoothing settings from the data."""

from itertools import pairwise

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from trajbench.core.types import Array

_MOST_CELLS, _MOST_TIMES = 200, 8
_MASS_BIAS = 0.04
_FIT_WEIGHT_OVER_NOISE = 100
_LEAST_NOISE = 1e-4  # as a share of the pooled variance


def noise_and_movement(clouds: list[Array]) -> tuple[float, float]:
    """Two squared W2 distances: from a snapshot to its law, and from the first snapshot to the farthest.

    The noise is judged from random halves of each snapshot, or from neighbours in time if each is one cell.
    """
    rng = np.random.default_rng(0)  # fixed, so that the rule depends on the data alone
    clouds = [rng.permutation(cloud) for cloud in clouds]
    noises = [_sampling_noise(cloud) for cloud in clouds if len(cloud) > 1]
    noise = float(np.mean(noises or [_squared_distance(x, y) / 2 for x, y in pairwise(clouds)]))
    later = clouds[: 0 : -max(1, len(clouds) // _MOST_TIMES)]
    movement = max(_squared_distance(clouds[0], cloud) for cloud in later)
    least = _LEAST_NOISE * float(np.vstack(clouds).var(axis=0).sum())
    return max(noise, least), max(movement, noise, least)


def choose_regularisation(noise: float, movement: float, times: Array) -> float:
    """λ = mean gap × noise / movement.

    The objective smooths the laws over time as a Wiener filter smooths a random walk, and this is that
    filter's best weight.
    """
    return float(np.diff(times).mean() * noise / movement)


def choose_fit_weight(noise: float, variance: float) -> float:
    """The pooled variance, near the paper's value, but no more than is needed to hold the masses in place."""
    return min(variance, _FIT_WEIGHT_OVER_NOISE * noise)


def choose_bandwidth(n_cells: int, fit_weight: float) -> float:
    """The widest bandwidth that leaves the masses nearly unbiased.

    A wider one converges sooner. But its entropy pays up to 2 bandwidth² log(cells) for each unit of
    mass, which favours growing and crowded regions, so that is held to a small share of the fit weight.
    """
    return float(np.sqrt(_MASS_BIAS * fit_weight / (2 * np.log(n_cells))))


def _sampling_noise(cloud: Array) -> float:
    """Two halves are twice the noise apart, and the noise falls about as the root of the size."""
    size = min(len(cloud) // 2, _MOST_CELLS)
    return _squared_distance(cloud[:size], cloud[-size:]) / 2 * np.sqrt(size / len(cloud))


def _squared_distance(x: Array, y: Array) -> float:
    """W2² between shuffled clouds, each repeated or cut to one size."""
    shape = (min(max(len(x), len(y)), _MOST_CELLS), x.shape[1])
    cost = cdist(np.resize(x, shape), np.resize(y, shape), "sqeuclidean")
    return float(cost[linear_sum_assignment(cost)].mean())
