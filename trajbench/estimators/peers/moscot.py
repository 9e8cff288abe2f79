"""The authors' moscot package."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from trajbench.core import checks
from trajbench.core.diagnostics import Diagnostics
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.estimators.base import Estimator, setting
from trajbench.estimators.peers import Peer, quietly
from trajbench.estimators.transport.moscot import Moscot
from trajbench.estimators.transport.pairwise import chained, intervals
from trajbench.fits.fit import Solution
from trajbench.numerics.plans import DensePlan


@dataclass(frozen=True, kw_only=True)
class PeerMoscot(Peer, Estimator):
    """The authors' TemporalProblem, with their defaults. It has `moscot`'s settings, and `rank`."""

    name = "peer:moscot"
    package = "moscot"
    citation, bibtex, outputs, uses = Moscot.citation, Moscot.bibtex, Moscot.outputs, Moscot.uses

    epsilon: float = setting(1e-3, checks.positive)
    tau_a: float = setting(1.0, checks.positive)
    tau_b: float = setting(1.0, checks.positive)
    rank: int | None = setting(None, checks.count)
    n_components: int = setting(30, checks.count)
    tol: float = setting(1e-3, checks.positive)
    max_iter: int = setting(2000, checks.count)

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        with quietly():
            import anndata
            from moscot.problems.time import TemporalProblem

            cells, sizes = anndata.AnnData(data.x.copy()), [len(cloud) for cloud in data.clouds]
            sources = [
                *(pair.factors / pair.factors.sum() for pair in intervals(data, priors)),
                np.ones(sizes[-1]),
            ]
            cells.obs["step"] = np.repeat(np.arange(len(sizes)), sizes)
            cells.obs["a"], cells.obs["b"] = np.concatenate(sources), 1 / np.repeat(sizes, sizes)
            space = {"xy_callback": "local-pca", "xy_callback_kwargs": {"n_comps": self.n_components}}
            problem = TemporalProblem(cells).prepare(
                "step",
                a="a",
                b="b",
                **(space if data.dim > self.n_components else {"joint_attr": {"attr": "X"}}),
            )
            problem = problem.solve(
                self.epsilon,
                self.tau_a,
                self.tau_b,
                self.rank or -1,
                threshold=self.tol,
                max_iterations=self.max_iter,
            )
        plans = []
        for pair in pairwise(range(len(sizes))):
            found = problem[pair].solution
            plans.append(DensePlan(np.asarray(found.transport_matrix)))
            plans[-1].diagnostics = Diagnostics(bool(found.converged))
        return chained(data, priors, plans, None, "flow")
