"""What the methods that simulate a potential's SDE have in common."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from trajbench.core import checks
from trajbench.core.types import Array
from trajbench.estimators.base import setting
from trajbench.estimators.neural.course import Course
from trajbench.estimators.neural.method import NeuralDynamics
from trajbench.estimators.trained import own_default
from trajbench.numerics.cloud_losses import sinkhorn_divergence
from trajbench.numerics.integrators import maruyama
from trajbench.numerics.networks import Draws


@dataclass(frozen=True, kw_only=True)
class PotentialMethod(NeuralDynamics):
    """The drift is a network's slope. A Sinkhorn divergence holds simulated cells to the snapshots.

    Parameters
    ----------
    blur
        The root of the divergence's ε. By default 0.3 of a snapshot's spread.
    """

    kind = "drift"
    outputs = NeuralDynamics.outputs | {"potential"}
    needs, averages_weights = frozenset({"sigma"}), True

    learning_rate: float = own_default("learning_rate", 0.01)
    n_steps: int = setting(32, checks.whole(1, 10_000))
    blur: float | None = setting(None, checks.positive, length=1)

    def starts(self, course: Course, draws: Draws, k: int) -> Array:
        """The rows of two batches, which are the halves that the divergence needs."""
        return np.concatenate([course.rows(draws, k, self.batch_size // 2) for _ in range(2)])

    def misfit(self, course: Course, draws: Draws, x: Tensor, k: int, weights: Array | None = None) -> Tensor:
        epsilon = (self.blur or 0.3 * course.spread) ** 2
        return sinkhorn_divergence(x, course.batch(draws, k, self.batch_size // 2), epsilon, weights)


def shaken(course: Course, draws: Draws) -> Any:
    """Euler and Maruyama's rule with the course's σ."""
    return maruyama(lambda state, _: course.sigma * draws.normal(len(state), course.dim))
