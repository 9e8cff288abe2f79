"""TrajectoryNet."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from trajbench.core import checks
from trajbench.core.diagnostics import Diagnostics
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.estimators.base import Presets, setting
from trajbench.estimators.neural.bridges import BLOCK
from trajbench.estimators.neural.course import Course
from trajbench.estimators.neural.dynamics import Learned
from trajbench.estimators.neural.method import GATE, SMOKE, NeuralDynamics
from trajbench.estimators.neural.unbalanced import growth_network
from trajbench.estimators.references import cite
from trajbench.estimators.trained import FIXED, in_turn, own_default
from trajbench.numerics.cloud_losses import manifold_hinge, usual_reach
from trajbench.numerics.integrators import (
    guarded_runge_kutta,
    integrate,
    runge_kutta,
    through,
)
from trajbench.numerics.marginals import Resources
from trajbench.numerics.networks import Draws
from trajbench.numerics.sinkhorn import Side, solve
from trajbench.numerics.time_networks import VectorField

_LANDMARKS, _BASE_STEPS = 1000, 3


@dataclass(frozen=True, kw_only=True)
class TrajectoryNet(NeuralDynamics):
    """A continuous normalising flow from a Gaussian, through the snapshots, fitted by their likelihood.

    Weights are beside the mean negative log-likelihood, where the course has length 1 and the cells a root
    mean square radius of 1.

    Parameters
    ----------
    energy, jacobian, manifold, velocity_weight
        Of the integrals of |v|²; of the Jacobian's squared norm; of the distance beyond the usual from the
        nearest cells; and of 1 less the cosine with ``data.velocity``, at the cells.
    growth
        True first learns a growth rate from unbalanced transport, whose marginal has `source_penalty`.
    jitter
        The noise added to the cells, as a share of a snapshot's spread.
    """

    name, kind = "trajectorynet", "flow"
    citation = "Tong, Huang, Wolf, van Dijk and Krishnaswamy 2020, ICML"
    bibtex = cite("tong2020")
    outputs = NeuralDynamics.outputs | {"log_density"}
    uses = NeuralDynamics.uses | {"velocity"}
    presets: ClassVar[Presets] = {
        "smoke": SMOKE,
        "gate": GATE | {"n_steps": 6, "tol": 0.1, "patience": 25, "batch_size": 32},
        "paper": FIXED
        | {"max_iter": 10_000, "learning_rate": 1e-3, "batch_size": 1000, "energy": 0.0, "n_steps": 32},
    }

    batch_size: int = own_default("batch_size", 64)
    tol: float = own_default("tol", 0.01)
    n_steps: int = setting(12, checks.whole(1, 10_000))
    energy: float = setting(0.02, checks.between(0))
    jacobian: float = setting(0.0, checks.between(0))
    manifold: float = setting(0.0, checks.between(0))
    velocity_weight: float = setting(0.1, checks.between(0))
    growth: bool = setting(False, checks.flag)
    source_penalty: float = setting(0.3, checks.positive)
    jitter: float = setting(0.1, checks.positive)

    def offers(self, data: Snapshots, priors: Priors) -> frozenset[str]:
        return super().offers(data, priors) | ({"growth"} if self.growth else set())

    def learn(self, course: Course, draws: Draws) -> Learned:
        dim, jitter = course.dim, self.jitter * course.spread / course.dim**0.5
        growth, records = self._growth(course, draws) if self.growth else (None, [])
        flow, base = VectorField(draws, dim, self.width), Base(course, draws, self.width, jitter)
        cells = course.points(course.landmarks(_LANDMARKS))
        reach, cells = usual_reach(cells), draws.tensor(cells)

        def slope(draws: Draws, loops: Tensor, state: Tensor, t: float) -> Tensor:
            """Of x, its log weight, its log density without growth, and its cost."""
            v, divergence = flow.with_divergence(x := state[:, :dim], t, loops)
            cost = self.energy * v.square().sum(1, keepdim=True)
            if self.jacobian:
                cost = cost + self.jacobian * flow.along(x, t, draws.normal(*x.shape)).square().sum(
                    1, keepdim=True
                )
            if self.manifold:
                cost = cost + self.manifold * manifold_hinge(x, cells, reach)
            return torch.cat(
                [v, growth(x.detach(), t) if growth else 0 * cost.detach(), -divergence, cost], 1
            )

        def backwards(draws: Draws, batches: list[Tensor], times: list[float]) -> tuple[Tensor, ...]:
            """Those three for each batch at its time. The batches join in turn, from the latest."""
            state, carry = batches[0].new_empty(0, dim + 3), partial(slope, draws, flow.loops())
            for x, start, stop in zip(batches, times, [*times[1:], 0.0], strict=True):
                state = torch.cat([state, pad(x, (0, 3))])
                state = (
                    through(guarded_runge_kutta, carry, state, [start, stop], self.n_steps)[0]
                    if start
                    else state
                )
            logs, costs = base.log_density(state[:, :dim])
            return -state[:, dim, None], logs - state[:, -2, None], costs - state[:, -1:]

        def loss(draws: Draws, _: float) -> Tensor:
            chosen = [*course.some_ends(draws)[::-1], 0]
            rows = [course.rows(draws, k, self.batch_size) for k in chosen]
            times = [course.times[k] for k in chosen]
            batches = [draws.tensor(course.points(r)) + jitter * draws.normal(len(r), dim) for r in rows]
            grown, logs, costs = (column.view(len(times), -1) for column in backwards(draws, batches, times))
            # A cell counts for its share of an ancestor, or the flow would gain by seeking out growth.
            total = ((-grown.detach()).softmax(1) * (costs - logs)).sum(1).mean()
            if (measured := course.data.velocity) is not None:
                v = flow(torch.cat(batches), draws.tensor(np.repeat(times, self.batch_size)[:, None]))
                v = v / (v.square().sum(1, keepdim=True) + 0.01).sqrt()
                seen = draws.tensor(measured[np.concatenate(rows)])
                total = total + self.velocity_weight * (1 - (v * nn.functional.normalize(seen)).sum(1).mean())
            return total

        def log_density(x: Tensor, t: Any) -> Tensor:
            def carry(state: Tensor, t: Any) -> Tensor:
                v, divergence = flow.with_divergence(x := state[:, :dim], t, flow.loops())
                return torch.cat([v, growth(x, t) - divergence if growth else -divergence], 1)

            state = integrate(runge_kutta, carry, pad(x, (0, 1)), t, 0.0, self.n_steps)
            return base.log_density(state[:, :dim])[0] - state[:, dim:]

        records.append(self.optimise([flow, base], loss, draws, floor=dim**0.5))
        return Learned(in_turn(records), flow, growth, log_density=log_density, initial=base.push)

    def _growth(self, course: Course, draws: Draws) -> tuple[Any, list[Diagnostics]]:
        """A rate regressed on each cell's row sum along its way, and on the population's elsewhere."""
        ways = []
        rises = np.diff(np.log(course.masses))
        rate = growth_network(course, draws, self.width)
        for k, gap in enumerate(course.gaps):
            x, y = (course.points(course.spread_out(k + j, BLOCK)) for j in (0, 1))
            epsilon = 0.02 * course.spread**2
            plan = solve(
                Side.uniform(x, self.source_penalty), Side.uniform(y), epsilon, Resources(1e-3), 10_000
            )
            rates = (np.clip(plan.log_row_mass + np.log(len(x)), -3, 3) + rises[k]) / gap
            ways.append(
                np.column_stack([x, plan.expect(y), np.tile(course.times[k : k + 2], (len(x), 1)), rates])
            )
        table = draws.tensor(np.vstack(ways))

        def loss(draws: Draws, _: float) -> Tensor:
            x, y, start, stop, rates = table[draws.rows(len(table), 4 * self.batch_size)].split(
                [course.dim] * 2 + [1] * 3, 1
            )
            done, elsewhere = draws.uniform(len(x), 1), 2 * course.dim**-0.5 * draws.normal(*x.shape)
            error = rate(torch.lerp(x, y, done), torch.lerp(start, stop, done)) - rates
            return error.square().mean() + 0.05 * (rate(elsewhere, done) - rises.sum()).square().mean()

        record = self.optimise([rate], loss, draws, floor=0.1)
        return rate.requires_grad_(False), [record]


class Base(nn.Module):
    """The law at time 0: a Gaussian with the first snapshot's moments, carried by a flow of its own."""

    def __init__(self, course: Course, draws: Draws, width: int, jitter: float) -> None:
        super().__init__()
        x, self.dim = course.points(course.spread_out(0, _LANDMARKS)), course.dim
        variances = (len(x) * x.var(axis=0) + course.spread**2 / self.dim) / (len(x) + 1) + jitter**2
        self.mean, self.scales = draws.tensor(x.mean(axis=0)), draws.tensor(np.sqrt(self.dim * variances))
        self.flow = VectorField(draws, self.dim, width)

    def log_density(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """With the integrator's charge."""
        loops, state = self.flow.loops(), pad((x - self.mean) / self.scales, (0, 2))

        def slope(state: Tensor, t: float) -> Tensor:
            return pad(torch.cat(self.flow.with_divergence(state[:, :-2], t, loops), 1), (0, 1))

        state = integrate(guarded_runge_kutta, slope, state, 1.0, 0.0, _BASE_STEPS)
        z, shrunk, charge = state.split([self.dim, 1, 1], 1)
        level = self.dim / 2 * np.log(self.dim / (2 * np.pi)) - self.scales.log().sum()
        return level - self.dim / 2 * z.square().sum(1, keepdim=True) + shrunk, -charge

    def push(self, normals: Tensor, _: Any) -> Tensor:
        z = normals / self.dim**0.5
        return self.mean + self.scales * integrate(runge_kutta, self.flow, z, 0.0, 1.0, _BASE_STEPS)
