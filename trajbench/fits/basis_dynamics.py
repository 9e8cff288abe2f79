"""The dynamics part for a drift that is a sum of bumps and linear terms."""

import numpy as np

from trajbench.core.types import Array
from trajbench.fits.dynamics import Dynamics
from trajbench.numerics.basis_sde import heun_paths, time_grid
from trajbench.numerics.drift_basis import BasisField
from trajbench.numerics.normals import stream_keys


class BasisDynamics(Dynamics):
    """Its paths are compiled, and follow Heun's rule. Their growth is the field's last row."""

    drift: BasisField

    def advance(
        self, x: Array, start: float, stop: float, rng: np.random.Generator, grow: bool = True
    ) -> tuple[Array, Array]:
        grid = time_grid(np.array([start, stop]), self.step)
        ends = heun_paths(self.drift, self.sigma, x, grid, stream_keys(rng, 1)[0])[0][:, 0].astype(float)
        return ends[:, :-1], ends[:, -1] * grow
