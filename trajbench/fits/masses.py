"""The size of the population over time, as far as the priors tell it."""

from dataclasses import dataclass

import numpy as np

from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array


@dataclass(frozen=True, eq=False)
class Masses:
    """A part that gives `mass`: sizes at the observed times, with steady growth between them."""

    times: Array
    sizes: Array

    @classmethod
    def of(cls, data: Snapshots, priors: Priors) -> Masses:
        """From the population prior; else from the growth prior; else 1. Never from sample sizes."""
        if priors.population is not None:
            sizes = np.array([priors.population[t] for t in data.times])
            return cls(data.times, sizes / sizes[0])
        if priors.growth is None:
            return cls(data.times, np.ones(len(data.times)))
        # The log of the mass rises at the mean rate of the living cells.
        means = np.array([priors.growth[rows].mean() for rows in data.rows_by_time])
        rises = np.diff(data.times) * (means[:-1] + means[1:]) / 2
        return cls(data.times, np.exp(np.append(0, np.cumsum(rises))))

    def mass(self, t: float) -> float:
        return float(np.exp(np.interp(t, self.times, np.log(self.sizes))))


def interval_of(times: Array, t: float) -> tuple[int, float]:
    """The interval between observed times that holds `t`, and how far through it `t` lies."""
    i = int(np.clip(np.searchsorted(times, t, side="right") - 1, 0, len(times) - 2))
    return i, (t - times[i]) / (times[i + 1] - times[i])
