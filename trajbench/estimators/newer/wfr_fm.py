"""Flow matching on Wasserstein-Fisher-Rao geodesics."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from scipy.spatial.distance import cdist
from torch import Tensor

from trajbench.core import checks
from trajbench.core.types import Array
from trajbench.estimators.base import Presets, setting
from trajbench.estimators.neural.bridges import Bridges, Regressor, pairs_for_each
from trajbench.estimators.neural.course import Course
from trajbench.estimators.neural.dynamics import Learned
from trajbench.estimators.neural.method import GATE, SMOKE, NeuralDynamics
from trajbench.estimators.references import cite
from trajbench.estimators.trained import FIXED, own_default
from trajbench.numerics.networks import Draws
from trajbench.numerics.sampling import thin

_BLOCK = 500


@dataclass(frozen=True, kw_only=True)
class WFRFM(NeuralDynamics):
    """A flow and a growth rate, regressed on the geodesics between the pairs of an unbalanced plan.

    The population's size is ``priors.population``, or else constant.

    Parameters
    ----------
    batch_size
        The pairs in a step, from all the intervals.
    growth_cost
        δ² in the action ∫ (|v|² + δ² g²) p. By default δ is the cells' root mean square radius.
    blur
        The sd of the noise around the geodesics. By default a tenth of a snapshot's,
        or more where the cells are far apart.
    plan_steps
        Of majorisation and minimisation, for each plan.
    """

    name, family, kind = "wfr-fm", "newer", "flow"
    usual_seconds = 10.0
    citation = "Peng et al. 2026, ICLR"
    bibtex = cite("peng2026")
    outputs = NeuralDynamics.outputs | {"growth"}
    presets: ClassVar[Presets] = {
        "smoke": SMOKE | {"plan_steps": 20},
        "gate": GATE | {"patience": 60, "tol": 0.02, "plan_steps": 300},
        "paper": FIXED | {"width": 256, "learning_rate": 1e-3, "max_iter": 3000},
    }

    batch_size: int = own_default("batch_size", 256)
    patience: int = own_default("patience", 300)
    max_iter: int = own_default("max_iter", 20_000)
    tol: float = own_default("tol", 0.01)
    growth_cost: float | None = setting(None, checks.positive, length=2)
    blur: float | None = setting(None, checks.between(0), length=1)
    plan_steps: int = setting(1000, checks.count)

    def learn(self, course: Course, draws: Draws) -> Learned:
        reach = 2 * (self.growth_cost or 1.0) ** 0.5
        blur = course.tube if self.blur is None else self.blur
        pairs, logs = zip(
            *(self._pairs(course, draws, k, reach) for k in range(len(course.gaps))), strict=True
        )
        ways = Bridges(course, draws, pairs, logs)
        flow, growth = Regressor(course, draws, self.width), Regressor(course, draws, self.width, n_out=1)
        growth.layers[-1].bias = draws.parameter([np.log(course.masses[-1]) / growth.size])

        def loss(draws: Draws, _: float) -> Tensor:
            rows = draws.tensor(draws.rng.integers(len(ways.starts), size=self.batch_size))
            done, gap, start = draws.uniform(len(rows), 1), ways.gaps[rows], ways.starts[rows]
            step, v, g, mass = geodesic(ways.ends[rows] - start, ways.log_weights[rows, 1:], done, reach)
            x, t = start + step + blur * draws.normal(*start.shape), ways.times[rows] + done * gap
            errors = (flow(x, t) - v / gap).square().sum(1, keepdim=True) + (growth(x, t) - g / gap).square()
            return (mass * errors).sum() / mass.sum()

        record = self.optimise([flow, growth], loss, draws, floor=0.1)
        return Learned(record, flow, growth, chosen={"blur": blur})

    def _pairs(self, course: Course, draws: Draws, k: int, reach: float) -> tuple[tuple[Array, Array], Array]:
        """Starts and ends, and the log of each pair's mass at both."""
        import ot

        x, y = (course.points(course.spread_out(k + j, _BLOCK)) for j in (0, 1))
        a, b = np.full(len(x), 1 / len(x)), np.full(len(y), course.masses[k + 1] / course.masses[k] / len(y))
        cost = -2 * np.log(np.cos(np.minimum(cdist(x, y) / reach, np.pi / 2)) + 1e-5)
        plan = ot.unbalanced.mm_unbalanced(a, b, cost, 1.0, numItermax=self.plan_steps) + 1e-300
        leaving, arriving = a / plan.sum(axis=1), b / plan.sum(axis=0)
        i, j = np.divmod(thin((leaving[:, None] * plan).ravel(), pairs_for_each(course), draws.rng), len(y))
        return (x[i], y[j]), np.column_stack(
            [np.zeros(len(i)), np.log(arriving[j] / leaving[i]).clip(-20, 20)]
        )


def geodesic(step: Tensor, log_mass: Tensor, done: Tensor, reach: float) -> tuple[Tensor, ...]:
    """The displacement, velocity, growth rate and mass of a unit mass that ends `step` away with `log_mass`.

    With √mass as a radius and distance / `reach` as an angle, it moves along a straight line.
    """
    distance = step.norm(dim=1, keepdim=True).clamp(min=1e-12)
    slope = torch.polar((log_mass / 2).exp(), (distance / reach).clamp(max=np.pi / 2)) - 1
    point, way = 1 + done * slope, reach * step / distance
    return way * point.angle(), way * (slope / point).imag, 2 * (slope / point).real, point.abs().square()
