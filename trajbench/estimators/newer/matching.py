"""How well an SDE's snapshots match the observed ones, and how that changes with its weights.

Snapshots are compared by the means of many test functions. Weighed by the inverse of their covariance under
the SDE, the squared differences approach minus twice the log-likelihood as the functions get richer.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.special import logsumexp, softmax

from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.newer.family import GROWTH, MOST_STAGES, SDE, Family
from trajbench.fits.masses import Masses
from trajbench.numerics.basis_sde import LANES, heun_paths, sensitivities, time_grid
from trajbench.numerics.normals import stream_keys
from trajbench.numerics.sampling import thin

_BLOCK, _MOST_COUNTED = 8192, 2048
_STRAY, _MASS_SD = 0.15, 0.1


def stages_of(cells: Snapshots) -> list[Array]:
    """The snapshots in at most 12 runs, each of which is compared as a whole."""
    return np.array_split(np.arange(len(cells.times)), min(len(cells.times), MOST_STAGES))


@dataclass(frozen=True, eq=False)
class Run:
    """Paths of one SDE. Each is read once in each stage, at the step in `reads`, and seen at `points`."""

    sde: SDE
    states: Array
    kicks: Array
    reads: Array
    points: Array
    weights: Array
    log_masses: Array


class Matching:
    """The tests are the family's basis, products of two coordinates, and last the log of the mass."""

    def __init__(self, cells: Snapshots, priors: Priors, family: Family, n_steps: int) -> None:
        self.family, self.stages, self.pairs = family, stages_of(cells), np.triu_indices(cells.dim)
        self.grid = time_grid(cells.times, np.ptp(cells.times) / n_steps)
        self.steps, self.counts = (
            np.searchsorted(self.grid, cells.times),
            np.array(list(map(len, cells.clouds))),
        )
        self.sizes = np.array([self.counts[stage].sum() for stage in self.stages])
        # All cells enter the means. Were they all counted, the paths' noise would pass for a part of the SDE.
        self.counted = np.minimum(self.sizes, _MOST_COUNTED)
        sums = np.array(
            [
                sum(self._tests(b).sum(axis=0) for b in np.split(x, range(_BLOCK, len(x), _BLOCK)))
                for x in cells.clouds
            ]
        )
        self.observed = np.array([sums[stage].sum(axis=0) for stage in self.stages]) / self.sizes[:, None]
        self.knows_mass = priors.population is not None and len(family.weights_of(GROWTH)) > 0
        if priors.population is not None:
            logs = np.log(Masses.of(cells, priors).sizes)
            self.observed[:, -1] = [
                np.average(logs[stage], weights=self.counts[stage]) for stage in self.stages
            ]

    def run(self, free: Array, n_paths: int, seed: int) -> Run:
        """One seed gives the same noise to all SDEs."""
        sde, rng = self.family.sde(free), np.random.default_rng(seed)
        states, kicks = heun_paths(
            sde.field, sde.sigma, sde.first(n_paths, rng), self.grid, stream_keys(rng, 1)[0], True
        )
        reads = np.column_stack([self.steps[s][thin(self.counts[s], n_paths, rng)] for s in self.stages])
        found = states[np.arange(n_paths), reads.T]
        points = found[..., :-1] + np.float32(sde.blur) * rng.standard_normal(
            found[..., :-1].shape, np.float32
        )
        points[: len(sde.shifts)] += sde.shifts[:, None]
        log_masses = logsumexp(states[..., -1], axis=0, b=1 / n_paths)[reads.T]
        return Run(
            sde,
            states,
            kicks,
            reads,
            points,
            softmax(found[..., -1] - log_masses, axis=1),
            log_masses.mean(axis=1),
        )

    def misses(self, run: Run) -> Array:
        """(stages, tests): the observed means less the run's."""
        means = np.array(
            [weights @ self._tests(x) for x, weights in zip(run.points, run.weights, strict=True)]
        )
        means[:, -1] = run.log_masses
        return self.observed - means

    def linearised(self, run: Run) -> tuple[Array, Array]:
        """For each stage, the tests' covariance, and (tests, free weights): their means' derivatives."""
        family, sde, (n_stages, n, dim) = self.family, run.sde, run.points.shape
        values = [self._tests(x) for x in run.points]
        centred = [v - weights @ v for v, weights in zip(values, run.weights, strict=True)]
        covariances = np.array(
            [(c.T * w).astype(float) @ c for c, w in zip(centred, run.weights, strict=True)]
        )
        slopes = np.zeros((n_stages, self.observed.shape[1], len(family.mixing)))
        by_paths, by_blur, by_shifts = np.split(slopes, len(family.terms) + 2 * dim + np.arange(1, 3), axis=2)
        firsts = np.concatenate(
            np.broadcast_arrays(
                np.eye(dim), (run.states[:, 0, :-1] - sde.first.mean)[..., None] * np.eye(dim)
            ),
            axis=2,
        )
        for rows in (slice(lo, lo + LANES) for lo in range(0, n, LANES)):
            moves = sensitivities(
                sde.field,
                sde.sigma,
                family.terms,
                self.grid,
                run.states[rows],
                run.kicks[rows],
                firsts[rows],
                run.reads[rows],
            )
            for k, move in enumerate(moves):
                gradients, bends = self._derivatives(run.points[k, rows], values[k][rows])
                gradients[:, -1, :-1] = centred[k][rows, :-1]
                gradients *= run.weights[k, rows, None, None]
                by_paths[k] += gradients.reshape(-1, slopes.shape[1]).T @ move.reshape(-1, move.shape[2])
                by_blur[k, :, 0] += run.weights[k, rows] @ bends / 2
                if len(sde.shifts):
                    by_shifts[k, :, k * dim : (k + 1) * dim] += gradients[:, :dim].sum(axis=0).T
        return covariances, slopes @ family.mixing

    def whiteners(self, covariances: Array, n_paths: int) -> tuple[Array, float]:
        """For each stage a matrix that makes the misses standard normal, and their expected sum of squares.

        A bump's variance is at least what a stray cell would give it, since no SDE is right in its tails.
        """
        found, expected, n_bumps = [], 0.0, self.family.basis.n_bumps
        for covariance, size in zip(covariances, self.counted, strict=True):
            share = 1 / size + 1 / n_paths
            floors = 1e-3 * np.diag(covariance) + 1e-6 * self.family.variance**2
            floors[:n_bumps] += _STRAY * share
            floors[-1] = _MASS_SD**2 / share
            whitener = linalg.inv(linalg.cholesky(share * (covariance + np.diag(floors)), lower=True))
            whitener[-1] *= self.knows_mass
            found.append(whitener)
            expected += share * np.sum((whitener @ covariance) * whitener)
        return np.array(found), expected

    def _tests(self, x: Array) -> Array:
        values = self.family.basis(x)
        return np.hstack([values[:, :-1], x[:, self.pairs[0]] * x[:, self.pairs[1]], values[:, -1:]])

    def _derivatives(self, x: Array, values: Array) -> tuple[Array, Array]:
        """(points, rows, tests): the gradients, over a row for the log weight. And the Laplacians."""
        basis, (n, dim), (i, j) = self.family.basis, x.shape, self.pairs
        gradients, bends = (
            np.zeros((n, dim + 1, values.shape[1]), np.float32),
            np.zeros(values.shape, np.float32),
        )
        bumps, products = slice(basis.n_bumps), basis.n_bumps + dim + np.arange(len(i))
        logs = basis.log_slopes(x)
        gradients[:, :dim, bumps] = logs * values[:, None, bumps]
        gradients[:, np.arange(dim), basis.n_bumps + np.arange(dim)] = gradients[:, -1, -1:] = 1
        gradients[:, i, products] = x[:, j]
        gradients[:, j, products] += x[:, i]
        bends[:, bumps] = values[:, bumps] * (
            np.einsum("nkm,nkm->nm", logs, logs) - basis.sharpness.sum(axis=0)
        )
        bends[:, products[i == j]] = 2
        return gradients, bends
