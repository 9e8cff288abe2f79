"""CellRank with its pseudotime kernel."""

from dataclasses import dataclass

import numpy as np

from trajbench.core import checks
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.estimators.base import Estimator, inner_method, setting
from trajbench.estimators.pseudotime.dpt import DPT
from trajbench.estimators.references import cite
from trajbench.estimators.snapshot import GraphMethod, joined
from trajbench.fits.chain import CHAIN_OUTPUTS, MOST_MACROSTATES, Chain
from trajbench.fits.direct import Direct
from trajbench.fits.fit import Solution
from trajbench.numerics.neighbours import row_normalised
from trajbench.numerics.spectrum import diffusion_space, time_from
from trajbench.numerics.transitions import connectivity_kernel, hard_pseudotime_kernel, soft_pseudotime_kernel

_FINEST_STEP = 0.005


@dataclass(frozen=True, kw_only=True)
class CellRankPseudotime(GraphMethod):
    """A walk on the neighbour graph that is biased towards later pseudotime, analysed by GPCCA.

    Parameters
    ----------
    ordering
        The estimator that gives the pseudotime. By default ``dpt`` with ``symmetric=False``, on the same
        graph.
    scheme
        "hard" cuts edges into the past but for the share `kept` of a cell's strongest. "soft" multiplies an
        edge that goes back by Δt by 2 / (1 + exp(`steepness` Δt))^(1/`nu`).
    connectivity
        The weight of the unbiased connectivity kernel in the walk. By default 0, unless cells are so dense
        that the mean edge spans under 0.5% of pseudotime. The hard scheme would then make fates ever more
        certain, so enough is mixed in to hold its drift and noise in the same ratio.
    n_macrostates
        By default ``priors.n_states``, or else the number before the widest gap in the eigenvalues.
    """

    name = "cellrank-pseudotime"
    family = "markov"
    citation = "Weiler et al. 2024, Nature Methods; Lange et al. 2022; Reuter et al. 2018"
    bibtex = cite("weiler2024", "lange2022", "reuter2018")
    outputs = CHAIN_OUTPUTS
    needs = frozenset()

    ordering: Estimator | None = inner_method(None, "pseudotime")
    scheme: str = setting("hard", checks.one_of("hard", "soft"))
    kept: float = setting(0.3, checks.between(0, 1))
    steepness: float = setting(10.0, checks.positive)
    nu: float = setting(0.5, checks.positive)
    connectivity: float | None = setting(None, checks.between(0, 1))
    n_macrostates: int | None = setting(None, checks.whole(1, MOST_MACROSTATES))

    @property
    def uses(self) -> frozenset[str]:  # type: ignore[override]
        inner = self.ordering or DPT()
        return inner.uses | inner.needs | {"root", "terminal", "n_states"}

    def why_not(self, data: Snapshots, priors: Priors) -> str | None:
        inner = self.ordering or DPT()
        if reason := super().why_not(data, priors) or inner.why_not(data, priors):
            return reason
        if inner.min_times or "pseudotime" not in inner.offers(data, priors):
            return f"needs a pseudotime, which {inner.name} does not give for this input without its times"
        return None

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        neighbours = self.neighbours(data)
        graph = neighbours.fuzzy()
        if self.ordering is None:
            time = time_from(diffusion_space(graph, rng), priors.root)
        else:
            time = self.ordering.fit(data, priors, rng).pseudotime()
            time = (time - time.min()) / (np.ptp(time) or 1.0)
        if self.scheme == "hard":
            walk = hard_pseudotime_kernel(graph, time, self.kept)
        else:
            walk = soft_pseudotime_kernel(graph, time, self.steepness, self.nu)
        mixed = self.connectivity
        if mixed is None:
            step = np.abs(time[neighbours.rows] - time[:, None]).mean()
            mixed = float(np.clip(1 - step / _FINEST_STEP, 0, 1)) if self.scheme == "hard" else 0.0
        if mixed:
            unbiased = mixed * connectivity_kernel(graph)
            walk, graph = (1 - mixed) * walk + unbiased, (1 - mixed) * row_normalised(graph) + unbiased
        chain = Chain(data, priors, walk, rng, self.n_macrostates, graph)
        diagnostics = chain.diagnostics(**joined(neighbours, connectivity=mixed).chosen)
        return Solution([Direct(pseudotime=time), chain], "direction", diagnostics=diagnostics)
