"""DeepRUOT."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from trajbench.core import checks
from trajbench.estimators.base import Presets, setting
from trajbench.estimators.neural.bridges import BLOCK, Bridges, pairs_for_each
from trajbench.estimators.neural.course import Course
from trajbench.estimators.neural.dynamics import Learned
from trajbench.estimators.neural.method import GATE, SMOKE
from trajbench.estimators.neural.unbalanced import Unbalanced, mass_error, unsteadiness
from trajbench.estimators.references import cite
from trajbench.estimators.trained import FIXED, in_turn, own_default
from trajbench.numerics.cloud_losses import nearest_rows, transport_cost
from trajbench.numerics.gibbs import noise_epsilon
from trajbench.numerics.networks import Draws, as_array
from trajbench.numerics.pairs import paired
from trajbench.numerics.time_networks import Potential


@dataclass(frozen=True, kw_only=True)
class DeepRUOT(Unbalanced):
    """Regularised unbalanced transport in its Fisher form: a flow v, a growth rate, and the log density.

    The drift is v + (σ²/2) ∇ log p. The flow and the growth are fitted first, then the log density on bridges
    between their clouds, and then all three with the Fisher action and the continuity equation.

    Parameters
    ----------
    mass_weight, continuity
        Of the local error of mass, and of the continuity equation's residual divided by p, beside the mean
        squared Wasserstein distance.
    steadiness
        Of the variance over cells of the change in their growth between two times. Without it, growth follows
        the luck of each snapshot's proportions.
    """

    name, kind = "deepruot", "drift"
    citation = "Zhang, Li and Zhou 2025, ICLR"
    bibtex = cite("zhang2025deepruot")
    outputs = Unbalanced.outputs | {"flow", "potential"}
    needs, usual_growth_cost = frozenset({"sigma"}), 4.0
    presets: ClassVar[Presets] = {
        "smoke": SMOKE,
        "gate": GATE | {"n_steps": 8},
        "paper": FIXED
        | {"width": 128, "batch_size": 400, "learning_rate": 1e-3, "max_iter": 3000, "n_steps": 100},
    }

    batch_size: int = own_default("batch_size", 200)
    tol: float = own_default("tol", 0.01)
    mass_weight: float = setting(0.02, checks.between(0))
    steadiness: float = setting(0.1, checks.between(0))
    continuity: float = setting(1e-3, checks.between(0))

    def resumed(self, state: Tensor) -> Tensor:
        """Gradients stop at its place, or the early flow would bend to steer the late branches' shares."""
        return torch.cat([state[:, :-3].detach(), state[:, -3:]], 1)

    def learn(self, course: Course, draws: Draws) -> Learned:
        flow, growth = self.networks(course, draws)
        dim = course.dim
        n = self.batch_size
        noise = course.sigma**2 / 2
        log_p = Potential(draws, dim, self.width, size=dim / course.spread)
        slope = partial(self.slope, flow, growth)

        def reconstruction(draws: Draws, _: float, slope: Any = slope) -> Tensor:
            ends, total = course.some_ends(draws), 0.0
            start, *states = self.pushed(course, draws, slope, ends, n)
            for state, k in zip(states, ends, strict=True):
                x, weights = state[:, :dim], state[:, dim].exp() / course.masses[k]
                total = total + transport_cost(x, course.batch(draws, k, n), weights)
                total = total + 10 * mass_error(course, state[:, dim], k)
                local = weights - _shares(x, course.batch(draws, k, 3 * n))
                total = total + self.mass_weight * local.square().mean()
            unsteady = unsteadiness(growth, torch.cat(states)[:, :dim], draws, n)
            total = total / len(ends) + self.steadiness * unsteady
            return total + self.effort(course, [0, *ends], [start, *states])

        def score_error(draws: Draws, _: float) -> Tensor:
            at = bridges.draw(draws, n, course.sigma)
            return at.error(at.sd * log_p.gradient(at.x, at.t), -at.noise) - at.error(at.noise, 0 * at.noise)

        def whole(draws: Draws, _: float) -> Tensor:
            visited = []

            def recorded(state: Tensor, t: float) -> Tensor:
                visited.append(pad(state[:, : dim + 1], (0, 1), value=t))
                return slope(state, t)

            total = reconstruction(draws, 1.0, recorded) + score_error(draws, 1.0) * unit
            points = torch.cat(visited)
            x, log_weights, t = points[draws.rows(len(points), 2 * n)].split([dim, 1, 1], 1)
            v, divergence = flow.with_divergence(x, t, flow.loops())
            score, change = log_p.derivatives(x, t)
            g = growth(x, t)
            level = log_p(x, t) - log_p(visited[0][:, :dim], 0.0).mean()
            fisher = noise**2 * score.square().sum(1, keepdim=True) - 2 * noise * (1 + level) * g
            residual = change + (v * score).sum(1, keepdim=True) + divergence - g
            return (
                total
                + self.action * (fisher * log_weights.exp()).mean() / course.masses.mean()
                + self.continuity * residual.abs().mean() / dim
            )

        records = [self.optimise([flow, growth], reconstruction, draws)]
        with torch.no_grad():
            bridges = _bridges(
                course, draws, self.pushed(course, draws, slope, range(1, len(course.times)), BLOCK)
            )
        # The score's loss is of this order.
        unit = 1 / min(course.sigma**2 * course.gaps.mean() * dim**2 / (6 * course.spread**2), dim)
        slow = self.with_settings(patience=4 * self.patience, max_iter=4 * self.max_iter)
        records.append(slow.optimise([log_p], score_error, draws))
        gentle = self.with_settings(learning_rate=self.learning_rate / 30, patience=-(-self.patience // 3))
        records.append(gentle.optimise([flow, growth, log_p], whole, draws))
        return Learned(
            in_turn(records),
            lambda x, t: flow(x, t) + noise * log_p.gradient(x, t),
            growth,
            flow=flow,
            laws_follow_flow=True,
            potential=lambda x, t: -log_p(x, t),
        )


def _shares(x: Tensor, cells: Tensor) -> Tensor:
    """The cells that are nearest to each point, over the mean number. Points that coincide share theirs."""
    distinct, which, repeats = torch.unique(x.detach(), dim=0, return_inverse=True, return_counts=True)
    counts = torch.bincount(nearest_rows(cells, distinct), minlength=len(distinct))
    return (counts / repeats)[which] * len(x) / len(cells)


def _bridges(course: Course, draws: Draws, states: list[Tensor]) -> Bridges:
    """Entropic pairs between the same cells at each two times, with their weights."""
    clouds, pairs, log_weights = (
        [as_array(state[:, : course.dim + 1]).astype(float) for state in states],
        [],
        [],
    )
    for k, (x, y) in enumerate(pairwise(clouds)):
        epsilon = noise_epsilon(course.sigma, course.gaps[k])
        rows, columns = paired(x[:, :-1], y[:, :-1], epsilon, pairs_for_each(course), draws.rng)
        pairs.append((x[rows, :-1], y[columns, :-1]))
        log_weights.append(np.column_stack([x[rows, -1], y[columns, -1]]) - np.log(course.masses[k : k + 2]))
    return Bridges(course, draws, pairs, log_weights)
