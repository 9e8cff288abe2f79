"""The authors' CellRank package."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from trajbench.core import checks
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.base import setting
from trajbench.estimators.markov.cellrank_pseudotime import CellRankPseudotime
from trajbench.estimators.peers import Peer, quietly
from trajbench.estimators.peers.scanpy import with_pseudotime
from trajbench.estimators.snapshot import GraphMethod
from trajbench.fits.direct import Direct
from trajbench.fits.fit import Solution


@dataclass(frozen=True, kw_only=True)
class PeerCellRank(Peer, GraphMethod):
    """CellRank's pseudotime kernel on scanpy's graph and DPT, and its fates, without PETSc.

    Without terminal cells it runs GPCCA, whose Schur decomposition is dense.

    Parameters
    ----------
    solver
        Their default is "gmres". "direct" is a sparse LU.
    """

    name = "peer:cellrank"
    package = "cellrank"
    citation, bibtex = CellRankPseudotime.citation, CellRankPseudotime.bibtex
    outputs = frozenset({"fates"})
    uses = frozenset({"terminal", "n_states"})

    scheme: str = setting("hard", checks.one_of("hard", "soft"))
    solver: str = setting("gmres", checks.one_of("gmres", "direct"))

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        if priors.terminal is None:
            checks.require_memory(
                32 * len(data) ** 2, "CellRank's Schur decomposition", "Use cellrank-pseudotime."
            )
        cells = with_pseudotime(self.space(data), priors.root, self.n_neighbours)
        with quietly():
            import cellrank

            kernel = cellrank.kernels.PseudotimeKernel(cells, "dpt_pseudotime")
            kernel.compute_transition_matrix(self.scheme, show_progress_bar=False)
        return Solution([Direct(fates=fates_of(kernel, priors, self.solver))])


def fates_of(kernel: Any, priors: Priors, solver: str) -> tuple[Array, list[str]]:
    with quietly():
        import cellrank

        model = cellrank.estimators.GPCCA(kernel)
        if priors.terminal is None:
            model.compute_schur(method="brandts")
            model.compute_macrostates(priors.n_states).predict_terminal_states()
        else:
            names = kernel.adata.obs_names
            model.set_terminal_states(
                {f"s{k}": names[rows] for k, rows in enumerate(priors.terminal.values())}
            )
        model.compute_fate_probabilities(solver=solver, use_petsc=False, show_progress_bar=False)
    found = model.fate_probabilities
    if priors.terminal is not None:
        found = found[[f"s{k}" for k in range(len(priors.terminal))]]
    table = np.maximum(np.array(found.X), 0)
    return table / table.sum(axis=1, keepdims=True), list(priors.terminal or found.names)
