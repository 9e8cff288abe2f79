"""What the methods that couple each slice to the next have in common."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import softmax

from trajbench.core import checks
from trajbench.core.diagnostics import Diagnostics
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.base import Estimator, setting
from trajbench.fits.couplings import Couplings, Support
from trajbench.fits.fit import Solution
from trajbench.fits.tissue import TISSUE_OUTPUTS, Tissue, with_positions
from trajbench.numerics.bilinear import Cost
from trajbench.numerics.distances import nearest
from trajbench.numerics.gromov import Structure
from trajbench.numerics.plans import Plan, ProductPlan, SparsePlan
from trajbench.numerics.preprocessing import reduced
from trajbench.numerics.procrustes import moved, pose, procrustes
from trajbench.numerics.sampling import spread_rows
from trajbench.numerics.search import leaf_order
from trajbench.numerics.threads import serial_blas

_LEAST_CELLS, _STRATA, _MOST_GENES, _PSEUDOCOUNT = 3, 128, 2000, 0.01


def too_thin(data: Snapshots) -> str | None:
    """Why the slices cannot be placed."""
    assert data.spatial is not None
    for k, rows in enumerate(data.slices):
        where = f"the slice at time {data.times[k]:g}" if len(data.times) else "the slice"
        if len(rows) < _LEAST_CELLS:
            return f"needs at least {_LEAST_CELLS} cells in each slice, but {where} has {len(rows)}"
        if not np.ptp(data.spatial[rows], axis=0).any():
            return f"needs positions, but all the cells of {where} are in one place"
    return None


@dataclass(frozen=True, eq=False)
class Slice:
    """The `rows` that stand for one time, in an order in which any stride spreads over the tissue.

    `z` are their positions, in a frame that does not depend on the given one. `turn` leads there from that,
    or for a slice that has been aligned, from the common frame.
    """

    data: Snapshots
    time: float
    rows: Array
    z: Array
    turn: Array

    @classmethod
    def of(cls, data: Snapshots, k: int, most: int) -> Slice:
        assert data.spatial is not None
        rows = data.rows_by_time[k]
        z = moved(data.spatial[rows], motion := pose(data.spatial[rows]))
        z = z.astype(np.float32)  # which drops the last trace of the given frame
        chosen = leaf_order(z.T.copy(), max(8, len(rows) // _STRATA))[spread_rows(len(rows), most)]
        return cls(data, data.times[k], rows[chosen], z[chosen].astype(float), motion[0])

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def x(self) -> Array:
        return self.data.x[self.rows]

    def distances(self, rank: int) -> Structure:
        return Structure.of(lambda rows: cdist(self.z[rows], self.z), len(self), spread_rows(len(self), rank))


def components(first: Slice, second: Slice, most: int) -> list[Array]:
    """x, or with more features than `most`, that many principal components of the two slices."""
    return np.split(reduced(np.vstack([first.x, second.x]), most), [len(first)])


def profiles(first: Slice, second: Slice) -> list[Array] | None:
    """Each cell's shares of the 2,000 genes with most counts, if there are counts."""
    if (counts := first.data.counts) is None:
        return None
    both = counts[np.concatenate([first.rows, second.rows])]
    both = both[:, np.argsort(-both.sum(axis=0), kind="stable")[:_MOST_GENES]]
    both = np.maximum(checks.finite("counts", both), 0) + _PSEUDOCOUNT
    return np.split(both / both.sum(axis=1, keepdims=True), [len(first)])


def independent(first: Slice, second: Slice) -> Plan:
    return ProductPlan(*(np.full(len(side), 1 / len(side)) for side in (first, second)))


def by_mean(cost: Cost) -> Cost:
    return cost * (1 / mean) if (mean := cost.mean()) > 1e-12 else cost


@dataclass(frozen=True, kw_only=True)
class SliceCoupling(Estimator):
    """A plan between each two slices, and the rigid motion that best fits it.

    Parameters
    ----------
    max_cells
        The most cells of a slice, spread evenly over it, that enter a plan. All are aligned, and each of the
        others has the future of the nearest of those.
    """

    family = "spatial"
    outputs = TISSUE_OUTPUTS
    needs = frozenset({"spatial"})

    max_cells: int = setting(5000, checks.whole(10, 30_000))
    max_iter: int = setting(200, checks.count)

    @abstractmethod
    def couple(self, first: Slice, second: Slice, priors: Priors, rng: np.random.Generator) -> Plan:
        """The plan between two slices."""

    def why_not(self, data: Snapshots, priors: Priors) -> str | None:
        return super().why_not(data, priors) or too_thin(data)

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        assert data.spatial is not None
        slices = [Slice.of(data, k, self.max_cells) for k in range(len(data.times))]
        positions, plans, turn = data.spatial.copy(), [], np.eye(data.spatial.shape[1])
        with serial_blas():
            for (first, second), rows in zip(pairwise(slices), data.rows_by_time[1:], strict=True):
                plans.append(
                    plan := self.couple(replace(first, turn=first.turn @ turn.T), second, priors, rng)
                )
                origins = plan.T.expect(positions[first.rows])
                motion = procrustes(positions[second.rows], origins, softmax(plan.T.log_row_mass))
                positions[rows], turn = moved(positions[rows], motion), motion[0]
        joint = with_positions(data, positions)
        supports = [_support(joint, k, s.rows, plans) for k, s in enumerate(slices)]
        part = Couplings(joint, priors, plans, supports=supports, fate_axes=slice(data.dim))
        records = [plan.diagnostics for plan in plans]
        counted = {name: sum(record.chosen[name] for record in records) for name in records[0].chosen}
        return Solution(
            [Tissue(part, positions)],
            "flow",
            diagnostics=replace(Diagnostics.combine(records), chosen=counted),
        )


def _support(joint: Snapshots, k: int, chosen: Array, plans: list[Plan]) -> Support:
    """The cells that have one stand-in share its mass in the next plan."""
    rows, points = joint.rows_by_time[k], joint.x[chosen]
    stand_ins = np.empty(len(rows), np.intp) if len(chosen) == len(rows) else nearest(joint.clouds[k], points)
    stand_ins[np.searchsorted(rows, chosen)] = np.arange(len(chosen))
    masses = softmax(plans[k].log_row_mass) + 1e-300 if k < len(plans) else 1.0
    readout = sparse.csr_array(
        ((masses / np.bincount(stand_ins))[stand_ins], stand_ins, np.arange(len(rows) + 1)),
        (len(rows), len(chosen)),
    )
    return Support(points, np.zeros(len(chosen)), SparsePlan(readout))
