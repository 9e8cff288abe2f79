"""The authors' moscot package, on slices."""

from dataclasses import dataclass

import numpy as np

from trajbench.core import checks
from trajbench.core.diagnostics import Diagnostics
from trajbench.core.priors import Priors
from trajbench.estimators.base import setting
from trajbench.estimators.peers import Peer, quietly
from trajbench.estimators.spatial.moscot_spatiotemporal import MoscotSpatiotemporal, source_masses
from trajbench.estimators.spatial.slices import Slice, components
from trajbench.numerics.plans import DensePlan, Plan


@dataclass(frozen=True, kw_only=True)
class PeerSpatiotemporal(Peer, MoscotSpatiotemporal):
    """The authors' SpatioTemporalProblem, with their defaults and the settings of `moscot-spatiotemporal`."""

    name, package = "peer:moscot-spatiotemporal", "moscot"

    tol: float = setting(1e-3, checks.positive)
    max_iter: int = setting(50, checks.whole(5))

    def couple(self, first: Slice, second: Slice, priors: Priors, rng: np.random.Generator) -> Plan:
        with quietly():
            import anndata
            from moscot.problems.spatiotemporal import SpatioTemporalProblem

            cells = anndata.AnnData(np.vstack(components(first, second, self.n_components)))
            cells.obsm["spatial"] = np.vstack([first.z, second.z])
            cells.obs["step"] = np.repeat([0, 1], [len(first), len(second)])
            cells.obs["mass"] = np.append(
                source_masses(first, second, priors), np.full(len(second), 1 / len(second))
            )
            problem = SpatioTemporalProblem(cells).prepare(
                "step", joint_attr={"attr": "X"}, a="mass", b="mass"
            )
            found = problem.solve(
                self.alpha,
                self.epsilon,
                self.tau_a,
                self.tau_b,
                threshold=self.tol,
                max_iterations=self.max_iter,
            )[0, 1].solution
        plan = DensePlan(np.asarray(found.transport_matrix))
        plan.diagnostics = Diagnostics(bool(found.converged))
        return plan
