"""What the neural dynamics methods have in common."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from trajbench.core import checks
from trajbench.core.diagnostics import Diagnostics
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import VelocityKind
from trajbench.estimators.base import setting
from trajbench.estimators.neural.course import Course
from trajbench.estimators.neural.dynamics import Learned, NetworkDynamics
from trajbench.estimators.trained import BRIEF, Trained, in_turn, own_default
from trajbench.fits.decoded import Coder, Decoded, LinearCoder
from trajbench.fits.dynamics import DYNAMICS_OUTPUTS
from trajbench.fits.fit import Solution
from trajbench.numerics.networks import Draws, one_thread
from trajbench.numerics.threads import serial_blas

SMOKE = {**BRIEF, "width": 8, "batch_size": 8, "n_steps": 3, "n_paths": 2, "learning_rate": 1e-4}
GATE = {"width": 32, "batch_size": 64, "n_paths": 10, "patience": 30, "tol": 0.05, "learning_rate": 0.01}
_JUDGED_BATCHES = 4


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
    is_slow, usual_seconds = True, 40.0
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
        return None if data.dim <= self.n_components else LinearCoder.principal(data.x, self.n_components)

    def fate_axes(self, data: Snapshots) -> slice | None:
        """Those of that space by which a point gets its fate, if not all."""
        return None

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
        sigma = (priors.sigma or 0.0) if self.kind == "drift" else 0.0
        steps = {"n_steps": 2 * self.n_steps, "repeats": self.n_paths}
        part = NetworkDynamics(course, learned, draws, sigma, fate_axes=self.fate_axes(data), **steps)
        stages = [coder.diagnostics, learned.diagnostics] if coder else [learned.diagnostics]
        diagnostics = replace(in_turn(stages), chosen=learned.chosen)
        return Solution(
            [part if coder is None else Decoded(part, coder)], self.kind, part.sigma or None, diagnostics
        )
