"""TIGON."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import huber_loss, pad

from trajbench.core import checks
from trajbench.estimators.base import Presets, setting
from trajbench.estimators.neural.course import Course
from trajbench.estimators.neural.dynamics import Learned
from trajbench.estimators.neural.method import GATE, SMOKE
from trajbench.estimators.neural.unbalanced import Unbalanced, mass_error
from trajbench.estimators.references import cite
from trajbench.estimators.trained import FIXED, own_default
from trajbench.numerics.cloud_losses import kernel_log_density
from trajbench.numerics.integrators import integrate, midpoint, through
from trajbench.numerics.neighbours import Neighbours
from trajbench.numerics.networks import Draws

_CENTRES, _SHARE, _FORWARDS = 400, 0.03, 0.2


@dataclass(frozen=True, kw_only=True)
class TIGON(Unbalanced):
    """Kernel densities of the snapshots are carried along the flow by d log p/dt = g − div v, and compared.

    Each snapshot's is held against the first one's (the long error) and the previous one's (the short). Some
    steps go the other way in time, or cells that the flow throws out of the data would cost nothing.

    Parameters
    ----------
    warm_up
        The steps over which the kernels narrow, from the cells' radius to a snapshot's own fine scale,
        and the long error comes in.
    """

    name, kind = "tigon", "flow"
    citation = "Sha, Qiu, Zhou and Nie 2024, Nature Machine Intelligence"
    bibtex = cite("sha2024")
    outputs = Unbalanced.outputs | {"log_density"}
    presets: ClassVar[Presets] = {
        "smoke": SMOKE | {"warm_up": 0},
        "gate": GATE | {"n_steps": 8, "warm_up": 60, "batch_size": 32},
        "paper": FIXED
        | {"width": 16, "batch_size": 100, "learning_rate": 3e-3, "weight_decay": 0.01, "warm_up": 2500},
    }

    batch_size: int = own_default("batch_size", 64)
    patience: int = own_default("patience", 80)
    tol: float = own_default("tol", 0.01)
    action: float = setting(0.005, checks.between(0))
    evenness: float = setting(0.2, checks.between(0))
    warm_up: int = setting(300, checks.whole(0))

    def learn(self, course: Course, draws: Draws) -> Learned:
        (flow, growth), dim, n = self.networks(course, draws), course.dim, self.batch_size
        densities = Densities(course, draws)

        def with_density(loops: Tensor, state: Tensor, t: Any) -> Tensor:
            """The slope of x and of its log density."""
            v, divergence = flow.with_divergence(x := state[:, :dim], t, loops)
            return torch.cat([v, growth(x, t) - divergence], 1)

        def misfit(state: Tensor, k: int, warmth: float) -> Tensor:
            error = state[:, dim:] - densities.log(state[:, :dim], k, warmth)
            return huber_loss(error, torch.zeros_like(error), delta=3.0)

        def loss(draws: Draws, warmth: float) -> Tensor:
            ends, carry = course.some_ends(draws), partial(with_density, flow.loops())
            state, short = draws.tensor(np.empty((0, dim + 1))), 0.0
            order, weight = ([0, *ends], _FORWARDS) if draws.rng.random() < 0.25 else ([*ends[::-1], 0], 1.0)
            for k, reached in pairwise(order):
                x = densities.batch(draws, k, n, warmth)
                state = torch.cat([state, torch.cat([x, densities.log(x, k, warmth)], 1)])
                state = through(
                    midpoint, carry, state, [course.times[k], course.times[reached]], self.n_steps
                )[0]
                short = short + misfit(state[-n:], reached, warmth) / len(ends)
            pushed = self.pushed(course, draws, partial(self.slope, flow, growth), ends, 2 * n)
            masses = sum(mass_error(course, at[:, dim], k) for at, k in zip(pushed[1:], ends, strict=True))
            return (
                weight * (short + warmth * misfit(state, order[-1], warmth)) / 2
                + 10 * masses / len(ends)
                + self.effort(course, [0, *ends], pushed)
            )

        def log_density(x: Tensor, t: Any) -> Tensor:
            carry = partial(with_density, flow.loops())
            state = integrate(midpoint, carry, pad(x, (0, 1)), t, 0.0, 2 * self.n_steps)
            return densities.log(state[:, :dim], 0, 1.0) - state[:, dim:]

        diagnostics = self.optimise([flow, growth], loss, draws, warm_up=self.warm_up)
        return Learned(diagnostics, flow, growth, log_density=log_density)


class Densities:
    """Each snapshot's kernel density, times its mass. A kernel's width follows the cells' spacing."""

    def __init__(self, course: Course, draws: Draws) -> None:
        self.course, self.centres, self.widths = course, [], []
        for k in range(len(course.times)):
            x = course.points(course.spread_out(k, _CENTRES))
            gaps = (
                Neighbours.of(x, max(round(_SHARE * len(x)), 6)).distances[:, -1]
                if len(x) > 1
                else [course.spread]
            )
            self.centres.append(draws.tensor(x))
            self.widths.append(draws.tensor(max(np.median(gaps), 0.03 * course.spread) / course.dim**0.5))

    def batch(self, draws: Draws, k: int, n: int, warmth: float) -> Tensor:
        centres = self.centres[k]
        rows = ((np.arange(n) + draws.rng.random(n)) * len(centres) / n).astype(int)
        return centres[rows] + self._width(k, warmth) * draws.normal(n, self.course.dim)

    def log(self, x: Tensor, k: int, warmth: float) -> Tensor:
        return kernel_log_density(x, self.centres[k], self._width(k, warmth)) + np.log(self.course.masses[k])

    def _width(self, k: int, warmth: float) -> Tensor:
        return self.widths[k] ** warmth * self.widths[k].clamp(min=self.course.dim**-0.5) ** (1 - warmth)
