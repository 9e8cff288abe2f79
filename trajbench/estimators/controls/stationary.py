"""The control that predicts no change."""

from dataclasses import dataclass

import numpy as np

from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.estimators.base import Estimator
from trajbench.estimators.controls.shifted import Shifted
from trajbench.fits.direct import Direct
from trajbench.fits.dynamics import DYNAMICS_OUTPUTS
from trajbench.fits.fit import Solution
from trajbench.fits.masses import Masses
from trajbench.fits.tissue import SPACE_OUTPUTS, Tissue, with_positions
from trajbench.numerics.clustering import means


@dataclass(frozen=True, kw_only=True)
class Stationary(Estimator):
    """No cell moves, and the law at any time is the nearest snapshot. Slices are centred and not turned."""

    name = "stationary"
    family = "controls"
    outputs = DYNAMICS_OUTPUTS | SPACE_OUTPUTS | {"growth"}

    def offers(self, data: Snapshots, priors: Priors) -> frozenset[str]:
        return self.outputs - SPACE_OUTPUTS if data.spatial is None else self.outputs

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        rates = np.gradient(np.log(Masses.of(data, priors).sizes), data.times)
        parts = [Direct(growth=rates[data.snapshot_of]), _still(data, priors, rng)]
        if data.spatial is not None:
            centres = means(data.spatial, data.snapshot_of)
            positions = data.spatial - (centres - centres[0])[data.snapshot_of]
            parts.append(Tissue(_still(with_positions(data, positions), priors, rng), positions))
        return Solution(parts)


def _still(data: Snapshots, priors: Priors, rng: np.random.Generator) -> Shifted:
    return Shifted(data, priors, np.zeros((len(data.times) - 1, data.dim)), rng)
