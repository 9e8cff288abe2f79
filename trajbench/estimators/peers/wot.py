"""The authors' wot package."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from trajbench.core import checks
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.estimators.base import Estimator, setting
from trajbench.estimators.peers import Peer, quietly
from trajbench.estimators.transport.pairwise import chained
from trajbench.estimators.transport.wot import PUBLISHED_EPSILON, WaddingtonOT
from trajbench.fits.fit import Solution
from trajbench.numerics.plans import DensePlan


@dataclass(frozen=True, kw_only=True)
class PeerWOT(Peer, Estimator):
    """The authors' Waddington-OT, with their defaults. `tol` is their relative gap."""

    name = "peer:wot"
    package = "wot"
    citation, bibtex, outputs = WaddingtonOT.citation, WaddingtonOT.bibtex, WaddingtonOT.outputs
    uses = Estimator.uses | {"growth"}

    epsilon: float = setting(PUBLISHED_EPSILON, checks.positive)
    source_penalty: float = setting(1.0, checks.positive)
    target_penalty: float = setting(50.0, checks.positive)
    n_components: int = setting(30, checks.count)
    growth_iterations: int = setting(1, checks.count)
    tol: float = setting(1e-8, checks.positive)

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        with quietly():
            import anndata
            import wot

            cells = anndata.AnnData(data.x.copy())
            cells.obs["day"] = data.time
            cells.obs["cell_growth_rate"] = 1.0 if priors.growth is None else np.exp(priors.growth)
            model = wot.ot.OTModel(
                cells,
                epsilon=self.epsilon,
                lambda1=self.source_penalty,
                lambda2=self.target_penalty,
                local_pca=self.n_components if data.dim > self.n_components else 0,
                growth_iters=self.growth_iterations,
                tolerance=self.tol,
            )
            maps = [model.compute_transport_map(*pair).X for pair in pairwise(data.times)]
        return chained(data, priors, list(map(DensePlan, maps)), None)
