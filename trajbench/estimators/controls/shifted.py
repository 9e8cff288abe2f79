"""The part behind the controls that move every cell alike."""

from dataclasses import dataclass

import numpy as np

from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.fits.dynamics import Dynamics
from trajbench.fits.masses import interval_of
from trajbench.numerics.sampling import resample


class Shifted(Dynamics):
    """One velocity for each interval. The law at any time is the nearest snapshot, moved there."""

    def __init__(self, data: Snapshots, priors: Priors, velocities: Array, rng: np.random.Generator) -> None:
        super().__init__(data, priors, Stepwise(data.times, velocities), n_steps=1, rng=rng)

    def marginal(self, t: float, n: int, rng: np.random.Generator) -> Array:
        i, fraction = interval_of(self.times, t)
        source = i + (fraction > 0.5 + 1e-9)  # the earlier one on a tie
        cloud = self.data.clouds[source]
        cells = cloud[resample(np.ones(len(cloud)), n, rng)]
        return cells + (t - self.times[source]) * self.drift(cells, t)


@dataclass(frozen=True, eq=False)
class Stepwise:
    times: Array
    velocities: Array

    def __call__(self, x: Array, t: float) -> Array:
        return np.tile(self.velocities[interval_of(self.times, t)[0]], (len(x), 1))
