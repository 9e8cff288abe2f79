"""driftfit's search: a start from transport plans, then Gauss-Newton steps on the match of the snapshots."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from trajbench.core.diagnostics import Diagnostics
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.newer.family import BLUR, GROWTH, ROTATION, TIME, Family
from trajbench.estimators.newer.matching import Matching, Run, stages_of
from trajbench.numerics.drift_basis import Design
from trajbench.numerics.evidence import Group, Likelihood, Posterior, improved_sds, usual_sds
from trajbench.numerics.gibbs import noise_epsilon
from trajbench.numerics.pairs import paired
from trajbench.numerics.sampling import spread_rows

_FEW_CELLS = 500
_STAGE_CELLS, _BRIDGES, _MOST_GIVEN = 300, 3000, 2000
_HALVINGS, _AVERAGED, _STEADY_STEPS, _MOST_POWER = 5, 4, 3, 4
_HOPELESS, _STILL = 10.0, 1.5  # sums of squares over those of chance
_VAGUE, _DOUBT = 0.1, 0.5  # the sd of log σ, and the share of a part's variance


@dataclass(frozen=True, eq=False)
class Samples:
    """Noisy values of some `rows` of the field, at points and times. They are worth `n_cells` cells."""

    x: Array
    t: Array
    values: Array
    rows: range
    n_cells: float

    def likelihood(self, family: Family, sd: float | None = None) -> Likelihood:
        """Without `sd`, the noise is what a regression leaves."""
        done = (self.t - family.times[0]) / np.ptp(family.times)
        design, mixing = (
            Design(family.basis, family.terms, self.x, done, rows=self.rows),
            family.mixing[: len(family.terms)],
        )
        sums = Likelihood(mixing.T @ design.gram() @ mixing, design.sums(self.values) @ mixing)
        total, share = np.sum(self.values**2) + 1e-300, self.n_cells / len(self.x)
        if sd is None:
            found = Posterior(sums * (10 * share * self.values.size / total), usual_sds(family.groups)).mean
            left = total - 2 * found @ sums.pull + found @ sums.precision @ found
            sd = np.sqrt(max(left, 0.01 * total) / self.values.size)
        return sums * (share / sd**2)


def bridges(cells: Snapshots, sigma: float, rng: np.random.Generator) -> Samples:
    """The drifts of Brownian bridges from each stage to the next."""
    stages, found = [np.concatenate([cells.rows_by_time[k] for k in s]) for s in stages_of(cells)], []
    for rows in pairwise(stages):
        (x, y), (start, stop) = (
            (cells.x[r[spread_rows(len(r), _STAGE_CELLS)]] for r in rows),
            (np.asarray(cells.time)[r].mean() for r in rows),
        )
        i, j = paired(x, y, noise_epsilon(sigma, gap := stop - start), _BRIDGES // (len(stages) - 1), rng)
        done = rng.uniform(0, 0.9, (len(i), 1))
        at = (
            x[i]
            + done * (y[j] - x[i])
            + sigma * np.sqrt(gap * done * (1 - done)) * rng.standard_normal(x[i].shape)
        )
        found.append((at, start + gap * done[:, 0], (y[j] - at) / (gap * (1 - done))))
    x, t, values = map(np.concatenate, zip(*found, strict=True))
    return Samples(x, t, values, range(cells.dim), min(len(cells), len(x)))


class Search:
    """`free` holds the weights so far, and `posterior` their law if the model were linear about them."""

    def __init__(
        self, cells: Snapshots, priors: Priors, family: Family, start: Samples, n_steps: int
    ) -> None:
        self.family, self.matching = family, Matching(cells, priors, family, n_steps)
        size, rows = family.mixing.shape[1], spread_rows(len(cells), _MOST_GIVEN)
        x, t = cells.x[rows], np.asarray(cells.time)[rows]
        self.known = self.speeds = Likelihood(np.zeros((size, size)), np.zeros(size))
        if priors.growth is not None:
            rates = Samples(
                x, t, priors.growth[rows, None], range(cells.dim, cells.dim + 1), min(len(rows), 300)
            )
            self.known = rates.likelihood(family, 0.3 * rates.values.std() + 0.05 / np.ptp(cells.times))
        if cells.velocity is not None and cells.velocity[rows].any():
            self.speeds = Samples(x, t, cells.velocity[rows], range(cells.dim), len(rows)).likelihood(family)
        self.first, self.log_sigma = start.likelihood(family) + self.known, family.weights_of("sigma")[0]
        # What changes in time or grows can explain anything, so the steady parts have the first turn.
        self._start([group for group in family.groups if not group.odds or group.name == ROTATION])

    def _start(self, groups: list[Group]) -> None:
        """From the regression on the bridges."""
        self.groups, self.sds = groups, usual_sds(self.family.groups)
        for _ in range(2):
            self.sds = improved_sds(self.first, groups, self.sds)
        self.posterior = Posterior(self.first, self.sds)
        self.free, self.misfit, self.powers = self.posterior.mean, 1.0, np.zeros(len(self.sds))
        for group in self.family.of_drift:
            self.powers[group.weights] = 1.0

    def _open(self) -> None:
        """Let every part join. Small steps cannot mend a steady SDE that misses badly, so start again."""
        if self.misfit > _HOPELESS and len(self.family.weights_of(TIME)):
            self._start([group for group in self.family.groups if group.name not in (GROWTH, BLUR)])
        self.groups = self.family.groups

    def run(self, n_paths: int, max_iter: int, tol: float, rng: np.random.Generator) -> Diagnostics:
        """Steps until one is within the noise of the paths, and then a few that average over that noise."""
        history, change, settled, means = list[float](), np.inf, 0, [np.zeros(())] * 4
        # With many cells the steady parts need more steps, and the paths' noise shows in every step.
        counted = self.matching.counted
        doublings = int(max(np.log2(counted.mean() / _FEW_CELLS), 0))
        steady_steps = _STEADY_STEPS * (1 + doublings)
        tol += float(np.mean(counted / (counted + n_paths))) * (2 if doublings else 1)
        while len(history) < max_iter and settled < _AVERAGED:
            if self.groups is not self.family.groups and (len(history) == steady_steps or change < tol):
                self._open()
                change = np.inf
            is_late = len(history) + _AVERAGED >= max_iter
            settled = settled + 1 if is_late or change < tol * (2 if settled else 1) else 0
            run = self.matching.run(self.free, n_paths, seed := int(rng.integers(2**63)))
            latest = (*self.matching.linearised(run), self.matching.misses(run), self.free)
            means = [old + (new - old) / max(settled, 1) for old, new in zip(means, latest, strict=True)]
            change, loss = self._step(run, seed, max(settled, 1), *means)
            history.append(loss)
        return Diagnostics(settled == _AVERAGED and change < 2 * tol, len(history), change, tuple(history))

    def unidentified(self) -> tuple[str, ...]:
        """σ if it is vague, and each optional part whose plainest form is mostly left in doubt.

        A law that does not change hides σ and rotation, whatever the noise in its samples seems to show.
        """
        tests = self.matching.observed * (
            np.arange(self.matching.observed.shape[1]) < self.whiteners.shape[1] - 1
        )
        changes = np.einsum("sij,sj->si", self.whiteners, tests - np.average(tests, 0, self.matching.sizes))
        is_still = np.sum(changes**2) < _STILL * self.expected * (1 - 1 / len(tests))
        sd = np.sqrt(self.posterior.covariance()[self.log_sigma, self.log_sigma])
        plainest = {group.name: group for group in reversed(self.family.grams) if group.odds}
        doubted = {"sigma": sd > 0 and (is_still or sd > _VAGUE)}
        doubted |= {name: self._doubt(group) > _DOUBT for name, group in reversed(plainest.items())}
        if ROTATION in doubted and is_still and not self.speeds.pull.any():
            doubted[ROTATION] = True
        return tuple(name for name, is_doubted in doubted.items() if is_doubted)

    def _doubt(self, group: Group) -> float:
        """The share of its usual variance at the cells that the data leaves."""
        sds, gram = self.sds.copy(), self.family.grams[group]
        sds[group.weights] = sd = max(group.usual, sds[group.weights[0]])
        covariance = Posterior(self.posterior.likelihood, sds).covariance()
        return float(np.sum(covariance[np.ix_(group.weights, group.weights)] * gram) / np.trace(gram) / sd**2)

    def _step(
        self,
        run: Run,
        seed: int,
        n_averaged: int,
        covariances: Array,
        slopes: Array,
        misses: Array,
        about: Array,
    ) -> tuple[float, float]:
        """The size of the full step beside the posterior's spread, and the misfit before it over its mean."""
        whiteners, expected = self.matching.whiteners(covariances, n_averaged * (n_paths := len(run.states)))
        self.whiteners, self.expected = whiteners, expected

        def white(misses: Array) -> Array:
            return np.einsum("sij,sj->si", whiteners, misses).ravel()

        design = (whiteners @ slopes).reshape(-1, len(about))
        targets = white(misses) + design @ (about + self.powers * self.free * self.free[self.log_sigma])
        design[:, self.log_sigma] += design @ (self.powers * self.free)
        match, given = Likelihood(design.T @ design, targets @ design), self.known + self._directions()
        # Where the SDE misses by more than chance, the cells count for less.
        for _ in range(2):
            left = targets - design @ Posterior(match * (1 / self.misfit) + given, self.sds).mean
            self.misfit = max(left @ left / expected, 1.0)
        likelihood = match * (1 / self.misfit) + given
        self.sds = improved_sds(likelihood, self.groups, self.sds)
        self.posterior = Posterior(likelihood, self.sds)

        covariance = self.posterior.covariance()
        step, now = self.posterior.mean - self.free, white(self.matching.misses(run))
        moved = design @ step
        for share in 0.5 ** np.arange(_HALVINGS + 1):
            with np.errstate(all="ignore"):
                found = white(
                    self.matching.misses(self.matching.run(self.moved(share * step), n_paths, seed))
                )
            foreseen = now - share * moved
            if found @ found - foreseen @ foreseen < 0.5 * share * moved @ moved + 2 * self.misfit:
                self.free = self.moved(share * step)
                break
        self._follow_ridge(covariance[self.log_sigma])
        determined = np.sum(covariance * match.precision)
        return float(moved @ moved / (determined + 1e-12)), float(now @ now / expected)

    def moved(self, step: Array) -> Array:
        """The weights after a step. The drift's are counted in units of σ to their `powers`."""
        return (self.free + step) * np.exp(self.powers * step[self.log_sigma])

    def _follow_ridge(self, with_sigma: Array) -> None:
        """Give each group the power of σ with which it keeps the match, so that its prior does not pull on σ.

        That is 2 for walls that hold cells in balance with the noise, and 0 for a push that moves them all.
        """
        for group in self.family.of_drift:
            weights = self.free[group.weights]
            if (size := weights @ weights * with_sigma[self.log_sigma]) > 0:
                rise = weights @ with_sigma[group.weights] / size
                self.powers[group.weights] = np.clip(self.powers[group.weights] + rise, 0, _MOST_POWER)

    def _directions(self) -> Likelihood:
        """Measured velocities are taken to be right only up to one factor, which is integrated out."""
        along = self.speeds.precision @ self.free
        if (size := along @ self.free) <= 0 or (factor := self.speeds.pull @ self.free / size) <= 0:
            return self.speeds * 0.0
        precision = factor**2 * (self.speeds.precision - np.outer(along, along) / size)
        return Likelihood(precision, factor * (self.speeds.pull - factor * along))
