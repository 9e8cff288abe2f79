"""Dynamics that were learned in another space, as they show in x."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from trajbench.core.diagnostics import Diagnostics
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.numerics.preprocessing import principal_axes
from trajbench.numerics.sampling import spread_rows

_BLOCK, _MOMENT = 8192, 1e-3
_SAME_IN_BOTH = ("fates", "coupling", "growth", "mass", "potential")


class Coder(ABC):
    """Maps between x and codes."""

    diagnostics = Diagnostics()

    @abstractmethod
    def encode(self, x: Array) -> Array: ...

    @abstractmethod
    def decode(self, codes: Array) -> Array: ...

    @abstractmethod
    def carry(self, codes: Array, velocities: Array) -> Array:
        """The velocities in x of moving codes."""

    def encoded(self, data: Snapshots) -> Snapshots:
        codes = np.empty((len(data), self.encode(data.x[:1]).shape[1]))
        velocity = None if data.velocity is None else np.empty_like(codes)
        for rows in (slice(lo, lo + _BLOCK) for lo in range(0, len(data), _BLOCK)):
            codes[rows] = self.encode(data.x[rows])
            if velocity is not None and data.velocity is not None:
                velocity[rows] = (
                    self.encode(data.x[rows] + _MOMENT * data.velocity[rows]) - codes[rows]
                ) / _MOMENT
        return Snapshots(
            codes, data.time, spatial=data.spatial, labels=data.labels, velocity=velocity, copy=False
        )


@dataclass(frozen=True, eq=False)
class LinearCoder(Coder):
    """Coordinates along orthonormal (components, features) `axes`."""

    mean: Array
    axes: Array

    @classmethod
    def principal(cls, x: Array, most: int) -> LinearCoder:
        sample = x[spread_rows(len(x), 10_000)]
        return cls(sample.mean(axis=0), principal_axes(sample, most))

    def encode(self, x: Array) -> Array:
        return x @ self.axes.T - self.axes @ self.mean

    def decode(self, codes: Array) -> Array:
        return codes @ self.axes + self.mean

    def carry(self, codes: Array, velocities: Array) -> Array:
        return velocities @ self.axes


class Decoded:
    """The part for a `Dynamics` of codes."""

    extrapolates = True

    def __init__(self, inner: Any, coder: Coder) -> None:
        self.inner, self.coder = inner, coder

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner if name in _SAME_IN_BOTH else super(), name)

    def velocity(self) -> Array:
        return self.coder.carry(self.inner.data.x, self.inner.velocity())

    def drift(self, x: Array, t: float) -> Array:
        return self.coder.carry(codes := self.coder.encode(x), self.inner.drift(codes, t))

    def flow(self, x: Array, t: float) -> Array:
        return self.coder.carry(codes := self.coder.encode(x), self.inner.flow(codes, t))

    def field(self, t: float) -> tuple[Any, Any]:
        rate = self.inner.field(t)[1]
        return None, None if rate is None else lambda x: rate(self.coder.encode(x))

    def marginal(self, t: float, n: int, rng: np.random.Generator) -> Array:
        return self.coder.decode(self.inner.marginal(t, n, rng))

    def paths(self, times: Array, n: int, rng: np.random.Generator) -> Array:
        return self.coder.decode(np.concatenate(self.inner.paths(times, n, rng))).reshape(n, len(times), -1)
