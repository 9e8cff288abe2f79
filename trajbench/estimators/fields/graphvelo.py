"""GraphVelo."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from trajbench.core import checks
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.base import setting
from trajbench.estimators.fields.velocities import Velocities, VelocityConsumer, solution
from trajbench.estimators.references import cite
from trajbench.fits.chain import CHAIN_OUTPUTS
from trajbench.fits.fit import Solution
from trajbench.numerics.moments import smoothed
from trajbench.numerics.tangents import carried, coefficients


@dataclass(frozen=True, kw_only=True)
class GraphVelo(VelocityConsumer):
    """Each velocity as a sum Σ φ_j d_j of the steps to the cell's neighbours, which lies along the cells.

    The same φ then gives the velocity of every gene, and of anything else that is known for each cell.

    Parameters
    ----------
    fit_weight, agreement, ridge
        Of the squared error; of the cosine between φ and the steps' centred cosines with the velocity; and of
        |φ|². The root mean square step and velocity both have length 1, unless `rescale` is false.
    log_error
        Whether the first term is the log of the squared error.
    """

    name = "graphvelo"
    citation = "Chen et al. 2024, bioRxiv"
    bibtex = cite("chen2024graphvelo")
    outputs = CHAIN_OUTPUTS | {"velocity_of", "gene_velocity"}

    fit_weight: float = setting(1.0, checks.positive)
    agreement: float = setting(10.0, checks.between(0))
    ridge: float = setting(1.0, checks.positive)
    log_error: bool = setting(False, checks.flag)

    @property
    def uses(self) -> frozenset[str]:  # type: ignore[override]
        return super().uses | {"spliced"}

    def offers(self, data: Snapshots, priors: Priors) -> frozenset[str]:
        return self.outputs - ({"gene_velocity"} if data.spliced is None else set())

    def projection(self, given: Velocities) -> Any:
        """φ, as a sparse matrix."""
        rows = given.neighbours.rows
        length, speed = (given.step, given.speed) if self.rescale else (1.0, 1.0)
        weights = (self.fit_weight, self.agreement, self.ridge)
        phi = coefficients(given.states / length, given.vectors / speed, rows, *weights, self.log_error)
        return given.neighbours.directed(phi * speed / length)

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        phi = self.projection(given := self.velocities(data, priors, rng))
        return solution(data, priors, given, carried(phi, given.states), rng, Transfer(phi, data, given))


@dataclass(frozen=True, eq=False)
class Transfer:
    phi: Any
    data: Snapshots
    given: Velocities

    def velocity_of(self, values: Array) -> Array:
        return carried(self.phi, values)

    def gene_velocity(self) -> Array:
        assert self.data.spliced is not None
        n_cells, n_genes = self.data.spliced.shape
        checks.require_memory(32 * n_cells * n_genes, "A value for each cell and gene", "Fit fewer genes.")
        return carried(self.phi, smoothed(self.data.spliced, np.arange(n_genes), self.given.graph))
