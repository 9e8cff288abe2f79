"""The neural Lagrangian Schrödinger bridge."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from trajbench.core import checks
from trajbench.estimators.base import Presets, setting
from trajbench.estimators.neural.course import Course
from trajbench.estimators.neural.dynamics import Learned
from trajbench.estimators.neural.method import GATE, SMOKE
from trajbench.estimators.neural.potentials import PotentialMethod
from trajbench.estimators.references import cite
from trajbench.estimators.trained import FIXED
from trajbench.numerics.cloud_losses import nearest_rows
from trajbench.numerics.clustering import k_means, means
from trajbench.numerics.integrators import integrate, maruyama, steps_for
from trajbench.numerics.networks import Draws
from trajbench.numerics.time_networks import Potential, TimeNetwork

_COMPONENTS, _LANDMARKS = 8, 500


@dataclass(frozen=True, kw_only=True)
class NLSB(PotentialMethod):
    """For each interval, the SDE of least Lagrangian L = ½|b|² − density × U + ½ velocity_weight × |b − u|².

    U is the log density, for each axis, of a mixture fitted to the interval's two snapshots, and u is the
    nearest of ``data.velocity``. The noise on each axis is a network too, which starts at σ.

    Parameters
    ----------
    action, penalty
        The weights of ∫ L dt and of the Hamilton-Jacobi-Bellman residual, beside the sum of the divergences.
        The course has length 1, and the cells a root mean square radius of 1.
    learn_noise
        False keeps σ.
    """

    name = "nlsb"
    citation = "Koshizuka and Sato 2023, ICLR"
    bibtex = cite("koshizuka2023")
    uses = PotentialMethod.uses | {"velocity"}
    presets: ClassVar[Presets] = {
        "smoke": SMOKE,
        "gate": GATE | {"n_steps": 12},
        "paper": FIXED
        | {"width": 32, "max_iter": 3000, "n_steps": 400, "learning_rate": 1e-3, "batch_size": 1000},
    }

    action: float = setting(0.003, checks.between(0))
    penalty: float = setting(0.003, checks.between(0))
    density: float = setting(0.3, checks.between(0))
    velocity_weight: float = setting(1.0, checks.between(0))
    learn_noise: bool = setting(True, checks.flag)

    def learn(self, course: Course, draws: Draws) -> Learned:
        dim, mixtures = course.dim, Mixtures(course, draws)
        potential, log_noise = Potential(draws, dim, self.width), TimeNetwork(draws, dim, 16, dim, 0.5)
        rows, measured = course.landmarks(_LANDMARKS), course.data.velocity
        pull, cells = 0.0 if measured is None else self.velocity_weight, draws.tensor(course.points(rows))
        velocities = None if measured is None else draws.tensor(measured[rows] * course.duration)

        def noise(x: Tensor, t: Any) -> Tensor:
            return course.sigma * (log_noise(x, t).exp() if self.learn_noise else torch.ones_like(x))

        def guide(x: Tensor) -> Any:
            return 0.0 if velocities is None else velocities[nearest_rows(x, cells)]

        def drift(x: Tensor, t: Any) -> Tensor:
            return (pull * guide(x) - potential.gradient(x, t)) / (1 + pull)

        def loss(draws: Draws, _: float) -> Tensor:
            ends, visited = course.some_ends(draws), []
            x = draws.tensor(course.points(np.concatenate([self.starts(course, draws, k - 1) for k in ends])))
            starts, stops = course.bounds(draws, ends, len(x) // len(ends))

            def kick(x: Tensor, t: Tensor) -> Tensor:
                visited.append(torch.cat([x, t], 1))
                return noise(x, t) * draws.normal(*x.shape)

            x = integrate(maruyama(kick), drift, x, starts, stops, steps_for(course.gaps.max(), self.n_steps))
            total = sum(
                self.misfit(course, draws, cloud, k)
                for k, cloud in zip(ends, x.chunk(len(ends)), strict=True)
            )
            # The integrals are taken at one random step of each path.
            x, t = torch.stack(visited)[draws.rng.integers(len(visited), size=len(x)), range(len(x))].split(
                dim, 1
            )
            (gradient, change), heading = potential.derivatives(x, t), drift(x, t)
            cost = (heading.square() + pull * (heading - guide(x)).square()).sum(1, keepdim=True) / 2
            cost = cost - self.density * mixtures.log_density(x, ends) / dim
            bending = potential.bending(x, t, noise(x, t), draws)
            running = self.action * cost + self.penalty * residual(gradient, change, bending, heading, cost)
            return total / len(ends) + (running * (stops - starts)).mean()

        return Learned(
            self.optimise([potential, log_noise] if self.learn_noise else [potential], loss, draws),
            drift,
            noise=noise if self.learn_noise else None,
            potential=lambda x, t: 2 * potential(x, t) / course.sigma**2,
        )


def residual(gradient: Tensor, change: Tensor, bending: Tensor, drift: Tensor, lagrangian: Tensor) -> Tensor:
    """|∂Φ/∂t + Σ (σ_i²/2) ∂²Φ/∂x_i² + L + b·∇Φ|."""
    return (change + bending / 2 + lagrangian + (drift * gradient).sum(1, keepdim=True)).abs()


class Mixtures:
    """For each interval, Gaussians with a variance for each axis, on k-means clusters of its snapshots."""

    def __init__(self, course: Course, draws: Draws) -> None:
        shape = (len(course.gaps), _COMPONENTS, course.dim)
        centres, variances, shares = np.zeros(shape), np.ones(shape), np.full(shape[:2], 1e-30)
        for k in range(shape[0]):
            x = course.points(np.concatenate([course.spread_out(k + j, _LANDMARKS) for j in (0, 1)]))
            found, member = k_means(x, _COMPONENTS, draws.rng)
            centres[k, : len(found)], shares[k, : len(found)] = found, np.bincount(member) / len(x)
            variances[k, : len(found)] = (
                means((x - found[member]) ** 2, member) + 0.1 * course.spread**2 / course.dim
            )
        levels = np.log(shares) - np.log(variances).sum(axis=2) / 2
        self.centres, self.variances, self.levels = (
            draws.tensor(m)[:, None] for m in (centres, variances, levels - levels.max())
        )

    def log_density(self, x: Tensor, ends: list[int]) -> Tensor:
        """But for a constant, of points in equal runs for the intervals before these snapshots."""
        which, x = [k - 1 for k in ends], x.view(len(ends), -1, 1, x.shape[1])
        logs = self.levels[which] - ((x - self.centres[which]).square() / self.variances[which]).sum(3) / 2
        return logs.logsumexp(2).view(-1, 1)
