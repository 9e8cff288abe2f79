"""What a method has learned, and the part of a fit that it makes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from trajbench.core.diagnostics import Diagnostics
from trajbench.core.errors import InputError
from trajbench.core.types import Array
from trajbench.estimators.neural.course import Course
from trajbench.fits.dynamics import Dynamics
from trajbench.numerics.networks import Draws
from trajbench.numerics.recording import Network
from trajbench.numerics.sampling import resample

Function = Callable[[Tensor, Any], Tensor]


@dataclass(frozen=True, eq=False)
class Learned:
    """Functions of the course's x and t, which give columns where they give numbers.

    Attributes
    ----------
    noise
        The sd on each axis, where it is not the prior's σ.
    flow
        The probability flow, where `drift` is not that. With `laws_follow_flow` it gives the laws and the
        mass.
    initial
        Maps standard normal points to the law at time 0, where it is not the first snapshot.
    start_rates
        For each cell of the first snapshot, a growth rate that it keeps.
    x
        The cells in the data's place, if training has moved them.
    """

    diagnostics: Diagnostics
    drift: Function
    growth: Function | None = None
    noise: Function | None = None
    flow: Function | None = None
    potential: Function | None = None
    log_density: Function | None = None
    initial: Function | None = None
    start_rates: Array | None = None
    x: Array | None = None
    laws_follow_flow: bool = False
    chosen: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Timed:
    """A network in the data's place and time, with time to this `power` in its unit.

    After the last time it stays as it is at it.
    """

    network: Any
    centre: Array
    start: float
    duration: float
    power: float
    is_number: bool

    def __call__(self, x: Array, t: float) -> Array:
        now = min(float(t - self.start) / self.duration, 1.0)
        values = self.network(x - self.centre, now) * self.duration**self.power
        return values[:, 0] if self.is_number else values


@dataclass(frozen=True, eq=False)
class PushedNormals:
    network: Any
    centre: Array

    def __call__(self, n: int, rng: np.random.Generator) -> Array:
        return self.network(rng.standard_normal((n, len(self.centre)))) + self.centre


class NetworkDynamics(Dynamics):
    """`sigma` is the noise unless one was learned. The other arguments are as in `Dynamics`."""

    def __init__(self, course: Course, learned: Learned, draws: Draws, sigma: float, **how: Any) -> None:
        data = course.data if learned.x is None else course.data.replace(x=learned.x)

        def timed(function: Function | None, power: float, is_number: bool = False) -> Any:
            place = course.centre, data.times[0], course.duration
            return function and Timed(Network(function, course.dim, draws), *place, power, is_number)

        if noise := timed(learned.noise, -0.5):
            sizes = [noise(data.x[course.spread_out(k, 1000)], t) for k, t in enumerate(data.times)]
            sigma = float(np.sqrt(np.mean(np.concatenate(sizes) ** 2)))
        drift, growth = timed(learned.drift, -1), timed(learned.growth, -1, True)
        initial = learned.initial and PushedNormals(
            Network(learned.initial, course.dim, draws), course.centre
        )
        how["rng"] = draws.rng
        super().__init__(data, course.priors, drift, sigma, growth, noise=noise, initial=initial, **how)
        self.flow, self.start_rates = timed(learned.flow, -1), learned.start_rates
        self.height, self.density = timed(learned.potential, 0, True), timed(learned.log_density, 0, True)
        self.laws = None
        if learned.laws_follow_flow:
            self.laws = Dynamics(data, course.priors, self.flow, 0.0, growth, **how)

    def mass(self, t: float) -> float:
        return self.laws.mass(t) if self.laws else super().mass(t)

    def marginal(self, t: float, n: int, rng: np.random.Generator) -> Array:
        if self.laws:
            return self.laws.marginal(t, n, rng)
        if self.start_rates is None:
            return super().marginal(t, n, rng)
        logs = self.start_rates * (t - self.times[0])
        starts = self.data.clouds[0][resample(np.exp(logs - logs.max()), n, rng)]
        return self.advance(starts, self.times[0], t, rng)[0]

    def potential(self) -> Array:
        return self.data.at_cells(self.height)

    def log_density(self, x: Array, t: float) -> Array:
        if t > self.times[-1]:
            raise InputError("The density is known only up to the last time.")
        return self.density(x, t)
