"""The part for a method whose answer is a set of paths."""

from dataclasses import dataclass

import numpy as np

from trajbench.core.types import Array
from trajbench.fits.masses import interval_of
from trajbench.numerics.sampling import resample


@dataclass(frozen=True, eq=False)
class SampledPaths:
    """`points` is (paths, times, dim), joined by straight lines. `weights` is (paths, times)."""

    times: Array
    points: Array
    weights: Array

    def marginal(self, t: float, n: int, rng: np.random.Generator) -> Array:
        return self._at(self.points, t)[resample(self._at(self.weights, t), n, rng)]

    def paths(self, times: Array, n: int, rng: np.random.Generator) -> Array:
        chosen = self.points[resample(self.weights[:, 0], n, rng)]
        return np.stack([self._at(chosen, t) for t in times], axis=1)

    def _at(self, values: Array, t: float) -> Array:
        i, fraction = interval_of(self.times, t)
        return (1 - fraction) * values[:, i] + fraction * values[:, i + 1]
