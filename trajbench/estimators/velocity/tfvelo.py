"""TFvelo."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy import sparse

from trajbench.core import checks
from trajbench.core.priors import Priors
from trajbench.core.snapshots import LAYERS, Snapshots
from trajbench.core.types import Array, Matrix, Seed
from trajbench.estimators.base import Presets, setting
from trajbench.estimators.references import cite
from trajbench.estimators.snapshot import GraphMethod
from trajbench.estimators.velocity.splicing import solution
from trajbench.fits.direct import Direct
from trajbench.fits.fit import Fit, Solution
from trajbench.fits.kinetics import KINETICS_OUTPUTS, Kinetics
from trajbench.numerics.ellipses import fit_target, phases
from trajbench.numerics.moments import Moments
from trajbench.numerics.sampling import spread_rows
from trajbench.numerics.spectrum import diffusion_space, time_from
from trajbench.numerics.stages import stage_of, stages
from trajbench.numerics.threads import run_pieces, serial_blas

_FITTED_CELLS = 1000
_NAMES = ("gamma", "intercept", "amplitude", "level", "loss")


@dataclass(frozen=True, kw_only=True)
class TFvelo(GraphMethod):
    """dy/dt = w·f + d − γy for each gene y and its regulators f in ``priors.network``, with y a sine in time.

    It reads total expression, and no splicing. Without a gene matrix, x is one.

    Parameters
    ----------
    signed
        Whether a weight must have its sign in the network. By default, if the network has a negative entry.
    n_regulators
        The most for one gene, by their correlation with it.
    bound
        On the weights, where genes have variance 1.
    worst_loss
        Genes that fit worse are dropped, but the best fifth is always kept.
    """

    name, family = "tfvelo", "velocity"
    citation = "Li, Pan, Yuan and Shen 2024, Nature Communications"
    bibtex = cite("li2024tfvelo")
    outputs = KINETICS_OUTPUTS | {"gene_times", "regulation"}
    needs, uses = frozenset({"network"}), frozenset({"root", "terminal", "n_states", *LAYERS})
    presets: ClassVar[Presets] = {"smoke": {"rounds": 2}, "gate": {"rounds": 4, "n_regulators": 20}}

    n_neighbours: int = setting(30, checks.whole(3, 1000))
    signed: bool | None = setting(None, checks.flag)
    n_regulators: int = setting(99, checks.count)
    bound: float = setting(20.0, checks.positive)
    rounds: int = setting(20, checks.count)
    worst_loss: float = setting(0.5, checks.positive)

    def why_not(self, data: Snapshots, priors: Priors) -> str | None:
        if reason := super().why_not(data, priors):
            return reason
        n_genes = (data.x if data.genes is None else data.genes).shape[1]
        if (size := priors.network.shape[0]) != n_genes:
            return f"needs a network of the data's {n_genes} genes, but it has {size}"
        return None if _links(priors).nnz else "needs a network in which one gene regulates another"

    def fit(self, data: Snapshots, priors: Priors | None = None, rng: Seed = None) -> Fit:
        """An x that stands for the genes must keep its units, as a gene matrix does."""
        bare = isinstance(data, Snapshots) and data.genes is None
        return super().fit(data.replace(expression=data.x) if bare else data, priors, rng)

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        neighbours, links, total = self.neighbours(data), _links(priors), _total(data)
        genes = np.union1d(*links.nonzero())
        links, moments = links[genes][:, genes], Moments(total, total, genes, neighbours.union())
        levels = moments.smoothed_spliced(np.arange(len(genes)))
        spreads = np.maximum(levels.std(axis=0), 1e-6 * np.abs(levels).max(axis=0) + 1e-20)
        scores = np.ascontiguousarray(((levels - levels.mean(axis=0)) / spreads).T)
        space, rows = diffusion_space(moments.graph, rng), spread_rows(len(data), _FITTED_CELLS)
        sample, rising = scores[:, rows].astype(float, order="C"), None
        if priors.root is not None:
            order = time_from(space, priors.root)
            rising = (np.gradient(stages(order) @ levels, axis=0) > 0)[stage_of(order)[rows]].T
        signed = links.min() < 0 if self.signed is None else self.signed
        targets = np.flatnonzero(np.diff(links.indptr))
        rates, times = np.empty((2, len(targets), len(data)), np.float32)
        table, weights = np.empty((len(targets), len(_NAMES))), np.zeros(links.nnz)

        def task(_: int, lo: int, hi: int) -> None:
            for k, gene in enumerate(targets[lo:hi], lo):
                edges = np.arange(*links.indptr[gene : gene + 2])
                strength = np.abs(sample[links.indices[edges]] @ sample[gene])
                edges = edges[np.argsort(-strength, kind="stable")[: self.n_regulators]]
                sources, known = links.indices[edges], None if rising is None else rising[gene]
                signs = np.sign(links.data[edges]) * signed
                loss, found, (offset, amplitude, level, lead) = fit_target(
                    sample[gene], sample[sources], signs, known, self.rounds, self.bound
                )
                drive, height = found @ scores[sources] + offset, (scores[gene] - level) / amplitude
                gamma, size = 2 * np.pi / np.tan(lead), amplitude * spreads[gene]
                rates[k] = 2 * np.pi * size * (drive - np.cos(lead) * height) / np.sin(lead)
                times[k] = _cut_at_gap(np.arctan2(*phases(height, drive, lead, 1.0)) / (2 * np.pi))
                weights[edges] = 2 * np.pi * size * found / (np.sin(lead) * spreads[sources])
                means = levels[:, [gene, *sources]].mean(axis=0)
                intercept = rates[k].mean() + gamma * means[0] - weights[edges] @ means[1:]
                table[k] = gamma, intercept, size, means[0] + level * spreads[gene], loss

        with serial_blas():
            run_pieces(task, len(targets), 1e4 * len(rows))
        cut = np.sort(table[:, -1])[min(max(len(targets) // 5, 1), len(targets) - 1)]
        kept = table[:, -1] <= max(self.worst_loss, cut)
        columns, found = targets[kept], dict(zip(_NAMES, table[kept].T, strict=True))
        kinetics = Kinetics(
            data,
            priors,
            moments,
            columns,
            levels[:, columns],
            rates[kept].T,
            found,
            rng,
            space=space,
            similarity="cosine",
        )
        shared = solution(kinetics, neighbours, gene_times=times[kept].T, has_unspliced=False)
        (heads, tails), shape = links.nonzero(), priors.network.shape
        regulation = sparse.csr_array(
            (weights * np.isin(heads, columns), (genes[heads], genes[tails])), shape
        )
        diagnostics = replace(shared.diagnostics, weak_direction=not signed and priors.root is None)
        return Solution([Direct(regulation=regulation), *shared.parts], "direction", diagnostics=diagnostics)


def _total(data: Snapshots) -> Matrix:
    if data.genes is data.spliced is not None and data.unspliced is not None:
        return data.spliced + data.unspliced
    return data.genes


def _links(priors: Priors) -> Matrix:
    """The network without its loops."""
    network = sparse.csr_array(priors.network)
    return network - sparse.diags_array(network.diagonal())


def _cut_at_gap(turns: Array) -> Array:
    """Times on a circle, counted from the end of their widest gap."""
    ordered = np.sort(turns)
    return (turns - ordered[np.diff(ordered, prepend=ordered[-1] - 1).argmax()]) % 1
