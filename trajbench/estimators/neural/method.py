"""What the neural dynamics methods have in common."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from trajbench.core import checks
from trajbench.core.diagnostics import Diagnostics
from trajbench.core.errors import InputError
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array, VelocityKind
from trajbench.estimators.base import setting
from trajbench.estimators.neural.course import Course
from trajbench.estimators.trained import BRIEF, Trained, in_turn, own_default
from trajbench.fits.decoded import Coder, Decoded, LinearCoder
from trajbench.fits.dynamics import DYNAMICS_OUTPUTS, Dynamics
from trajbench.fits.fit import Solution
from trajbench.numerics.networks import Draws, as_array, evaluated, one_thread
from trajbench.numerics.preprocessing import principal_axes
from trajbench.numerics.sampling import resample, spread_rows
from trajbench.numerics.threads import serial_blas

Function = Callable[[Tensor, Any], Tensor]
SMOKE = {**BRIEF, "width": 8, "batch_size": 8, "n_steps": 3, "n_paths": 2, "learning_rate": 1e-4}
GATE = {"width": 32, "batch_size": 64, "n_paths": 10, "patience": 30, "tol": 0.05, "learning_rate": 0.01}
_JUDGED_BATCHES = 4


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
        Draws ``initial(n, draws)`` from the law at time 0, where it is not the first snapshot.
    start_rates
        For each cell of the first snapshot, a growth rate that it keeps.
    """

    diagnostics: Diagnostics
    drift: Function
    growth: Function | None = None
    noise: Function | None = None
    flow: Function | None = None
    potential: Function | None = None
    log_density: Function | None = None
    initial: Callable[[int, Draws], Tensor] | None = None
    start_rates: Array | None = None
    laws_follow_flow: bool = False
    chosen: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class NeuralDynamics(Trained):
    """A method that learns an ODE or an SDE from a time course.

    Parameters
    ----------
    batch_size
        The cells from each snapshot in a step. At most six intervals enter a step.
    n_steps
        Of the integrator over the whole course, in training.
    n_paths
        From each cell, for its fates and couplings, if there is noise.
    n_components
        With more features than this, it works on that many principal components.
    """

    family = "neural"
    outputs = DYNAMICS_OUTPUTS
    is_slow = True
    kind: ClassVar[VelocityKind]

    learning_rate: float = own_default("learning_rate", 0.005)
    patience: int = own_default("patience", 100)
    tol: float = own_default("tol", 0.005)
    n_steps: int = setting(16, checks.whole(1, 10_000))
    n_paths: int = setting(64, checks.whole(1, 10_000))
    n_components: int = setting(50, checks.count)

    @abstractmethod
    def learn(self, course: Course, draws: Draws) -> Learned:
        """Train the networks."""

    def offers(self, data: Snapshots, priors: Priors) -> frozenset[str]:
        return self.outputs - ({"log_density"} if data.dim > self.n_components else set())

    def coder(self, data: Snapshots, draws: Draws) -> Coder | None:
        """The map to the space in which the dynamics are learned, if that is not x."""
        if data.dim <= self.n_components:
            return None
        sample = data.x[spread_rows(len(data), 10_000)]
        return LinearCoder(sample.mean(axis=0), principal_axes(sample, self.n_components))

    def optimise(
        self, networks: Sequence[Any], loss: Callable[[Draws, float], Tensor], draws: Draws, **more: Any
    ) -> Diagnostics:
        """`train`, judged on a few batches that are the same each time, so that their luck hides no gain."""
        seed = int(draws.rng.integers(2**63))

        def judge() -> Tensor:
            same = Draws(np.random.default_rng(seed), self.device)
            return torch.stack([loss(same, 1.0) for _ in range(min(_JUDGED_BATCHES, self.patience))]).mean()

        parameters = [parameter for network in networks for parameter in network.parameters()]
        return self.train(parameters, partial(loss, draws), judge=judge, **more)

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        draws = Draws(rng, self.device)
        with one_thread(), serial_blas():
            coder = self.coder(data, draws)
            course = Course(data if coder is None else coder.encoded(data), priors)
            learned = self.learn(course, draws)
        part = NetworkDynamics(course, learned, self, draws)
        stages = [coder.diagnostics, learned.diagnostics] if coder else [learned.diagnostics]
        diagnostics = replace(in_turn(stages), chosen=learned.chosen)
        return Solution(
            [part if coder is None else Decoded(part, coder)], self.kind, part.sigma or None, diagnostics
        )


class NetworkDynamics(Dynamics):
    """In the data's place and time. After the last time the networks stay as they are at it."""

    def __init__(self, course: Course, learned: Learned, settings: NeuralDynamics, draws: Draws) -> None:
        self.course, self.learned, self.draws = course, learned, draws
        noise = learned.noise and partial(self._value, learned.noise, -0.5)
        sigma = (course.priors.sigma or 0.0) if settings.kind == "drift" else 0.0
        if noise:
            sizes = [
                noise(course.data.x[course.spread_out(k, 1000)], t) for k, t in enumerate(course.data.times)
            ]
            sigma = float(np.sqrt(np.mean(np.concatenate(sizes) ** 2)))
        super().__init__(
            course.data,
            course.priors,
            partial(self._value, learned.drift, -1),
            sigma,
            learned.growth and partial(self._number, learned.growth, -1),
            noise=noise,
            initial=learned.initial and self._draw,
            n_steps=2 * settings.n_steps,
            repeats=settings.n_paths,
            rng=draws.rng,
        )
        self.laws = None
        if learned.laws_follow_flow:
            self.laws = Dynamics(
                self.data,
                self.priors,
                self.flow,
                0.0,
                self.growth_rate,
                n_steps=2 * settings.n_steps,
                rng=draws.rng,
            )

    def mass(self, t: float) -> float:
        return self.laws.mass(t) if self.laws else super().mass(t)

    def marginal(self, t: float, n: int, rng: np.random.Generator) -> Array:
        if self.laws:
            return self.laws.marginal(t, n, rng)
        if (rates := self.learned.start_rates) is None:
            return super().marginal(t, n, rng)
        logs = rates * (t - self.times[0])
        starts = self.data.clouds[0][resample(np.exp(logs - logs.max()), n, rng)]
        return self.advance(starts, self.times[0], t, rng)[0]

    def flow(self, x: Array, t: float) -> Array:
        return self._value(self.learned.flow, -1, x, t)

    def potential(self) -> Array:
        return self.data.at_cells(partial(self._number, self.learned.potential, 0))

    def log_density(self, x: Array, t: float) -> Array:
        if t > self.times[-1]:
            raise InputError("The density is known only up to the last time.")
        return self._number(self.learned.log_density, 0, x, t)

    def _value(self, function: Any, power_of_time: float, x: Array, t: float) -> Array:
        course = self.course
        now = min(float(t - course.data.times[0]) / course.duration, 1.0)
        return (
            evaluated(lambda block: function(block, now), self.draws, x - course.centre)
            * course.duration**power_of_time
        )

    def _number(self, function: Any, power_of_time: float, x: Array, t: float) -> Array:
        return self._value(function, power_of_time, x, t)[:, 0]

    def _draw(self, n: int, rng: np.random.Generator) -> Array:
        assert self.learned.initial is not None
        with torch.no_grad(), one_thread():
            return as_array(self.learned.initial(n, Draws(rng, self.draws.device))) + self.course.centre
