"""The dynamics part: a drift, a noise and a growth rate, and all that follows from simulating them."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import logsumexp, softmax

from trajbench.core.errors import NotConverged
from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.fits.masses import Masses
from trajbench.fits.terminal import TerminalStates
from trajbench.numerics.distances import distinct_rows, nearest
from trajbench.numerics.plans import Plan, SparsePlan
from trajbench.numerics.sampling import resample, thin
from trajbench.numerics.steps import step_count

DYNAMICS_OUTPUTS = frozenset({"marginal", "paths", "coupling", "fates", "velocity", "drift", "mass", "field"})
FieldFunction = Callable[[Array, float], Array]
_BATCH, _COUPLED = 1 << 16, 1 << 20  # paths simulated at once
_MASS_PATHS = 10_000


class Dynamics:
    """dX = drift(X, t) dt + sigma dW from the first observed time.

    It is simulated by Euler-Maruyama, or without noise by the midpoint rule.

    Parameters
    ----------
    drift, growth_rate
        Functions of (points, dim) and a time. Without `growth_rate`, mass follows the priors.
    noise
        Such a function that gives the sd on each axis, in place of `sigma`.
    initial
        Draws ``initial(n, rng)`` from the law at the first time. By default, the first snapshot.
    n_steps
        Steps over the whole course. Steps also end at each observed time.
    repeats
        Paths from each cell for its fates and couplings, when there is noise.
    fate_axes
        Those of x by which a point gets its fate, if not all.
    rng
        Fixes those paths, so that a fit always gives the same answer.
    """

    extrapolates = True

    def __init__(
        self,
        data: Snapshots,
        priors: Priors,
        drift: FieldFunction,
        sigma: float = 0.0,
        growth_rate: FieldFunction | None = None,
        *,
        noise: FieldFunction | None = None,
        initial: Callable[[int, np.random.Generator], Array] | None = None,
        n_steps: int = 200,
        repeats: int = 100,
        fate_axes: slice | None = None,
        rng: np.random.Generator,
    ) -> None:
        self.data, self.priors, self.times = data, priors, data.times
        self.drift, self.sigma, self.growth_rate = drift, sigma, growth_rate
        self.initial, self.noise, self.fate_axes = initial, noise, fate_axes
        self.step, self.repeats = np.ptp(data.times) / n_steps, repeats if sigma else 1
        self.seed = int(rng.integers(2**63))

    def velocity(self) -> Array:
        return self.data.at_cells(self.drift)

    def growth(self) -> Array:
        return self.data.at_cells(self.growth_rate or (lambda x, t: np.zeros(len(x))))

    def field(self, t: float) -> tuple[Any, Any]:
        """The Jacobian and the growth rate as functions of x, where they are known."""
        rate = self.growth_rate
        return None, None if rate is None else lambda x: rate(x, t)

    def mass(self, t: float) -> float:
        if self.growth_rate is None:
            return Masses.of(self.data, self.priors).mass(t)
        rng = np.random.default_rng(self.seed)
        _, log_weights = self.advance(self.starts(_MASS_PATHS, rng), self.times[0], t, rng)
        return float(np.exp(logsumexp(log_weights)) / _MASS_PATHS)

    def marginal(self, t: float, n: int, rng: np.random.Generator) -> Array:
        n_paths = n if self.growth_rate is None else 10 * n
        x, log_weights = self.advance(self.starts(n_paths, rng), self.times[0], t, rng)
        return x[thin(softmax(log_weights), n, rng)]

    def paths(self, times: Array, n: int, rng: np.random.Generator) -> Array:
        states = [self.starts(n, rng)]
        for start, stop in pairwise([self.times[0], *times]):
            states.append(self.advance(states[-1], start, stop, rng, grow=False)[0])
        return np.stack(states[1:], axis=1)

    def fates(self, by_descendants: bool) -> tuple[Array, list[str]]:
        states = TerminalStates.of(self.data, self.priors, self.fate_axes)
        chances = partial(
            self.chances, states, self.repeats, np.random.default_rng(self.seed), by_descendants
        )
        return states.finish(self.data.at_cells(chances, max(1, _BATCH // self.repeats)))

    def chances(
        self, states: TerminalStates, repeats: int, rng: np.random.Generator, grow: bool, x: Array, t: float
    ) -> Array:
        """(points, states): where so many paths from each point end."""
        ends, log_weights = self.advance(np.repeat(x, repeats, axis=0), t, self.times[-1], rng, grow)
        weights = softmax(log_weights.reshape(len(x), -1, 1), axis=1)
        return (weights * states.indicators(ends).reshape(len(x), repeats, -1)).sum(axis=1)

    def coupling(self, first: int, last: int) -> list[Plan]:
        """Paths from each cell, each ending at the nearest cell of the later time."""
        sources, targets = self.data.clouds[first], self.data.clouds[last]
        rows, rng = np.repeat(np.arange(len(sources)), self.repeats), np.random.default_rng(self.seed)
        columns, log_weights = np.empty_like(rows), np.empty(len(rows))
        for some in (slice(lo, lo + _COUPLED) for lo in range(0, len(rows), _COUPLED)):
            ends, log_weights[some] = self.advance(
                sources[rows[some]], self.times[first], self.times[last], rng
            )
            columns[some] = nearest(ends, targets)
        entries = (softmax(log_weights), (rows, columns))
        return [SparsePlan(sparse.coo_array(entries, shape=(len(sources), len(targets))))]

    def advance(
        self, x: Array, start: float, stop: float, rng: np.random.Generator, grow: bool = True
    ) -> tuple[Array, Array]:
        """Where the points are at `stop`, and the log of how much each has grown."""
        copies: Any = slice(None)
        if not self.sigma:  # points that start together stay together
            rows, copies = distinct_rows(x)
            x = x[rows]
        log_weights = np.zeros(len(x))
        for left, right in pairwise([start, *self.times[(self.times > start) & (self.times < stop)], stop]):
            n_steps = step_count(right - left, self.step)
            for t, after in pairwise(np.linspace(left, right, n_steps + 1)):
                step = after - t
                at = (x, t) if self.sigma else (x + self.drift(x, t) * step / 2, t + step / 2)
                if grow and self.growth_rate is not None:
                    log_weights += self.growth_rate(*at) * step
                x = x + self.drift(*at) * step
                if self.sigma:
                    size = self.noise(*at) if self.noise else self.sigma
                    x += size * np.sqrt(step) * rng.standard_normal(x.shape)
        if not np.isfinite(x).all():
            raise NotConverged("The fitted dynamics diverge when simulated. Fit again with other settings.")
        return x[copies], log_weights[copies]

    def starts(self, n: int, rng: np.random.Generator) -> Array:
        """Draws from the law at the first time."""
        if self.initial:
            return self.initial(n, rng)
        cloud = self.data.clouds[0]
        return cloud[resample(np.ones(len(cloud)), n, rng)]
