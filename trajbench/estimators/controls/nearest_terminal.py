"""The control that gives each cell the fate that it is nearest to."""

from dataclasses import dataclass

import numpy as np

from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.estimators.base import Estimator
from trajbench.fits.direct import Direct
from trajbench.fits.fit import Solution
from trajbench.fits.terminal import TerminalStates


@dataclass(frozen=True, kw_only=True)
class NearestTerminal(Estimator):
    """Every cell is certain of the fate of its nearest terminal cell."""

    name = "nearest-terminal"
    family = "controls"
    outputs = frozenset({"fates"})
    min_times = 0
    uses = frozenset({"terminal", "n_states"})

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        states = TerminalStates.of(data, priors)
        return Solution([Direct(fates=states.finish(states.indicators(data.x)))])
