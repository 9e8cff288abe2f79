"""Spateo's morphometric field."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy import sparse

from trajbench.core import checks
from trajbench.core.diagnostics import Diagnostics
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.base import setting
from trajbench.estimators.references import cite
from trajbench.estimators.spatial.aligning import Aligning, after
from trajbench.estimators.spatial.paste import PASTE
from trajbench.estimators.spatial.slices import Slice
from trajbench.fits.fit import Solution
from trajbench.fits.masses import interval_of
from trajbench.fits.tissue import SPACE_OUTPUTS
from trajbench.numerics.distances import nearest, usual_length
from trajbench.numerics.kernel_fields import KernelField, best_sharpness, fit_field, log_ball
from trajbench.numerics.plans import SparsePlan
from trajbench.numerics.sampling import resample, spread_rows
from trajbench.numerics.threads import serial_blas


@dataclass(frozen=True, kw_only=True)
class Spateo(Aligning):
    """A smooth field in space for each interval, fitted to the steps from each cell to its best match.

    The matches are `paste`'s, with its `alpha` and `max_cells`, from a start in the aligned frame. The field
    is `dynamo`'s, with its `n_centres` and `penalty`.
    """

    name = "spateo"
    citation = "Qiu et al. 2024, Cell"
    bibtex = cite("qiu2024")
    outputs = SPACE_OUTPUTS | {"migration_field"}
    needs, own_uses = frozenset({"spatial"}), frozenset({"counts"})

    alpha: float = setting(0.5, checks.between(0, 1))
    max_cells: int = setting(5000, checks.whole(10, 30_000))
    n_centres: int = setting(100, checks.whole(2, 5000))
    penalty: float = setting(3.0, checks.positive)
    tol: float = setting(1e-3, checks.positive)
    max_iter: int = setting(500, checks.count)

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        positions, aligning = self.positions(data, priors, rng)
        slices = [Slice.of(data, k, self.max_cells) for k in range(len(data.times))]
        with serial_blas():
            matches = [self._matched(*pair, positions) for pair in pairwise(slices)]
            found = [
                self.field(positions[rows], (positions[ends] - positions[rows]) / gap)
                for (rows, ends), gap in zip(matches, np.diff(data.times), strict=True)
            ]
        fields, records = zip(*found, strict=True)
        part = _Morphometric(data, positions, fields, matches)
        return Solution([part], "flow", diagnostics=after(aligning, Diagnostics.combine(records)))

    def field(self, z: Array, steps: Array) -> tuple[KernelField, Diagnostics]:
        centres = np.array(list(dict.fromkeys(map(tuple, z[spread_rows(len(z), self.n_centres)]))))
        if (speed := usual_length(steps)) < 1e-9:
            return KernelField(centres, 1.0, np.zeros_like(centres)), Diagnostics()
        steps = steps / speed
        sharpness = best_sharpness(z, steps, centres, self.penalty)
        found, _, record = fit_field(
            z, steps, centres, sharpness, self.penalty, log_ball(steps), self.tol, self.max_iter
        )
        return replace(found, weights=found.weights * speed), record

    def _matched(self, first: Slice, second: Slice, positions: Array) -> tuple[Array, Array]:
        n, closest = len(first), nearest(positions[first.rows], positions[second.rows])
        start = SparsePlan(sparse.csr_array((np.ones(n), closest, np.arange(n + 1)), (n, len(second))))
        plan = PASTE(alpha=self.alpha).descend(first, second, start)
        assert isinstance(plan, SparsePlan)
        return first.rows, second.rows[plan.matrix.argmax(axis=1).ravel()]


@dataclass(frozen=True, eq=False)
class _Morphometric:
    data: Snapshots
    positions: Array
    fields: tuple[KernelField, ...]
    matches: list[tuple[Array, Array]]

    def aligned(self) -> Array:
        return self.positions

    def migration(self) -> Array:
        """The last slice has the velocity with which the nearest cell arrives there."""
        clouds = [self.positions[rows] for rows in self.data.rows_by_time]
        ahead = [field(cloud) for field, cloud in zip(self.fields, clouds, strict=False)]
        arrivals = clouds[-2] + ahead[-1] * np.diff(self.data.times)[-1]
        return self.data.in_row_order([*ahead, ahead[-1][nearest(clouds[-1], arrivals)]])

    def migration_field(self, t: float) -> tuple[KernelField, Array]:
        """The field, and the positions that it was fitted at."""
        k = interval_of(self.data.times, t)[0]
        return self.fields[k], self.positions[self.data.rows_by_time[k]]

    def tissue(self, t: float, n: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Cells go straight along the step that the field gives them, and their x towards their match's."""
        k, fraction = interval_of(self.data.times, t)
        rows, ends = np.array(self.matches[k])[:, resample(np.ones(len(self.matches[k][0])), n, rng)]
        z, x = self.positions[rows], self.data.x
        return x[rows] + fraction * (x[ends] - x[rows]), z + (t - self.data.times[k]) * self.fields[k](z)
