"""What the methods that learn a flow and a growth rate together have in common."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from trajbench.core import checks
from trajbench.estimators.base import setting
from trajbench.estimators.neural.course import Course
from trajbench.estimators.neural.method import NeuralDynamics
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
        the cells' root mean square radius for `tigon`, and twice that for `deepruot`.
    action
        The weight of that integral beside the misfit, where the course has length 1 and that radius is 1.
    """

    outputs = NeuralDynamics.outputs | {"growth"}
    usual_growth_cost: ClassVar[float] = 1.0

    growth_cost: float | None = setting(None, checks.positive, length=2)
    action: float = setting(0.002, checks.between(0))

    def networks(self, course: Course, draws: Draws) -> tuple[VectorField, TimeNetwork]:
        growth = growth_network(course, draws, max(self.width // 2, 2))
        return VectorField(draws, course.dim, self.width), growth

    def slope(self, flow: VectorField, growth: TimeNetwork, state: Tensor, t: float) -> Tensor:
        """Of x, its log weight and its action. Cells are not moved for the sake of their growth."""
        v, g = flow(state[:, :-2], t), growth(state[:, :-2].detach(), t)
        cost = v.square().sum(1, keepdim=True) + (self.growth_cost or self.usual_growth_cost) * g.square()
        return torch.cat([v, g, cost * state[:, -2, None].exp()], 1)


def growth_network(course: Course, draws: Draws, width: int) -> TimeNetwork:
    """A rate that starts as the whole population's mean one."""
    growth = TimeNetwork(draws, course.dim, width, 1, 1.0)
    growth.last.bias = draws.parameter([np.log(course.masses[-1])])
    return growth


def mass_error(course: Course, log_weights: Tensor, k: int) -> Tensor:
    """The squared log of the ratio of these cells' mean weight to the mass at snapshot k."""
    return (log_weights.flatten().logsumexp(0) - np.log(len(log_weights) * course.masses[k])).square()
