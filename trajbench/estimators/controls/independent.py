"""The control with the right snapshots and no link between them."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.estimators.base import Estimator
from trajbench.fits.couplings import COUPLING_OUTPUTS, Couplings
from trajbench.fits.fit import Solution
from trajbench.numerics.plans import ProductPlan


@dataclass(frozen=True, kw_only=True)
class Independent(Estimator):
    """The observed snapshots, paired at random and joined by straight lines."""

    name = "independent"
    family = "controls"
    outputs = COUPLING_OUTPUTS

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        uniform = [np.full(len(cloud), 1 / len(cloud)) for cloud in data.clouds]
        return Solution([Couplings(data, priors, [ProductPlan(a, b) for a, b in pairwise(uniform)])])
