"""PI-SDE."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from trajbench.core import checks
from trajbench.estimators.base import Presets, setting
from trajbench.estimators.neural.course import Course
from trajbench.estimators.neural.dynamics import Learned
from trajbench.estimators.neural.method import GATE, SMOKE
from trajbench.estimators.neural.potentials import PotentialMethod, shaken
from trajbench.estimators.references import cite
from trajbench.estimators.trained import FIXED
from trajbench.numerics.integrators import through
from trajbench.numerics.networks import Draws
from trajbench.numerics.time_networks import Potential


@dataclass(frozen=True, kw_only=True)
class PISDE(PotentialMethod):
    """A potential that changes with time, held near the Hamilton-Jacobi equation along the simulated paths.

    Parameters
    ----------
    penalty
        The weight of ∫ |∂Φ/∂t − ½|∇Φ|²| dt, beside the mean divergence, where the course has length 1.
    """

    name = "pi-sde"
    usual_seconds = 15.0
    citation = "Jiang and Wan 2024, Bioinformatics"
    bibtex = cite("jiang2024")
    presets: ClassVar[Presets] = {
        "smoke": SMOKE,
        "gate": GATE | {"n_steps": 12},
        "paper": FIXED | {"width": 400, "max_iter": 3000, "n_steps": 40, "learning_rate": 0.005},
    }

    penalty: float = setting(0.005, checks.between(0))

    def learn(self, course: Course, draws: Draws) -> Learned:
        potential = Potential(draws, course.dim, self.width)

        def slope(state: Tensor, t: Any) -> Tensor:
            gradient, change = potential.derivatives(state[:, :-1], t)
            return torch.cat([-gradient, residual(gradient, change)], 1)

        def follow(draws: Draws, ends: list[int]) -> list[Tensor]:
            start = pad(draws.tensor(course.points(self.starts(course, draws, 0))), (0, 1))
            return through(
                shaken(course, draws), slope, start, [course.times[k] for k in (0, *ends)], self.n_steps
            )

        def loss(draws: Draws, _: float) -> Tensor:
            states = follow(draws, ends := course.some_ends(draws))
            total = sum(
                self.misfit(course, draws, state[:, :-1], k) for k, state in zip(ends, states, strict=True)
            )
            return total / len(ends) + self.penalty * states[-1][:, -1].mean()

        return Learned(
            self.optimise([potential], loss, draws),
            lambda x, t: -potential.gradient(x, t),
            potential=lambda x, t: 2 * potential(x, t) / course.sigma**2,
            chosen={"hjb_residual": follow(draws, [-1])[0][:, -1].mean().item()},
        )


def residual(gradient: Tensor, change: Tensor) -> Tensor:
    """|∂Φ/∂t − ½|∇Φ|²|."""
    return (change - gradient.square().sum(1, keepdim=True) / 2).abs()
