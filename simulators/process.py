"""A stochastic differential equation with birth and death."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import exprel

from trajbench.core.errors import InputError
from trajbench.core.types import Array
from trajbench.numerics.sampling import thin

from .fields import Field, constant_rate
from .integrator import evaluate, integrate

MAX_POPULATION = 20_000_000
_STEPS_BETWEEN_DIVISIONS = 20


@dataclass(frozen=True, eq=False)
class Process:
    """dX = drift dt + sigma dW from X₀ ~ N(start, spread²), where cells divide in place and die."""

    drift: Field
    sigma: float
    start: Array
    spread: float
    step: float
    birth: Field | None = None
    death: Field | None = None

    @property
    def rates(self) -> tuple[Field, Field] | None:
        """Birth and death, or None if the population does neither."""
        if self.birth is None and self.death is None:
            return None
        return self.birth or constant_rate(0), self.death or constant_rate(0)

    def growth(self, x: Array, t: float) -> Array:
        """Birth minus death rate."""
        if self.rates is None:
            return np.zeros(len(x))
        return (evaluate(self.rates[0], x, t) - evaluate(self.rates[1], x, t))[:, 0]

    def founders(self, n: int, rng: np.random.Generator) -> Array:
        """Cells at time 0."""
        return self.start + self.spread * rng.standard_normal((n, len(self.start)))

    def advance(
        self, x: Array, start: float, stop: float, rng: np.random.Generator, with_rates: bool = False
    ) -> tuple[Array, Array]:
        """Where each cell ends, and (cells, 2): its integrated birth and death rates, if asked for."""
        rates = self.rates if with_rates else None
        x, totals = integrate(self.drift, self.sigma, x, (start, stop), self.step, rng, rates)
        if not np.isfinite(x).all():
            raise InputError(
                f"The simulation diverged before time {stop:g}: the drift is unstable, or too steep for "
                f"steps of {self.step:g} with noise {self.sigma:g}. Lower `step`."
            )
        return x, totals

    def population(self, t: float, n_founders: int, rng: np.random.Generator) -> Array:
        """Every living descendant of new founders at time `t`.

        Offspring are placed every few steps. Their number follows the birth-death law for the rates met
        along the path, so the expected population is exact.
        """
        x = self.founders(n_founders, rng)
        n_rounds = int(np.ceil(t / (self.step * _STEPS_BETWEEN_DIVISIONS))) if self.rates else 1
        edges = np.linspace(0, t, n_rounds + 1)
        for start, stop in pairwise(edges):
            x, totals = self.advance(x, start, stop, rng, with_rates=True)
            if self.rates:
                x = np.repeat(x, _offspring(totals[:, 0], totals[:, 1], stop, rng), axis=0)
        return x

    def snapshot(self, t: float, n: int, rng: np.random.Generator) -> Array:
        """`n` cells taken from a population of their own, as in a destructive experiment."""
        n_founders = max(200, 4 * n) if self.rates else n
        while len(x := self.population(t, n_founders, rng)) < n:
            n_founders *= 8
            if n_founders > MAX_POPULATION:
                raise InputError(f"The population dies out before time {t:g}. Lower the death rate.")
        return x[rng.choice(len(x), n, replace=False)]

    def law(self, t: float, n: int, rng: np.random.Generator) -> Array:
        """`n` unrelated cells from an endless population: single paths, kept as often as they grew."""
        x, log_weights = np.empty((0, len(self.start))), np.empty(0)
        while True:
            more, totals = self.advance(self.founders(n, rng), 0, t, rng, with_rates=True)
            x, log_weights = np.vstack([x, more]), np.append(log_weights, totals[:, 0] - totals[:, 1])
            weights = np.exp(log_weights - log_weights.max())
            if weights.sum() >= n or len(x) >= 50 * n:  # enough that no cell is drawn twice
                return x[thin(weights, n, rng)]


def _offspring(birth: Array, death: Array, t: float, rng: np.random.Generator) -> Array:
    """Family sizes of a linear birth-death process with these integrated rates (Kendall 1948)."""
    if np.exp(np.minimum(birth - death, 50)).sum() > MAX_POPULATION:
        raise InputError(
            f"The population passes {MAX_POPULATION:,} cells by time {t:g}. Lower the birth rate, the "
            "duration or the number of cells."
        )
    exposure = exprel(birth - death)
    mean_if_alive = 1 + birth * exposure
    survives = rng.random(len(birth)) >= death * exposure / mean_if_alive
    return survives * rng.geometric(1 / mean_if_alive)
