"""Dynamo's vector field."""

from dataclasses import dataclass, replace

import numpy as np

from trajbench.core import checks
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.estimators.base import setting
from trajbench.estimators.fields.velocities import FIELD_OUTPUTS, Steady, VelocityConsumer, solution
from trajbench.estimators.references import cite
from trajbench.fits.direct import Direct
from trajbench.fits.fit import Solution
from trajbench.numerics.kernel_fields import KernelField, best_sharpness, fit_field, log_ball

_FEWEST, _MOST = 50, 400


@dataclass(frozen=True, kw_only=True)
class Dynamo(VelocityConsumer):
    """A sum of Gaussian bumps fitted to the velocities, of which some may be outliers (SparseVFC).

    Parameters
    ----------
    n_centres
        By default 5% of the cells, but from 50 to 400. Cells are drawn in proportion to their speed.
    bandwidth
        The h of exp(−|x − centre|²/h²). By default about the distance to the nearest fifth of the centres, or
        up to 2.5 times that if it predicts held-out cells better.
    penalty
        On the field's roughness, where velocities have a root mean square length of 1.
    outliers
        False trusts every velocity.
    """

    name = "dynamo"
    citation = "Qiu et al. 2022, Cell"
    bibtex = cite("qiu2022")
    outputs = FIELD_OUTPUTS | {"inliers"}

    n_centres: int | None = setting(None, checks.whole(2, 10_000))
    bandwidth: float | None = setting(None, checks.positive, length=1)
    penalty: float = setting(3.0, checks.positive)
    outliers: bool = setting(True, checks.flag)
    tol: float = setting(1e-4, checks.positive)
    max_iter: int = setting(500, checks.count)

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        given = self.velocities(data, priors, rng)
        vectors, distinct = given.vectors / given.speed, np.unique(data.x, axis=0, return_index=True)[1]
        speeds = np.linalg.norm(vectors, axis=1)
        size = min(self.n_centres or min(max(len(data) // 20, _FEWEST), _MOST), len(distinct))
        checks.require_memory(24 * size * len(data), f"A field with {size} centres", "Lower n_centres.")
        chances = speeds[distinct] + 1e-6
        centres = data.x[rng.choice(distinct, size, replace=False, p=chances / chances.sum())]
        sharpness = (
            self.bandwidth**-2 if self.bandwidth else best_sharpness(data.x, vectors, centres, self.penalty)
        )
        found, inliers, record = fit_field(
            data.x,
            vectors,
            centres,
            sharpness,
            self.penalty,
            log_ball(vectors) if self.outliers else None,
            self.tol,
            self.max_iter,
        )
        field = KernelField(centres, sharpness, found.weights * given.speed)
        parts = Steady(field), Direct(inliers=inliers)
        record = replace(record, chosen={"n_centres": size, "bandwidth": sharpness**-0.5})
        return solution(data, priors, given, field(data.x), rng, *parts, record=record)
