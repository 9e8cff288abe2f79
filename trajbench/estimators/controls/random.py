"""The control that guesses."""

from dataclasses import dataclass

import numpy as np

from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.base import Estimator
from trajbench.fits.direct import Direct
from trajbench.fits.fit import Solution
from trajbench.fits.terminal import TerminalStates


@dataclass(frozen=True, kw_only=True)
class Random(Estimator):
    """Random order, fates and velocities. Laws and paths ignore time, and slices stay as given."""

    name = "random"
    family = "controls"
    outputs = frozenset(
        {"pseudotime", "fates", "velocity", "marginal", "paths", "gene_velocity", "aligned", "migration"}
    )
    min_times = 0
    uses = frozenset({"terminal", "n_states", "spliced"})

    def offers(self, data: Snapshots, priors: Priors) -> frozenset[str]:
        absent = {"gene_velocity": data.spliced, "aligned": data.spatial, "migration": data.spatial}
        return self.outputs - {output for output, given in absent.items() if given is None}

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        guesses = Direct(
            pseudotime=rng.random(len(data)), velocity=rng.standard_normal(data.x.shape) / np.sqrt(data.dim)
        )
        parts = [guesses, _Pooled(data, priors, int(rng.integers(2**63)))]
        if data.spatial is not None:
            parts.append(Direct(aligned=data.spatial, migration=rng.standard_normal(data.spatial.shape)))
        return Solution(parts)


@dataclass(frozen=True)
class _Pooled:
    data: Snapshots
    priors: Priors
    seed: int

    def marginal(self, t: float, n: int, rng: np.random.Generator) -> Array:
        return self.data.x[rng.integers(len(self.data), size=n)]

    def paths(self, times: Array, n: int, rng: np.random.Generator) -> Array:
        return self.data.x[rng.integers(len(self.data), size=(n, len(times)))]

    def gene_velocity(self) -> Array:
        assert self.data.spliced is not None
        return np.random.default_rng(self.seed).standard_normal(self.data.spliced.shape)

    def fates(self, by_descendants: bool) -> tuple[Array, list[str]]:
        states = TerminalStates.of(self.data, self.priors)
        return states.finish(
            np.random.default_rng(self.seed).dirichlet(np.ones(len(states.names)), len(self.data))
        )
