"""An estimator that a suite names as mean_shift:NeighbourShift."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

import trajbench as tb
from trajbench.fits.direct import Direct
from trajbench.fits.fit import Solution


@dataclass(frozen=True, kw_only=True)
class NeighbourShift(tb.Estimator):
    """Each cell heads from its nearest cells of the time before to those of the time after."""

    name = "neighbour-shift"
    family = "outside"
    outputs = frozenset({"velocity"})

    n_neighbours: int = 5

    def solve(self, data, priors, rng):
        def nearby(x, k):
            cloud = data.clouds[k]
            rows = KDTree(cloud).query(x, range(1, min(self.n_neighbours, len(cloud)) + 1))[1]
            return cloud[rows].mean(axis=1)

        shifts = []
        for k, x in enumerate(data.clouds):
            before, after = np.clip([k - 1, k + 1], 0, len(data.times) - 1)
            shifts.append((nearby(x, after) - nearby(x, before)) / (data.times[after] - data.times[before]))
        return Solution([Direct(velocity=data.in_row_order(shifts))], velocity_kind="direction")
