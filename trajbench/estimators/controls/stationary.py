"""The control that predicts no change."""

from dataclasses import dataclass

import numpy as np

from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.estimators.base import Estimator
from trajbench.estimators.controls.shifted import Shifted
from trajbench.fits.dynamics import DYNAMICS_OUTPUTS
from trajbench.fits.fit import Solution


@dataclass(frozen=True, kw_only=True)
class Stationary(Estimator):
    """No cell moves, and the law at any time is the nearest snapshot."""

    name = "stationary"
    family = "controls"
    outputs = DYNAMICS_OUTPUTS

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        return Solution([Shifted(data, priors, np.zeros((len(data.times) - 1, data.dim)), rng)])
