"""SpaTrack."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import softmax
from scipy.stats import rankdata

from trajbench.core import checks
from trajbench.core.diagnostics import Diagnostics
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.base import setting
from trajbench.estimators.references import cite
from trajbench.estimators.snapshot import labelled_clusters
from trajbench.estimators.spatial.neighbourhoods import neighbours_in_space, unit_speed
from trajbench.estimators.spatial.slices import Slice, SliceCoupling, components, profiles
from trajbench.fits.direct import Direct
from trajbench.fits.fit import Solution
from trajbench.fits.ordering import ORDERING_OUTPUTS, Ordering
from trajbench.numerics.bilinear import Cost
from trajbench.numerics.clustering import best_k_means, means
from trajbench.numerics.distances import radius
from trajbench.numerics.entropies import transcriptome_entropy
from trajbench.numerics.gibbs import Gibbs
from trajbench.numerics.gromov import EntropicStep, fused_gromov
from trajbench.numerics.marginals import Resources
from trajbench.numerics.plans import Plan, ProductPlan
from trajbench.numerics.preprocessing import reduced
from trajbench.numerics.sampling import spread_rows
from trajbench.numerics.sinkhorn import Side

_LANDMARKS, _RANK, _CLUSTERS, _MARGINAL_TOL = 2000, 24, 10, 1e-4


@dataclass(frozen=True, kw_only=True)
class SpaTrack(SliceCoupling):
    """Entropic transport of a slice on to itself, or with times, of each slice on to the next.

    In one slice, cells are ranked by the mass that they get from the start cells. Those are the root and its
    nearest, or without a root the cluster whose counts have the highest entropy.

    Parameters
    ----------
    alpha
        The weight of space beside expression. By default 0.5 in one slice, and 0.1 between slices.
    epsilon
        As a share of the largest cost. By default 0.1 in one slice, and 0.01 between slices.
    n_start, n_neighbours
        The start cells, and the neighbours in space over which a direction is taken and then smoothed.
    """

    name = "spatrack"
    citation = "Shen et al. 2025, Cell Systems"
    bibtex = cite("shen2025")
    outputs = SliceCoupling.outputs | ORDERING_OUTPUTS
    min_times, uses = 0, SliceCoupling.uses | {"root", "counts"}

    alpha: float | None = setting(None, checks.between(0, 1))
    epsilon: float | None = setting(None, checks.between(1e-3))
    n_components: int = setting(50, checks.count)
    n_start: int = setting(10, checks.count)
    n_neighbours: int = setting(10, checks.whole(1, 1000))
    tol: float = setting(1e-7, checks.positive)

    def offers(self, data: Snapshots, priors: Priors) -> frozenset[str]:
        return SliceCoupling.outputs if len(data.times) > 1 else ORDERING_OUTPUTS | {"aligned", "migration"}

    def why_not(self, data: Snapshots, priors: Priors) -> str | None:
        lost = len(data.times) < 2 and priors.root is None and data.counts is None
        return super().why_not(data, priors) or ("needs a root or counts to start from" if lost else None)

    def couple(self, first: Slice, second: Slice, priors: Priors, rng: np.random.Generator) -> Plan:
        if (shares := profiles(first, second)) is None:
            cost = Cost.squared(*components(first, second, self.n_components))
        else:
            cost = (Cost.divergence(*shares) + Cost.divergence(*shares[::-1]).T).balanced(self.n_components)
        checks.require_memory(8 * len(first) * len(second), "SpaTrack's costs", "Lower max_cells.")
        likeness = cost.dense()
        largest, alpha = float(likeness.max()) or 1.0, 0.1 if self.alpha is None else self.alpha
        np.exp(likeness / -largest, out=likeness)
        a, b = (softmax(np.log(likeness.sum(axis=axis, dtype=float))) for axis in (1, 0))
        sides = Side(first.z, a), Side(second.z, b)
        step = EntropicStep(
            cost * ((1 - alpha) / largest), 2 * alpha, sides, self.epsilon or 0.01, Resources(_MARGINAL_TOL)
        )
        one, other = (side.distances(_RANK) * _largest_square(side.z) ** -0.5 for side in (first, second))
        return fused_gromov(one, other, step, ProductPlan(a, b), self.tol, self.max_iter)

    def solve(self, data: Snapshots, priors: Priors, rng: np.random.Generator) -> Solution:
        if len(data.times) > 1:
            return super().solve(data, priors, rng)
        assert data.spatial is not None
        alpha = 0.5 if self.alpha is None else self.alpha
        parts = ((reduced(data.x, self.n_components), 1 - alpha), (data.spatial, alpha))
        points = np.hstack(
            [(part - part.mean(axis=0)) * np.sqrt(weight) / radius(part) for part, weight in parts]
        )
        points /= np.sqrt(_largest_square(points) * (self.epsilon or 0.1) / 2)
        log_u, record = self_transport(points, _MARGINAL_TOL, self.max_iter)

        starts = self._starts(data, priors, points, rng)
        received = log_u + Gibbs(points, points[starts], 1.0).log_sums(log_u[starts])
        received[starts] += np.ptp(received) + 1
        time = (rankdata(-received) - 1) / (len(data) - 1)

        near, total = neighbours_in_space(data, self.n_neighbours), np.zeros_like(data.spatial)
        for rows in near.T:
            step = data.spatial[rows] - data.spatial
            mass = np.exp(log_u + log_u[rows] - np.square(points[rows] - points).sum(axis=1) / 2)
            total += (
                step * (mass * np.sign(time[rows] - time) / (np.linalg.norm(step, axis=1) + 1e-300))[:, None]
            )
        for _ in range(2):
            total = total + total[near].sum(axis=1)
        found = Direct(aligned=data.spatial, migration=unit_speed(total))
        return Solution([found, Ordering(data, time)], "direction", diagnostics=record)

    def _starts(self, data: Snapshots, priors: Priors, points: Array, rng: np.random.Generator) -> Array:
        if priors.root is not None:
            return np.argsort(np.square(points - points[priors.root]).sum(axis=1), kind="stable")[
                : self.n_start
            ]
        member = (labelled_clusters(data) or best_k_means(data.x, _CLUSTERS, rng))[1]
        entropies = transcriptome_entropy(sparse.csr_array(data.counts).astype(float), 1e-9)
        rows = np.flatnonzero(member == means(entropies[:, None], member).argmax())
        return rows[spread_rows(len(rows), _LANDMARKS)]


def self_transport(points: Array, tol: float, max_iter: int) -> tuple[Array, Diagnostics]:
    """log u for the plan u_i u_j exp(−|p_i − p_j|²/2) without its diagonal, whose rows each sum to 1/n.

    The kernel is wide, so with many points it is solved on some, which then give u for the rest.
    """
    rows = spread_rows(len(points), _LANDMARKS)
    few, scale = points[rows], len(points) / len(rows)
    kernel = np.exp(np.maximum(Cost.squared(few, few).dense() / -2, -60))
    np.fill_diagonal(kernel, 0)
    u: Array = np.ones(len(rows), np.float32)
    spent, error = 0, np.inf
    while error > tol and spent < max_iter:
        sums = u * (kernel @ u)
        u, spent, error = u / np.sqrt(sums), spent + 1, float(np.abs(sums - 1).mean())
    log_u = known = np.log(u.astype(float))
    if scale > 1:
        log_u = -Gibbs(points, few, 1.0).log_sums(known)
    return log_u - np.log(len(points) * scale) / 2, Diagnostics(error <= tol, spent, error)


def _largest_square(points: Array) -> float:
    """Of the distances. Only the points furthest from the centre are tried."""
    outer = points[np.argsort(-np.square(points - points.mean(axis=0)).sum(axis=1))[:_LANDMARKS]]
    return float(Cost.squared(outer, outer).dense().max())
