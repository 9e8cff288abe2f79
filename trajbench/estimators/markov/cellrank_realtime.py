"""CellRank with its real-time kernel."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from trajbench.core import checks
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.base import Estimator, inner_method, setting
from trajbench.estimators.references import cite
from trajbench.estimators.transport.moscot import Moscot
from trajbench.fits.chain import CHAIN_OUTPUTS, MOST_MACROSTATES
from trajbench.fits.fit import Solution
from trajbench.fits.layered_chain import LayeredChain
from trajbench.numerics.neighbours import Neighbours
from trajbench.numerics.preprocessing import reduced
from trajbench.numerics.transitions import connectivity_kernel


@dataclass(frozen=True, kw_only=True)
class CellRankRealTime(Estimator):
    """A walk that follows couplings to the last time and then diffuses among its cells, analysed by GPCCA.

    Parameters
    ----------
    transport
        The estimator that gives the couplings.
    connectivity
        The chance that a cell of an earlier time steps to a neighbour of its own time.
    n_neighbours, n_components, n_macrostates
        As in `cellrank-pseudotime`.
    """

    name = "cellrank-realtime"
    family = "markov"
    citation = "Weiler et al. 2024, Nature Methods; Klein et al. 2025; Reuter et al. 2018"
    bibtex = cite("weiler2024", "klein2025", "reuter2018")
    outputs = CHAIN_OUTPUTS - {"pseudotime"}

    transport: Estimator = inner_method(Moscot(), "coupling")
    connectivity: float = setting(0.0, checks.between(0, 0.9))
    n_neighbours: int = setting(15, checks.whole(3, 1000))
    n_components: int = setting(50, checks.count)
    n_macrostates: int | None = setting(None, checks.whole(1, MOST_MACROSTATES))

    @property
    def uses(self) -> frozenset[str]:  # type: ignore[override]
        return self.transport.uses | self.transport.needs | {"terminal", "n_states"}

    def why_not(self, data: Snapshots, priors: Priors) -> str | None:
        return super().why_not(data, priors) or self.transport.why_not(data, priors)

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        inner, x = self.transport.fit(data, priors, rng), reduced(data.x, self.n_components)
        layers = data.rows_by_time[0 if self.connectivity else -1 :]
        within = [self._within(x[rows]) for rows in layers]
        couplings = [inner.coupling(*pair) for pair in pairwise(data.times)]
        chain = LayeredChain(data, priors, couplings, within, self.connectivity, rng, self.n_macrostates)
        chosen = chain.diagnostics(
            **{k: v for k, v in inner.diagnostics.chosen.items() if k == "sigma"}
        ).chosen
        return Solution([chain], "direction", diagnostics=replace(inner.diagnostics, chosen=chosen))

    def _within(self, x: Array) -> Any:
        return (
            connectivity_kernel(Neighbours.of(x, self.n_neighbours).fuzzy())
            if len(x) > 1
            else sparse.eye_array(1, format="csr")
        )
