"""An estimator that trajbench finds through this package's entry point."""

from dataclasses import dataclass

import numpy as np

import trajbench as tb
from trajbench.fits.direct import Direct
from trajbench.fits.fit import Solution


@dataclass(frozen=True, kw_only=True)
class PrincipalOrder(tb.Estimator):
    """Cells move along the first principal axis, away from the root."""

    name = "principal-order"
    family = "outside"
    outputs = frozenset({"pseudotime", "velocity"})
    min_times = 0
    needs = frozenset({"root"})

    def solve(self, data, priors, rng):
        centred = data.x - data.x.mean(axis=0)
        axis = np.linalg.svd(centred, full_matrices=False)[2][0]
        axis = -axis if centred[priors.root] @ axis > 0 else axis
        answers = Direct(pseudotime=centred @ axis, velocity=np.tile(axis, (len(data), 1)))
        return Solution([answers], velocity_kind="direction")
