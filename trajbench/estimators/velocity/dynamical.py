"""scVelo's dynamical model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from trajbench.core import checks
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.base import setting
from trajbench.estimators.references import cite
from trajbench.estimators.velocity.splicing import SplicingMethod, by_gene, solution
from trajbench.fits.fit import Solution
from trajbench.fits.kinetics import Kinetics
from trajbench.numerics.gene_loops import fit_genes, read_loops
from trajbench.numerics.moments import padded
from trajbench.numerics.neighbours import local_mean
from trajbench.numerics.spectrum import diffusion_space, time_from

_LEAST_LIKELIHOOD = 0.1
_NAMES = ("alpha", "beta", "gamma", "switch", "scaling", "likelihood")
_QUANTILES = (0.15, 0.2, 0.25, 0.3, 0.35)


@dataclass(frozen=True, kw_only=True)
class Dynamical(SplicingMethod):
    """For each gene, the loop of induction and repression nearest the cells, and each cell's place on it.

    Velocity is βu − γs at that place, averaged over neighbours. Each gene's time is stretched to a total of
    20, and pseudotime is a latent time that the genes share. With a root, a loop whose time runs against the
    order from it is penalised.

    Parameters
    ----------
    restraint
        How strongly each loop is held near its start. 0 is plain least squares.
    """

    name = "scvelo-dynamical"
    citation = "Bergen et al. 2020, Nature Biotechnology"
    bibtex = cite("bergen2020")
    outputs = SplicingMethod.outputs | {"gene_times"}

    restraint: float = setting(0.1, checks.between(0))

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        neighbours = self.neighbours(data)
        moments = self.moments(data, neighbours)
        columns, found = self.screened(moments)
        space = diffusion_space(moments.graph, rng)
        order = np.zeros(len(data)) if priors.root is None else time_from(space, priors.root)
        table = np.zeros((len(_NAMES), len(columns)))
        spliced, rates, times = np.empty((3, len(data), len(columns)), np.float32)

        def task(part: slice, block: Array) -> None:
            u, s = by_gene(moments, block, *moments.raw(block))
            loops, spreads, places, leads, likelihoods = fit_genes(u, s, order, self.restraint)
            # A cell takes the branch that it and its neighbours are nearer to, and their mean velocity.
            induced = by_gene(moments, block, padded(leads))[0] > 0
            speeds, clocks, table[:-1, part] = read_loops(loops, spreads, places, induced)
            rates[:, part] = moments.mean(padded(speeds))[:, : len(block)]
            spliced[:, part], times[:, part], table[-1, part] = s.T, clocks.T, likelihoods

        moments.by_blocks(task, columns)
        found = {**dict(zip(_NAMES, table, strict=True)), "r2": found["r2"]}
        kinetics = Kinetics(data, priors, moments, columns, spliced, rates, found, rng, space=space)
        time = _latent_time(times, found["likelihood"], kinetics.root, moments.graph)
        return solution(kinetics, neighbours, time, times)


def _latent_time(times: Array, likelihoods: Array, root: int, graph: Any) -> Array:
    """Each gene's time from the root's, wrapped round. Of five quantiles over genes, the two most even."""
    times = times[:, likelihoods >= min(_LEAST_LIKELIHOOD, np.median(likelihoods))]
    spans = times.max(axis=0)
    times -= times[root].copy()
    times += spans * (times < 0)
    times.sort(axis=1)
    shared = times[:, np.rint(np.multiply(_QUANTILES, times.shape[1] - 1)).astype(int)].T.astype(float)
    shared /= np.maximum(shared.max(axis=1, keepdims=True), 1e-30)
    uneven = np.square(np.sort(shared) - np.linspace(0, 1, shared.shape[1])).sum(axis=1)
    time = shared[np.argsort(uneven, kind="stable")[:2]].sum(axis=0)
    time = local_mean(graph, time)
    return (time - time.min()) / (np.ptp(time) or 1.0)
