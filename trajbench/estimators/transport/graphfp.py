"""GraphFP."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from trajbench.core import checks
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.base import Estimator, setting
from trajbench.estimators.references import cite
from trajbench.fits.fit import Solution
from trajbench.fits.masses import Masses
from trajbench.fits.type_chain import TYPE_OUTPUTS, TypeChain
from trajbench.numerics.clustering import k_means
from trajbench.numerics.graph_flow import LEAST_SHARE, GraphFlow

MAX_TYPES = 100
_PUBLISHED_BETA = 1e-3


@dataclass(frozen=True, kw_only=True)
class GraphFP(Estimator):
    """A Fokker-Planck equation on a graph of cell types, fitted to their proportions alone.

    `trajbench.numerics.graph_flow` states the objective. The types are the labels, or else k-means clusters.

    Parameters
    ----------
    n_types
        The number of clusters, where there are no labels.
    beta, fit_weight
        The paper's β and λ, both rates. By default 0.001 and 1,000 for each mean interval.
    pseudocount
        Cells added to each type at each time. With 0, as published, an unseen type is all but forbidden.
    n_steps
        Steps of the integrator in each interval.
    tol, max_iter
        It stops when a hundred iterations lower the objective by under the share `tol`, or after `max_iter`.
    """

    name = "graphfp"
    family = "transport"
    citation = "Jiang, Zhang and Wan 2022, PLoS Computational Biology"
    bibtex = cite("jiang2022")
    outputs = TYPE_OUTPUTS | {"mass"}
    uses = Estimator.uses | {"transitions"}

    n_types: int = setting(12, checks.count)
    beta: float | None = setting(None, checks.between(0), time=-1)
    fit_weight: float | None = setting(None, checks.positive, time=-1)
    pseudocount: float = setting(0.1, checks.between(0))
    n_steps: int = setting(10, checks.count)
    tol: float = setting(1e-2, checks.positive)
    max_iter: int = setting(5000, checks.count)

    def why_not(self, data: Snapshots, priors: Priors) -> str | None:
        if (n_types := self.n_types if data.labels is None else len(set(data.labels))) > MAX_TYPES:
            return f"takes at most {MAX_TYPES} cell types, but there are {n_types:,}"
        return super().why_not(data, priors)

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        if data.labels is None:
            types = k_means(data.x, self.n_types, rng)[1]
            names = [f"type {k + 1}" for k in range(types.max() + 1)]
        else:
            labels, types = np.unique(data.labels, return_inverse=True)
            names = labels.tolist()
        counts = np.array([np.bincount(types[rows], minlength=len(names)) for rows in data.rows_by_time])
        counts = counts + self.pseudocount
        steps = [np.linspace(*ends, self.n_steps, endpoint=False) for ends in pairwise(data.times)]
        gap = np.diff(data.times).mean()
        flow = GraphFlow(
            shares=np.maximum(counts / counts.sum(axis=1, keepdims=True), LEAST_SHARE),
            edges=_edges(names, priors),
            grid=np.append(steps, data.times[-1]),
            seen=self.n_steps * np.arange(len(data.times)),
            beta=_PUBLISHED_BETA / gap if self.beta is None else self.beta,
            weight=self.fit_weight or 1000 / gap,
        )
        noise = np.sum((len(names) - 1) / (2 * counts[1:].sum(axis=1)))  # the KL that sampling alone gives
        parameters, diagnostics = flow.fit(self.tol, self.max_iter, noise)
        chain = TypeChain(data, priors, names, types, flow.grid, *flow.run(parameters), parameters)
        return Solution([chain, Masses.of(data, priors)], "flow", diagnostics=diagnostics)


def _edges(names: list[str], priors: Priors) -> Array:
    """Every pair of types, unless the prior lists some."""
    edges = np.full((len(names), len(names)), priors.transitions is None)
    for pair in () if priors.transitions is None else priors.transitions:
        i, j = map(names.index, pair)
        edges[i, j] = edges[j, i] = True
    np.fill_diagonal(edges, False)
    return edges
