"""What the methods that need all cells in one frame have in common."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from trajbench.core import checks
from trajbench.core.diagnostics import Diagnostics
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.base import Estimator, inner_method, setting
from trajbench.estimators.spatial.rigid_ot import RigidOT
from trajbench.estimators.spatial.slices import too_thin
from trajbench.numerics.neighbours import Neighbours


@dataclass(frozen=True, kw_only=True)
class Aligning(Estimator):
    """A method that first brings several slices into one frame. Cells without times are one slice.

    Parameters
    ----------
    aligner
        The estimator that does so. By default `rigid-ot`.
    align
        False says that the slices are in one frame already.
    """

    family = "spatial"
    own_uses: ClassVar[frozenset[str]] = frozenset()

    aligner: Estimator | None = inner_method(None, "aligned")
    align: bool = setting(True, checks.flag)

    @property
    def uses(self) -> frozenset[str]:  # type: ignore[override]
        return self.own_uses | (self.aligner.uses | self.aligner.needs if self.aligner else set())

    def why_not(self, data: Snapshots, priors: Priors) -> str | None:
        return super().why_not(data, priors) or too_thin(data)

    def positions(
        self, data: Snapshots, priors: Priors, rng: np.random.Generator
    ) -> tuple[Array, Diagnostics]:
        assert data.spatial is not None
        if not self.align or len(data.times) < 2:
            return data.spatial, Diagnostics()
        fit = (self.aligner or RigidOT()).fit(data, priors, rng)
        return fit.aligned(), fit.diagnostics


def after(aligning: Diagnostics, own: Diagnostics) -> Diagnostics:
    """A method's record, with what its aligner has to add."""
    return replace(
        own, converged=own.converged and aligning.converged, chosen={**aligning.chosen, **own.chosen}
    )


def neighbours_in_space(data: Snapshots, n_neighbours: int) -> Array:
    """(cells, n_neighbours) rows within each cell's own slice. They repeat if it has fewer."""
    assert data.spatial is not None
    found = np.empty((len(data), n_neighbours), np.intp)
    for rows in data.slices:
        near = Neighbours.of(data.spatial[rows], n_neighbours + 1).rows
        found[rows] = rows[near[:, np.arange(n_neighbours) % near.shape[1]]]
    return found


def on_rows(rows: Array, values: Any) -> Any:
    """The sparse (cells, cells) matrix with these values at each cell's `rows`."""
    cells = np.repeat(np.arange(len(rows)), rows.shape[1])
    return sparse.csr_array(
        (np.broadcast_to(values, rows.shape).ravel(), (cells, rows.ravel())), (len(rows),) * 2
    )


def unit_speed(vectors: Array) -> Array:
    """Directions, with a root mean square length of 1."""
    return vectors / (np.sqrt(np.square(vectors).sum(axis=1).mean()) or 1.0)
