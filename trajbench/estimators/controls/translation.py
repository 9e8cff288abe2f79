"""The control that sees only the mean."""

from dataclasses import dataclass

import numpy as np

from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.estimators.base import Estimator
from trajbench.estimators.controls.shifted import Shifted
from trajbench.fits.dynamics import DYNAMICS_OUTPUTS
from trajbench.fits.fit import Solution


@dataclass(frozen=True, kw_only=True)
class Translation(Estimator):
    """Every cell moves with the mean of the snapshots."""

    name = "translation"
    family = "controls"
    outputs = DYNAMICS_OUTPUTS

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        steps = np.diff([cloud.mean(axis=0) for cloud in data.clouds], axis=0)
        return Solution([Shifted(data, priors, steps / np.diff(data.times)[:, None], rng)])
