"""The part for dynamics whose state is expression followed by position."""

from functools import cached_property
from typing import Any

import numpy as np

from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array

SPACE_OUTPUTS = frozenset({"aligned", "migration", "tissue"})
TISSUE_OUTPUTS = SPACE_OUTPUTS | {"marginal", "paths", "coupling", "fates", "velocity", "growth", "mass"}


def with_positions(data: Snapshots, positions: Array) -> Snapshots:
    """The cells with that state as their x."""
    return Snapshots(
        np.hstack([data.x, positions]), data.time, spatial=positions, labels=data.labels, copy=False
    )


class Tissue:
    """`inner` is the part for the joint state, in which the `positions` were multiplied by `scale`."""

    def __init__(self, inner: Any, positions: Array, scale: float = 1.0) -> None:
        self.inner, self.positions, self.scale, self.split = inner, positions, scale, -positions.shape[1]
        self.extrapolates = getattr(inner, "extrapolates", False)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner if name in ("fates", "coupling", "growth", "mass") else super(), name)

    def aligned(self) -> Array:
        return self.positions

    def velocity(self) -> Array:
        return self._velocity[:, : self.split]

    def migration(self) -> Array:
        return self._velocity[:, self.split :] / self.scale

    @cached_property
    def _velocity(self) -> Array:
        return self.inner.velocity()

    def tissue(self, t: float, n: int, rng: np.random.Generator) -> tuple[Array, Array]:
        states = self.inner.marginal(t, n, rng)
        return states[:, : self.split], states[:, self.split :] / self.scale

    def marginal(self, t: float, n: int, rng: np.random.Generator) -> Array:
        return self.tissue(t, n, rng)[0]

    def paths(self, times: Array, n: int, rng: np.random.Generator) -> Array:
        return self.inner.paths(times, n, rng)[..., : self.split]
