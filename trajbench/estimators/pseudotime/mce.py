"""Markov-chain entropy."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from trajbench.core import checks
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.estimators.base import setting
from trajbench.estimators.pseudotime.potency import NetworkPotency, OnNetwork
from trajbench.estimators.references import cite
from trajbench.fits.fit import Solution
from trajbench.numerics.entropies import flow_entropy


@dataclass(frozen=True, kw_only=True)
class MCE(NetworkPotency):
    """The most entropy of a flow on the gene network and self-loops, with the expression as its law.

    It is divided by the log of the number of links, which is the most that any flow can have.

    Parameters
    ----------
    tol, max_iter
        The L1 marginal error to reach for each cell, and the most iterations for it.
    """

    name = "mce"
    citation = "Shi et al. 2020, Briefings in Bioinformatics"
    bibtex = cite("shi2020")

    tol: float = setting(1e-4, checks.positive)
    max_iter: int = setting(100_000, checks.count)

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        network = OnNetwork.of(data, priors)
        links = network.links.maximum(sparse.eye_array(len(network.genes))).tocsr()
        scores = network.by_cell(partial(flow_entropy, network=links, tol=self.tol, max_iter=self.max_iter))
        return self.scored(data, scores / np.log(max(links.nnz, 2)), n_genes=len(network.genes))
