"""The spatial transition tensor."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from trajbench.core import checks
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.base import Presets, setting
from trajbench.estimators.references import cite
from trajbench.estimators.snapshot import labelled_clusters
from trajbench.estimators.spatial.neighbourhoods import neighbours_in_space, on_rows
from trajbench.estimators.spatial.slices import too_thin
from trajbench.estimators.velocity.splicing import SplicingMethod, off_the_line, solution
from trajbench.fits.chain import MOST_MACROSTATES, Chain
from trajbench.fits.direct import Direct
from trajbench.fits.fit import Solution
from trajbench.fits.kinetics import Kinetics
from trajbench.numerics.entropies import row_entropy
from trajbench.numerics.neighbours import Neighbours, row_normalised
from trajbench.numerics.preprocessing import reduced
from trajbench.numerics.transitions import connectivity_kernel, velocity_kernel

_TRAINING, _LEAST_ENTROPY, _LEAST_GENES = 0.8, 0.1, 2


@dataclass(frozen=True, kw_only=True)
class STT(SplicingMethod):
    """Each attractor has its own transcription rates. They and the cells' memberships are found in turn.

    In attractor c, du/dt = α_c − βu and ds/dt = βu − s. The memberships are GPCCA's, for a walk that mixes
    those velocities with nearness in expression and in space.

    Parameters
    ----------
    n_attractors
        By default the number of labels, or ``priors.n_states``, or one more than the terminal states, or else
        the number of slow modes.
    spatial_share, similarity
        The share of steps that go to a neighbour in the same slice, and of the others that ignore velocity.
    least_r2
        A gene is used if the model explains more than this on held-out cells.
    tol
        It stops when the entropy of three cells in four changes by less than this share.
    """

    name, family = "stt", "spatial"
    citation = "Zhou, Bocci, Li and Nie 2024, Nature Methods"
    bibtex = cite("zhou2024stt")
    outputs = SplicingMethod.outputs | {"entropy"}
    sees_time, needs = True, SplicingMethod.needs | {"spatial"}
    presets: ClassVar[Presets] = {"smoke": {"tol": 1e9}}

    n_attractors: int | None = setting(None, checks.whole(2, MOST_MACROSTATES))
    spatial_share: float = setting(0.5, checks.between(0, 0.99))
    similarity: float = setting(0.2, checks.between(0, 1))
    least_r2: float = setting(0.0, checks.number)
    ridge: float = setting(0.1, checks.between(0))
    tol: float = setting(0.1, checks.positive)
    max_iter: int = setting(10, checks.count)

    def why_not(self, data: Snapshots, priors: Priors) -> str | None:
        return super().why_not(data, priors) or too_thin(data)

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        moments = self.moments(data, neighbours := self.neighbours(data))
        checks.require_memory(48 * len(data) * len(moments.genes), "STT's tables", "Lower n_genes.")
        zeros = np.zeros(len(moments.genes))
        s, u = off_the_line(moments, np.arange(len(zeros)), {"ratio": zeros, "offset": zeros})
        graph = Neighbours.of(
            reduced(np.hstack([u, s]).astype(float), self.n_components), self.n_neighbours
        ).union()
        near = on_rows(neighbours_in_space(data, self.n_neighbours), 1.0)
        plain = (1 - self.spatial_share) * self.similarity * connectivity_kernel(neighbours.fuzzy())
        plain = plain + self.spatial_share * row_normalised(near + near.T)
        guided = (1 - self.spatial_share) * (1 - self.similarity)

        size, rho = self._first_guess(data, priors, plain + guided * row_normalised(graph), rng)
        training, entropy, change, rounds = rng.random(len(data)) < _TRAINING, None, np.inf, 0
        while change > self.tol and rounds < self.max_iter:
            alpha, beta, r2 = fitted_rates(u, s, rho, training, self.ridge)
            genes = np.sort(np.argsort(-r2, kind="stable")[: max((r2 > self.least_r2).sum(), _LEAST_GENES)])
            spliced = beta[genes] * u[:, genes]
            rates = np.hstack([rho @ alpha[:, genes] - spliced, spliced - s[:, genes]])
            walk = velocity_kernel(graph, np.hstack([u[:, genes], s[:, genes]]), rates, "inner-product")
            chain = Chain(data, priors, plain + guided * walk, rng, size)
            rho = chain.macrostates(None).memberships
            former, entropy, rounds = entropy, row_entropy(rho), rounds + 1
            if former is not None:
                change = float(
                    np.quantile(np.abs(entropy - former) / np.maximum(former, _LEAST_ENTROPY), 0.75)
                )

        alpha, beta, r2 = fitted_rates(u, s, rho, training, self.ridge)
        levels = {
            f"alpha {name}": row for name, row in zip(chain.macrostates(None).cells, alpha, strict=True)
        }
        table = {name: values[genes] for name, values in {**levels, "beta": beta, "r2": r2}.items()}
        rates = (beta * u - s)[:, genes].astype(np.float32)
        kinetics = Kinetics(data, priors, moments, genes, s[:, genes], rates, table, rng)
        shared = solution(kinetics, neighbours)
        record = replace(shared.diagnostics, converged=change <= self.tol, iterations=rounds, residual=change)
        record = replace(record, chosen={**record.chosen, "n_macrostates": rho.shape[1]})
        own = Direct(entropy=entropy, velocity=kinetics.velocity(), pseudotime=kinetics.pseudotime())
        return Solution([own, chain, *shared.parts], "direction", diagnostics=record)

    def _first_guess(
        self, data: Snapshots, priors: Priors, walk: object, rng: np.random.Generator
    ) -> tuple[int, Array]:
        """The labels, or else the macrostates of the walk without velocities."""
        names, member = labelled_clusters(data) or ([], None)
        if 0 < len(names) <= MOST_MACROSTATES and self.n_attractors in (None, len(names)):
            return len(names), np.eye(len(names))[member]
        size = self.n_attractors or priors.n_states or (len(priors.terminal) + 1 if priors.terminal else None)
        rho = Chain(data, priors, walk, rng, size).macrostates(None).memberships
        return size or max(rho.shape[1], 2), np.eye(rho.shape[1])[rho.argmax(axis=1)]


def fitted_rates(u: Array, s: Array, rho: Array, training: Array, ridge: float) -> tuple[Array, Array, Array]:
    """(attractors, genes) α, each gene's β, and its R² on the cells that are not for `training`.

    They minimise Σ_i [Σ_c ρ_ic (α_c − β u_i)² + (β u_i − s_i)²] + ridge β², over the training cells that are
    between the 10% and 90% points of u in their own attractor.
    """
    used, homes = np.zeros(u.shape, np.float32), rho.argmax(axis=1)
    for rows in (np.flatnonzero(training & (homes == k)) for k in np.unique(homes[training])):
        low, high = np.quantile(u[rows], [0.1, 0.9], axis=0, method="nearest")
        used[rows] = (low <= u[rows]) & (u[rows] <= high)
    counted = used * u
    weights = rho.T @ used + 1e-12
    centres = rho.T @ counted / weights
    spread = 2 * (counted * u).sum(axis=0, dtype=float) - (weights * centres**2).sum(axis=0)
    beta = (counted * s).sum(axis=0, dtype=float) / (spread + ridge + 1e-300)

    held = ~training if (~training).sum() > 1 else training
    made, s, rho, alpha = beta * u[held], s[held], rho[held], beta * centres
    misfit = (rho @ alpha**2 - 2 * made * (rho @ alpha) + made**2 + (made - s) ** 2).mean(axis=0)
    return alpha, beta, 1 - misfit / (made.var(axis=0) + s.var(axis=0) + 1e-300)
