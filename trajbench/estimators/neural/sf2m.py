"""Simulation-free score and flow matching."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from trajbench.core import checks
from trajbench.estimators.base import Presets, setting
from trajbench.estimators.neural.bridges import Bridges, Regressor
from trajbench.estimators.neural.course import Course
from trajbench.estimators.neural.dynamics import Learned
from trajbench.estimators.neural.method import GATE, SMOKE, NeuralDynamics
from trajbench.estimators.references import cite
from trajbench.estimators.trained import FIXED, own_default
from trajbench.numerics.networks import Draws


@dataclass(frozen=True, kw_only=True)
class SF2M(NeuralDynamics):
    """A flow and a score regressed on Brownian bridges between paired cells. The drift is v + (σ²/2) score.

    Parameters
    ----------
    batch_size
        The pairs in a step, from all the intervals.
    coupling
        "entropic" gives the Schrödinger bridge. "exact" is the authors' default.
    """

    name, kind = "sf2m", "drift"
    usual_seconds = 10.0
    citation = "Tong et al. 2024, AISTATS"
    bibtex = cite("tong2024sf2m")
    outputs = NeuralDynamics.outputs | {"flow"}
    needs = frozenset({"sigma"})
    presets: ClassVar[Presets] = {
        "smoke": SMOKE,
        "gate": GATE | {"patience": 60, "tol": 0.01},
        "paper": FIXED | {"learning_rate": 1e-4, "max_iter": 10_000, "batch_size": 512, "coupling": "exact"},
    }

    batch_size: int = own_default("batch_size", 256)
    patience: int = own_default("patience", 400)
    max_iter: int = own_default("max_iter", 20_000)
    n_steps: int = setting(32, checks.whole(1, 10_000))
    coupling: str = setting("entropic", checks.one_of("entropic", "exact"))

    def learn(self, course: Course, draws: Draws) -> Learned:
        sigma = course.sigma
        bridges = Bridges.between_snapshots(course, draws, sigma * (self.coupling == "entropic"))
        flow = Regressor(course, draws, self.width)
        score = Regressor(course, draws, self.width, course.dim / course.spread / 3)

        def loss(draws: Draws, _: float) -> Tensor:
            at = bridges.draw(draws, self.batch_size, sigma)
            # The score's error is weighted by sd², and then brought to the units of the flow's.
            noise = at.error(at.sd * score(at.x, at.t), -at.noise) * sigma**2 / course.gaps.mean()
            return at.error(flow(at.x, at.t), at.bridge_flow) + noise

        diagnostics = self.optimise([flow, score], loss, draws, floor=0.1)
        return Learned(diagnostics, lambda x, t: flow(x, t) + sigma**2 / 2 * score(x, t), flow=flow)
