"""PRESCIENT."""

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
from trajbench.estimators.neural.potentials import PotentialMethod, shaken
from trajbench.estimators.references import cite
from trajbench.estimators.trained import FIXED
from trajbench.numerics.integrators import through
from trajbench.numerics.networks import Draws
from trajbench.numerics.time_networks import Potential


@dataclass(frozen=True, kw_only=True)
class PRESCIENT(PotentialMethod):
    """One potential for all times. Cells start from the first snapshot, and keep the growth they had there.

    Parameters
    ----------
    stationarity
        The weight of the term that makes the last snapshot look like a steady state.
    """

    name = "prescient"
    usual_seconds = 12.0
    citation = "Yeo, Saksena and Gifford 2021, Nature Communications"
    bibtex = cite("yeo2021")
    uses = PotentialMethod.uses | {"growth"}
    presets: ClassVar[Presets] = {
        "smoke": SMOKE,
        "gate": GATE | {"n_steps": 12},
        "paper": FIXED | {"width": 500, "max_iter": 2500, "n_steps": 40},
    }

    stationarity: float = setting(1e-4, checks.between(0))

    def learn(self, course: Course, draws: Draws) -> Learned:
        potential, rates = Potential(draws, course.dim, self.width, timed=False), course.priors.growth

        def drift(x: Tensor, t: Any) -> Tensor:
            return -potential.gradient(x, t)

        def loss(draws: Draws, _: float) -> Tensor:
            rows, ends, rule = self.starts(course, draws, 0), course.some_ends(draws), shaken(course, draws)
            times = [course.times[k] for k in (0, *ends)]
            logs = (
                np.zeros(len(rows)) if rates is None else (rates[rows] - rates[rows].max()) * course.duration
            )
            clouds = through(rule, drift, draws.tensor(course.points(rows)), times, self.n_steps)
            total = sum(
                self.misfit(course, draws, x, k, np.exp(logs * course.times[k]) + 1e-9)
                for k, x in zip(ends, clouds, strict=True)
            )
            last = course.batch(draws, -1, self.batch_size // 2)
            with torch.no_grad():
                later = through(rule, drift, last, [0.0, course.gaps[-1]], self.n_steps)[0]
            return total / len(ends) + self.stationarity * (potential(last, 0) - potential(later, 0)).mean()

        return Learned(
            self.optimise([potential], loss, draws),
            drift,
            potential=lambda x, t: 2 * potential(x, t) / course.sigma**2,
            start_rates=None if rates is None else rates[course.data.rows_by_time[0]],
        )
