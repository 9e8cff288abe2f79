"""The truth of a simulation, found by running its process again."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import logsumexp

from trajbench.core import checks
from trajbench.core.errors import InputError, NotOffered
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array, Seed

from .integrator import evaluate
from .process import Process

if TYPE_CHECKING:
    import pandas as pd

_MASS_PATHS, _MASS_KNOTS = 20_000, 50
_FATE_BATCH = 1 << 20  # paths simulated at once


def nearest_centre(centres: Mapping[str, Any], x: Array) -> Array:
    """For each row of `x`, the position in `centres` of the fate whose region holds it."""
    points = np.array(list(centres.values()))
    return np.argmax(x @ points.T - 0.5 * (points**2).sum(axis=1), axis=1)


@dataclass(frozen=True, eq=False)
class SimulatedTruth:
    """Implements `trajbench.Truth`. A fate is the nearest of `centres` at the last observed time."""

    process: Process
    data: Snapshots
    centres: Mapping[str, Any]

    @property
    def sigma(self) -> float:
        return self.process.sigma

    @property
    def fate_names(self) -> tuple[str, ...]:
        return tuple(self.centres)

    def marginal(self, t: float, n: int, rng: Seed = None) -> Array:
        return self.process.law(self._within(t)[0], checks.count("n", n), checks.generator(rng))

    def paths(self, times: Any, n: int, rng: Seed = None) -> Array:
        rng = checks.generator(rng)
        states = [self.process.founders(checks.count("n", n), rng)]
        for start, stop in pairwise([0.0, *self._within(times)]):
            states.append(self.process.advance(states[-1], start, stop, rng)[0])
        return np.stack(states[1:], axis=1)

    def fates(self, rng: Seed = 0, repeats: int = 100) -> "pd.DataFrame":
        import pandas as pd

        if not self.centres:
            raise NotOffered("This scenario has no fates.")
        rng, repeats = checks.generator(rng), checks.count("repeats", repeats)

        def chances(x: Array, t: float) -> Array:
            ends, _ = self.process.advance(np.repeat(x, repeats, axis=0), t, self.data.times[-1], rng)
            fate = nearest_centre(self.centres, ends).reshape(len(x), repeats, 1)
            return (fate == np.arange(len(self.centres))).mean(axis=1)

        table = self.data.at_cells(chances, batch=max(1, _FATE_BATCH // repeats))
        return pd.DataFrame(table, columns=list(self.centres))

    def drift(self, x: Any, t: float) -> Array:
        return evaluate(self.process.drift, checks.points("x", x, self.data.dim), checks.number("t", t))

    def velocity(self) -> Array:
        return self.data.at_cells(self.drift)

    def growth(self) -> Array:
        return self.data.at_cells(self.process.growth)

    def mass(self, t: float) -> float:
        return float(np.exp(np.interp(self._within(t)[0], *self._log_mass)))

    @cached_property
    def _log_mass(self) -> tuple[Array, Array]:
        """Times, and the log of the mean number of descendants of a founder at each."""
        knots, log_mass = np.linspace(0, self.data.times[-1], _MASS_KNOTS + 1), np.zeros(_MASS_KNOTS + 1)
        if self.process.rates:
            rng = np.random.default_rng(0)  # a property of the process, the same for every seed
            x, log_weights = self.process.founders(_MASS_PATHS, rng), np.zeros(_MASS_PATHS)
            for k in range(_MASS_KNOTS):
                x, totals = self.process.advance(x, knots[k], knots[k + 1], rng, with_rates=True)
                log_weights += totals[:, 0] - totals[:, 1]
                log_mass[k + 1] = logsumexp(log_weights) - np.log(_MASS_PATHS)
        return knots, log_mass

    def _within(self, times: Any) -> Array:
        times, end = checks.increasing("time", times), self.data.times[-1]
        if times[0] < 0 or times[-1] > end * (1 + 1e-9):
            raise InputError(f"The simulation runs from time 0 to {end:g}, but {times} was asked for.")
        return times
