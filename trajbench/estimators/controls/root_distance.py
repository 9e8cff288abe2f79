"""The control that orders cells by how far they are from the root."""

from dataclasses import dataclass

import numpy as np

from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.estimators.base import Estimator
from trajbench.fits.direct import Direct
from trajbench.fits.fit import Solution


@dataclass(frozen=True, kw_only=True)
class RootDistance(Estimator):
    """Pseudotime is the straight distance from the root, cells move away from it, and nothing branches."""

    name = "root-distance"
    family = "controls"
    outputs = frozenset({"pseudotime", "velocity", "topology"})
    min_times, sees_time = 0, False
    needs, uses = frozenset({"root"}), frozenset()

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        away = data.x - data.x[priors.root]
        guesses = Direct(pseudotime=np.linalg.norm(away, axis=1), velocity=away, topology=[("root", "end")])
        return Solution([guesses], "direction")
