"""CellRank with its velocity kernel."""

from dataclasses import dataclass, replace

import numpy as np

from trajbench.core import checks
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.estimators.base import Estimator, inner_method, setting
from trajbench.estimators.references import cite
from trajbench.estimators.snapshot import GraphMethod, joined
from trajbench.estimators.velocity.dynamical import Dynamical
from trajbench.fits.chain import CHAIN_OUTPUTS, MOST_MACROSTATES, Chain
from trajbench.fits.direct import Direct
from trajbench.fits.fit import Solution
from trajbench.numerics.moments import smoothed
from trajbench.numerics.neighbours import row_normalised
from trajbench.numerics.transitions import connectivity_kernel, velocity_kernel


@dataclass(frozen=True, kw_only=True)
class CellRankVelocity(GraphMethod):
    """A walk on the neighbour graph that favours steps along the RNA velocity, analysed by GPCCA.

    Parameters
    ----------
    velocity
        The estimator that gives the gene velocities.
    similarity, sharpness
        Steps are weighted by exp(sharpness × similarity). By default that makes the median similarity 1.
    connectivity
        The weight of the unbiased connectivity kernel in the walk.
    n_macrostates
        As in `cellrank-pseudotime`.
    """

    name = "cellrank-velocity"
    family = "markov"
    citation = "Lange et al. 2022, Nature Methods; Reuter et al. 2018"
    bibtex = cite("lange2022", "reuter2018")
    outputs = CHAIN_OUTPUTS
    needs = frozenset({"spliced", "unspliced"})

    velocity: Estimator = inner_method(Dynamical(), "gene_velocity")
    n_neighbours: int = setting(30, checks.whole(3, 1000))
    similarity: str = setting("correlation", checks.one_of("correlation", "cosine", "inner-product"))
    sharpness: float | None = setting(None, checks.positive)
    connectivity: float = setting(0.2, checks.between(0, 1))
    n_macrostates: int | None = setting(None, checks.whole(1, MOST_MACROSTATES))

    @property
    def uses(self) -> frozenset[str]:  # type: ignore[override]
        return self.velocity.uses | self.velocity.needs | {"root", "terminal", "n_states"}

    def why_not(self, data: Snapshots, priors: Priors) -> str | None:
        pooled = f"needs velocities, which {self.velocity.name} does not give without times"
        return (
            super().why_not(data, priors)
            or self.velocity.why_not(data, priors)
            or (pooled if self.velocity.min_times else None)
        )

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        inner, neighbours = self.velocity.fit(data, priors, rng), self.neighbours(data)
        rates, graph = inner.gene_velocity(), neighbours.union()
        genes = np.flatnonzero(rates.any(axis=0)) if rates.any() else np.arange(1)
        rates = rates[:, genes]
        spliced = smoothed(data.spliced, genes, graph)
        unbiased = self.connectivity * connectivity_kernel(neighbours.fuzzy())
        walks = velocity_kernel(graph, spliced, rates, self.similarity, self.sharpness), row_normalised(graph)
        walk, plain = ((1 - self.connectivity) * each + unbiased for each in walks)
        chain = Chain(data, priors, walk, rng, self.n_macrostates, plain)
        chosen = chain.diagnostics(**{**inner.diagnostics.chosen, **joined(neighbours).chosen}).chosen
        parts = [Direct(pseudotime=inner.pseudotime())] if "pseudotime" in inner.offers else []
        return Solution([*parts, chain], "direction", diagnostics=replace(inner.diagnostics, chosen=chosen))
