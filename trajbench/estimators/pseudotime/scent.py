"""SCENT's signalling entropy."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse.linalg import eigsh

from trajbench.core import checks
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.pseudotime.potency import NetworkPotency, OnNetwork, undirected
from trajbench.estimators.references import cite
from trajbench.fits.fit import Solution
from trajbench.numerics.entropies import entropy_rate, local_entropies


@dataclass(frozen=True, kw_only=True)
class SCENT(NetworkPotency):
    """The entropy rate of a walk on the gene network that steps to each neighbour by its expression.

    It is divided by the most that any walk can have, the log of the network's largest eigenvalue.
    """

    name = "scent"
    citation = "Teschendorff and Enver 2017, Nature Communications"
    bibtex = cite("teschendorff2017")
    outputs = NetworkPotency.outputs | {"gene_entropies"}

    def why_not(self, data: Snapshots, priors: Priors) -> str | None:
        if reason := super().why_not(data, priors):
            return reason
        has_choice = undirected(priors.network).sum(axis=1).max() >= 2
        return None if has_choice else "needs a network in which some gene has at least 2 links"

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        network = OnNetwork.of(data, priors)
        largest = eigsh(network.links, 1, which="LA", v0=network.links.sum(axis=1))[0][0]
        scores = network.by_cell(partial(entropy_rate, network=network.links)) / np.log(largest)
        return self.scored(data, scores, _Local(network, priors.network.shape[0]), n_genes=len(network.genes))


@dataclass(frozen=True, eq=False)
class _Local:
    network: OnNetwork
    n_genes: int

    def gene_entropies(self) -> Array:
        """0 for a gene outside the network's largest piece."""
        network, shape = self.network, (self.network.matrix.shape[0], self.n_genes)
        checks.require_memory(
            24 * shape[0] * shape[1], "An entropy for each cell and gene", "Fit fewer cells."
        )
        out = np.zeros(shape)
        out[:, network.genes] = network.by_cell(
            partial(local_entropies, network=network.links), len(network.genes)
        )
        return out
