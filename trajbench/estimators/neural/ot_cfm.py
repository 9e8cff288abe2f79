"""Conditional flow matching on optimal transport pairs."""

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
class OTCFM(NeuralDynamics):
    """A flow regressed on the straight lines between cells that exact transport pairs.

    Parameters
    ----------
    batch_size
        The pairs in a step, from all the intervals.
    blur
        The sd of the noise around the lines. It is not a diffusion. By default a tenth of a snapshot's,
        or more where the cells are far apart.
    """

    name, kind = "ot-cfm", "flow"
    usual_seconds = 10.0
    citation = "Tong et al. 2024, Transactions on Machine Learning Research"
    bibtex = cite("tong2024cfm")
    presets: ClassVar[Presets] = {
        "smoke": SMOKE,
        "gate": GATE | {"patience": 60, "tol": 0.02},
        "paper": FIXED | {"learning_rate": 1e-4, "max_iter": 10_000, "batch_size": 512},
    }

    batch_size: int = own_default("batch_size", 256)
    patience: int = own_default("patience", 400)
    max_iter: int = own_default("max_iter", 20_000)
    tol: float = own_default("tol", 0.01)
    blur: float | None = setting(None, checks.between(0), length=1)

    def learn(self, course: Course, draws: Draws) -> Learned:
        bridges, flow = Bridges.between_snapshots(course, draws, 0.0), Regressor(course, draws, self.width)
        blur = course.tube if self.blur is None else self.blur

        def loss(draws: Draws, _: float) -> Tensor:
            at = bridges.draw(draws, self.batch_size, blur=blur)
            return at.error(flow(at.x, at.t), at.slope)

        return Learned(self.optimise([flow], loss, draws, floor=0.1), flow, chosen={"blur": blur})
