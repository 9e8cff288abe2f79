"""The kinetics part: gene velocities, and the chain, order and fates that follow from them."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from trajbench.core import checks
from trajbench.core.diagnostics import Diagnostics
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.fits.chain import CHAIN_OUTPUTS, Chain
from trajbench.numerics.moments import Moments
from trajbench.numerics.neighbours import row_normalised
from trajbench.numerics.spectrum import diffusion_space, time_from
from trajbench.numerics.stages import lead_of_unspliced, starting_cell
from trajbench.numerics.transitions import velocity_kernel

KINETICS_OUTPUTS = CHAIN_OUTPUTS | {"gene_velocity", "gene_parameters"}
_WEAK = 0.25


class Kinetics:
    """ds/dt for some genes. Its velocities in x are only a "direction".

    Parameters
    ----------
    moments, columns
        The smoothed data, and the places among its genes of those that were fitted.
    spliced, rates
        (cells, columns): smoothed spliced RNA, and its rate of change.
    parameters
        Values by name for each of them.
    sharpness, roots, similarity
        The walk is exp(sharpness × similarity of a step and the velocity), perhaps on signed square roots.
    space, root
        `diffusion_space` of the graph, and the cell at which the method starts its own time, if known.
    """

    def __init__(
        self,
        data: Snapshots,
        priors: Priors,
        moments: Moments,
        columns: Array,
        spliced: Array,
        rates: Array,
        parameters: Mapping[str, Array],
        rng: np.random.Generator,
        sharpness: float = 10.0,
        roots: bool = False,
        space: Array | None = None,
        root: int | None = None,
        similarity: str = "correlation",
    ) -> None:
        self.data, self.rates, self.parameters = data, rates, parameters
        self.fitted = moments.genes[columns]
        walk = velocity_kernel(moments.graph, spliced, rates, similarity, sharpness, roots)
        self.chain = Chain(data, priors, walk, rng, graph=moments.graph)

        space = diffusion_space(moments.graph, rng) if space is None else space
        root = priors.root if root is None else root
        self.root = starting_cell(space, spliced, rates) if root is None else root
        self._order, self._moments, self._columns = time_from(space, self.root), moments, columns
        self._walk_order = WalkOrder(walk, self.root, rng)

    def diagnostics(
        self, time: Array | None = None, has_unspliced: bool = True, **chosen: float
    ) -> Diagnostics:
        """With the support for the method's own `time`, or else for the order from the root."""
        if has_unspliced:
            order = self._order if time is None else time
            chosen["direction_support"] = lead_of_unspliced(self._moments, self._columns, order)
        if self.chain.n_macrostates:
            chosen |= self.chain.diagnostics().chosen
        names = np.arange(self._moments.n_genes) if self.data.gene_names is None else self.data.gene_names
        return Diagnostics(
            chosen=chosen,
            unfitted_genes=tuple(np.delete(names, self.fitted).tolist()),
            weak_direction=chosen.get("direction_support", 1) < _WEAK,
        )

    def gene_velocity(self) -> Array:
        return self.for_all_genes(self.rates)

    def gene_parameters(self) -> tuple[Array, list[str], Array]:
        return np.column_stack([*self.parameters.values()]), list(self.parameters), self.fitted

    def velocity(self) -> Array:
        """The walk's, averaged over neighbours."""
        return row_normalised(self._moments.graph) @ self.chain.velocity()

    def pseudotime(self) -> Array:
        return self._walk_order.pseudotime()

    def for_all_genes(self, values: Array) -> Array:
        """With 0 for the genes that were not fitted."""
        n_cells, n_genes = self._moments.n_cells, self._moments.n_genes
        checks.require_memory(12 * n_cells * n_genes, "A value for each cell and gene", "Fit fewer genes.")
        out = np.zeros((n_cells, n_genes), np.float32)
        out[:, self.fitted] = values
        return out


class WalkOrder:
    """The diffusion distance from the root on a walk made symmetric, as scVelo has it."""

    def __init__(self, walk: Any, root: int, rng: np.random.Generator) -> None:
        self._walk, self._root, self._rng = walk, root, rng.spawn(1)[0]

    def pseudotime(self) -> Array:
        return self._time

    @cached_property
    def _time(self) -> Array:
        return time_from(diffusion_space(self._walk + self._walk.T, self._rng), self._root)
