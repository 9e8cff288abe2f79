"""What the methods that learn a flow and a growth rate together have in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from trajbench.core import checks
from trajbench.estimators.base import setting
from trajbench.estimators.neural.course import Course
from trajbench.estimators.neural.method import NeuralDynamics
from trajbench.numerics.integrators import Slope, midpoint, through
from trajbench.numerics.networks import Draws
from trajbench.numerics.time_networks import TimeNetwork, VectorField


@dataclass(frozen=True, kw_only=True)
class Unbalanced(NeuralDynamics):
    """The flow and the growth rate that explain the snapshots with the least ∫ (|v|² + growth_cost × g²) p.

    The population's size is ``priors.population``, or else constant.

    Parameters
    ----------
    growth_cost
        Cells further apart than π times its root are not moved, but die and are born. By default the root is
        the cells' root mean square radius for `tigon` and `stvcr`, and twice that for `deepruot`.
    action
        The weight of that integral beside the misfit, where the course has length 1 and that radius is 1.
    evenness
        The weight of the action that a cell spends between two snapshots beyond that of a straight and steady
        path. The light `action` does not settle how a cell gets from one to the next, and a heavy one would
        hold it back.
    """

    outputs = NeuralDynamics.outputs | {"growth"}
    usual_growth_cost: ClassVar[float] = 1.0

    growth_cost: float | None = setting(None, checks.positive, length=2)
    action: float = setting(0.002, checks.between(0))
    evenness: float = setting(0.05, checks.between(0))

    def networks(self, course: Course, draws: Draws) -> tuple[VectorField, TimeNetwork]:
        growth = growth_network(course, draws, max(self.width // 2, 2))
        return VectorField(draws, course.dim, self.width), growth

    def slope(self, flow: Any, growth: TimeNetwork, state: Tensor, t: float) -> Tensor:
        """Of x, its log weight, ∫|v|² and its action. Cells are not moved for the sake of their growth."""
        x, log_weight, _ = state.split([flow.dim, 1, 2], 1)
        v, g = flow(x, t), growth(x.detach(), t)
        kinetic = v.square().sum(1, keepdim=True)
        cost = kinetic + (self.growth_cost or self.usual_growth_cost) * g.square()
        return torch.cat([v, g, kinetic, cost * log_weight.exp()], 1)

    def pushed(self, course: Course, draws: Draws, slope: Slope, ends: Sequence[int], n: int) -> list[Tensor]:
        """The states of `n` cells of the first snapshot, there and at these later ones."""
        states = [pad(course.batch(draws, 0, n), (0, 3))]
        for times in pairwise(course.times[k] for k in (0, *ends)):
            states += through(midpoint, slope, self.resumed(states[-1]), times, self.n_steps)
        return states

    def resumed(self, state: Tensor) -> Tensor:
        """A state as it goes on from a snapshot."""
        return state

    def effort(self, course: Course, order: Sequence[int], states: list[Tensor]) -> Tensor:
        """The weighted action of cells at these snapshots, in either direction, and of their detours."""
        total = self.action * states[-1][:, -1].mean().abs() / course.masses.mean()
        for (first, before), (last, after) in pairwise(zip(order, states, strict=True)):
            if abs(last - first) == 1:
                step = after - self.resumed(before)
                straight = step[:, : course.dim].square().sum(1) / course.gaps[min(first, last)]
                total = total + self.evenness * (step[:, -2].abs() - straight).mean()
        return total


def growth_network(course: Course, draws: Draws, width: int) -> TimeNetwork:
    """A rate that starts as the whole population's mean one."""
    growth = TimeNetwork(draws, course.dim, width, 1, 1.0)
    growth.last.bias = draws.parameter([np.log(course.masses[-1])])
    return growth


def mass_error(course: Course, log_weights: Tensor, k: int) -> Tensor:
    """The squared log of the ratio of these cells' mean weight to the mass at snapshot k."""
    return (log_weights.flatten().logsumexp(0) - np.log(len(log_weights) * course.masses[k])).square()


def unsteadiness(growth: TimeNetwork, cells: Tensor, draws: Draws, n: int) -> Tensor:
    """The variance, over `n` of the cells, of the change in their growth between two random times."""
    cells = cells[draws.rows(len(cells), n)].detach()
    return (growth(cells, draws.rng.random()) - growth(cells, draws.rng.random())).var()
