"""The parts of a fit of driftfit."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax

from trajbench.core.errors import NotConverged
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.newer.family import SDE
from trajbench.fits.basis_dynamics import BasisDynamics
from trajbench.fits.decoded import LinearCoder
from trajbench.fits.masses import Masses, interval_of
from trajbench.fits.terminal import TerminalStates
from trajbench.numerics.basis_sde import heun_paths, time_grid
from trajbench.numerics.normals import stream_keys

_PATHS, _BLOCK, _DIVERGED = 4096, 1024, 1e5
_FEWER = 4  # times fewer paths for each drawn SDE than for the best one


class SDEDynamics(BasisDynamics):
    """Of the cells as they are before measurement. `draws` are other SDEs that the data allows as well."""

    def __init__(
        self,
        cells: Snapshots,
        priors: Priors,
        sde: SDE,
        draws: Sequence[SDE],
        rng: np.random.Generator,
        **how: Any,
    ) -> None:
        self.sde, self.draws, self.masses = sde, draws, Masses.of(cells, priors)
        grows = sde.field.tables[:, :, -1].any()
        super().__init__(
            cells,
            priors,
            sde.field,
            sde.sigma,
            Growth(sde) if grows else None,
            initial=sde.first,
            rng=rng,
            **how,
        )

    def mass(self, t: float) -> float:
        return self.masses.mass(t)

    def growth(self) -> Array:
        """Snapshots show only which cells outgrow the others. The mean at each time follows the priors."""
        rates, overall = super().growth(), np.gradient(np.log(self.masses.sizes), self.times)
        means = np.array([rates[rows].mean() for rows in self.data.rows_by_time])
        return rates + (overall - means)[self.data.snapshot_of]

    def fate_intervals(self, level: float) -> tuple[Array, Array, list[str]]:
        """The ends of each cell's interval for each fate."""
        tables, names = self._drawn_fates
        low, high = np.quantile(tables, [(1 - level) / 2, (1 + level) / 2], axis=0, method="weibull")
        margin = np.full(
            (len(low), 1), 3 / (self.repeats + 2 * len(self.draws))
        )  # a chance that no path may show
        margin[TerminalStates.of(self.data, self.priors).rows] = 0
        return np.maximum(low - margin, 0), np.minimum(high + margin, 1), names

    @cached_property
    def _drawn_fates(self) -> tuple[Array, list[str]]:
        """(draws, cells, fates). Only cells whose first few paths disagree get more."""
        states, rng = TerminalStates.of(self.data, self.priors), np.random.default_rng(self.seed)
        others, many = [copy(self) for _ in self.draws], max(self.repeats // _FEWER, 2)
        for other, sde in zip(others, self.draws, strict=True):
            other.drift, other.sigma = sde.field, sde.sigma

        def drawn(repeats: int, x: Array, t: float) -> Array:
            return np.stack([other.chances(states, repeats, rng, False, x, t) for other in others], axis=1)

        def tables(x: Array, t: float) -> Array:
            found = drawn(2, x, t)
            if (undecided := found.mean(axis=1).max(axis=1) < 1).any():
                found[undecided] = _without_noise(drawn(many, x[undecided], t), many)
            return found.astype(np.float32)

        found = self.data.at_cells(tables, _BLOCK).swapaxes(0, 1)
        found[:, states.rows] = np.eye(len(states.names))[states.states]
        return found, states.names


def _without_noise(tables: Array, repeats: int) -> Array:
    """(cells, draws, fates) shares of so many paths, drawn together by as much as chance spread them."""
    centre, noise = np.median(tables, axis=1, keepdims=True), tables * (1 - tables) / (repeats - 1)
    kept = 1 - noise.mean(axis=1, keepdims=True) / (tables.var(axis=1, keepdims=True, ddof=1) + 1e-12)
    return centre + (tables - centre) * np.sqrt(np.maximum(kept, 1 / _FEWER))


@dataclass(frozen=True, eq=False)
class Growth:
    sde: SDE

    def __call__(self, x: Array, t: float) -> Array:
        return self.sde.field.rows(x, t)[:, -1]


def unblurred(cells: Snapshots, sde: SDE, n_steps: int, rng: np.random.Generator) -> Snapshots:
    """Each cell at its expected place before measurement, under a smoothed sample of the SDE's law."""
    if sde.shifts.any():
        cells = cells.replace(x=cells.x - sde.shifts[cells.snapshot_of])
    if not sde.blur:
        return cells
    grid = time_grid(cells.times, np.ptp(cells.times) / n_steps)
    states = heun_paths(sde.field, sde.sigma, sde.first(_PATHS, rng), grid, stream_keys(rng, 1)[0], True)[0]

    def expected(x: Array, t: float) -> Array:
        points, logs = np.split(states[:, np.searchsorted(grid, t)].astype(float), [-1], axis=1)
        variance = sde.blur**2 + points.var(axis=0) * _PATHS ** (-2 / (cells.dim + 4)) / 4
        squares = cdist(x, points, "seuclidean", V=variance) ** 2
        return x + sde.blur**2 / variance * (softmax(logs.T - squares / 2, axis=1) @ points - x)

    return cells.replace(x=cells.at_cells(expected, _BLOCK))


@dataclass(frozen=True, eq=False)
class MinorAxes:
    """Axes that each follow a Gaussian law of their own, with these (times, axes) `means` and `sds`.

    They have the noise `sigma`. If that is 0 their scatter is the measurement's, and is new at each time.
    """

    times: Array
    means: Array
    sds: Array
    sigma: float

    @classmethod
    def of(cls, clouds: Sequence[Array], times: Array, sigma: float, least: float) -> MinorAxes:
        """Each time's mean and log variance go towards those of all times, as far as chance explains."""
        sizes = np.array(list(map(len, clouds)))[:, None]
        squares = np.array([x.var(axis=0) for x in clouds]) * sizes
        variance = squares.sum(axis=0) / max((sizes - 1).sum(), 1) + least
        means = _shrunk(np.array([x.mean(axis=0) for x in clouds]), variance / sizes)
        logs = _shrunk(np.log((squares + 2 * variance) / (sizes + 1)), 2 / sizes + 0 * variance)
        return cls(times, means, np.exp(logs / 2), sigma)

    def _at(self, t: float) -> tuple[Array, Array, Array, Array]:
        """The means and sds, and their slopes. After the last time they stay."""
        i, fraction = interval_of(self.times, min(t, self.times[-1]))
        rises = [table[i + 1] - table[i] for table in (self.means, self.sds)]
        slopes = [rise / (self.times[i + 1] - self.times[i]) * (t <= self.times[-1]) for rise in rises]
        return self.means[i] + fraction * rises[0], self.sds[i] + fraction * rises[1], slopes[0], slopes[1]

    def drift(self, x: Array, t: float) -> Array:
        mean, sd, speed, widening = self._at(t)
        return speed + (x - mean) * (widening / sd - self.sigma**2 / (2 * sd**2)) * (self.sigma > 0)

    def paths(self, times: Array, n: int, rng: np.random.Generator) -> Array:
        normals, found = rng.standard_normal((n, self.means.shape[1])), []
        for before, t in pairwise([times[0], *times]):
            kept = np.exp(-(t - before) * self.sigma**2 / (2 * self._at((before + t) / 2)[1] ** 2)) * (
                self.sigma > 0
            )
            normals = kept * normals + np.sqrt(1 - kept**2) * rng.standard_normal(normals.shape)
            mean, sd = self._at(t)[:2]
            found.append(mean + sd * normals)
        return np.stack(found, axis=1)


def _shrunk(values: Array, variances: Array) -> Array:
    """(times, axes) estimates with these variances, by empirical Bayes. The axes share one excess."""
    if not values.size:
        return values
    centre = np.average(values, axis=0, weights=1 / variances)
    ratio = np.mean((values - centre) ** 2 / variances) * len(values) / (len(values) - 1)
    excess = max(ratio - 1, 0) / np.mean(1 / variances, axis=0)
    return centre + (values - centre) * excess / (excess + variances)


class Measured:
    """The part for dynamics on the first principal axes, with the `minor` ones and the blur beside them."""

    extrapolates = True

    def __init__(self, major: SDEDynamics, minor: MinorAxes, coder: LinearCoder, data: Snapshots) -> None:
        self.major, self.minor, self.coder, self.data = major, minor, coder, data

    def __getattr__(self, name: str) -> Any:
        return getattr(
            self.major if name in ("fates", "fate_intervals", "coupling", "growth", "mass") else super(), name
        )

    def velocity(self) -> Array:
        minor = self.data.at_cells(lambda x, t: self.minor.drift(self._codes(x)[1], t))
        return np.hstack([self.major.velocity(), minor]) @ self.coder.axes

    def drift(self, x: Array, t: float) -> Array:
        major, minor = self._codes(x)
        return np.hstack([self.major.drift(major, t), self.minor.drift(minor, t)]) @ self.coder.axes

    def field(self, t: float) -> tuple[Any, Any]:
        rate = self.major.field(t)[1]
        return None, rate and (lambda x: rate(self._codes(x)[0]))

    def marginal(self, t: float, n: int, rng: np.random.Generator) -> Array:
        return self._seen(self.major.marginal(t, n, rng)[:, None], np.array([t]), rng)[:, 0]

    def paths(self, times: Array, n: int, rng: np.random.Generator) -> Array:
        return self._seen(self.major.paths(times, n, rng), times, rng)

    def _codes(self, x: Array) -> list[Array]:
        return np.split(self.coder.encode(x), [self.major.data.dim], axis=1)

    def _seen(self, paths: Array, times: Array, rng: np.random.Generator) -> Array:
        if not np.abs(paths).max() < _DIVERGED:
            raise NotConverged("The fitted dynamics diverge before that time. Ask for one nearer the data.")
        blurred = paths + self.major.sde.blur * rng.standard_normal(paths.shape)
        return self.coder.decode(np.concatenate([blurred, self.minor.paths(times, len(paths), rng)], axis=2))
