"""A linear Gaussian model whose weights come in groups, each with a prior scale that the data chooses."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from trajbench.core.types import Array

_FACTORS = np.exp(np.arange(-4, 3.01, 0.25))
_LOG_SPREAD = 1.5  # the prior sd of a scale's log


@dataclass(frozen=True, eq=False)
class Group:
    """Weights whose prior sd is about `usual`, or exactly that if it `is_fixed`.

    With `odds` the group is optional: it must raise the log of the data's likelihood by that much.
    """

    name: str
    weights: Array
    usual: float
    odds: float = 0.0
    is_fixed: bool = False
    is_positive: bool = False


@dataclass(frozen=True, eq=False)
class Likelihood:
    """exp(pull · w − w · precision w / 2), as a function of the weights."""

    precision: Array
    pull: Array

    def __add__(self, other: Likelihood) -> Likelihood:
        return Likelihood(self.precision + other.precision, self.pull + other.pull)

    def __mul__(self, power: float) -> Likelihood:
        return Likelihood(power * self.precision, power * self.pull)


class Posterior:
    """Under a prior sd for each weight. One of 0 keeps its weight at 0."""

    def __init__(self, likelihood: Likelihood, sds: Array) -> None:
        self.likelihood, self.free = likelihood, np.flatnonzero(sds)
        self.sds = sds[self.free]
        system = likelihood.precision[np.ix_(self.free, self.free)] * np.outer(self.sds, self.sds)
        self.root = linalg.cholesky(system + np.eye(len(system)), lower=True, check_finite=False)

    def _whitened(self, columns: Array) -> Array:
        return linalg.solve_triangular(
            self.root, (self.sds * columns[self.free].T).T, lower=True, check_finite=False
        )

    def spread(self, normals: Array) -> Array:
        """(weights, draws): standard normals, (free weights, draws), as deviations from the mean."""
        out = np.zeros((len(self.likelihood.pull), normals.shape[1]))
        out[self.free] = self.sds[:, None] * linalg.solve_triangular(
            self.root, normals, lower=True, trans="T"
        )
        return out

    @property
    def mean(self) -> Array:
        return self.spread(self._whitened(self.likelihood.pull)[:, None])[:, 0]

    def covariance(self) -> Array:
        return (root := self.spread(np.eye(len(self.free)))) @ root.T

    def unexplained(self, weights: Array) -> Likelihood:
        """That of some weights that are now held at 0, with all the free ones integrated out."""
        precision, pull = self.likelihood.precision, self.likelihood.pull
        shared = self._whitened(precision[:, weights])
        return Likelihood(
            precision[np.ix_(weights, weights)] - shared.T @ shared,
            pull[weights] - self._whitened(pull) @ shared,
        )


def best_scale(group: Group, others: Posterior) -> tuple[float, float]:
    """The scale that makes the data most likely, and the log of how much more so, beyond the odds."""
    left = others.unexplained(group.weights)
    if group.is_positive and left.pull.min() <= 0:
        return group.usual, -group.odds
    values, vectors = linalg.eigh(left.precision, check_finite=False)
    variances, values = (group.usual * _FACTORS[:, None]) ** 2, np.maximum(values, 0)
    gains = (
        variances * (left.pull @ vectors) ** 2 / (1 + variances * values) - np.log1p(variances * values)
    ).sum(axis=1) / 2
    gains -= (np.log(_FACTORS) / _LOG_SPREAD) ** 2 / 2
    return float(group.usual * _FACTORS[gains.argmax()]), float(gains.max()) - group.odds


def usual_sds(groups: Sequence[Group]) -> Array:
    """Without the optional groups."""
    sds = np.zeros(sum(len(group.weights) for group in groups))
    for group in groups:
        sds[group.weights] = group.usual * (not group.odds)
    return sds


def improved_sds(likelihood: Likelihood, groups: Sequence[Group], sds: Array) -> Array:
    """Optional groups join afresh, the best first, while one is worth its odds. Then each scale is tuned."""
    sds, waiting = sds.copy(), [group for group in groups if group.odds]
    for group in waiting:
        sds[group.weights] = 0
    while waiting:
        others = Posterior(likelihood, sds)
        (scale, gain), group = max(((best_scale(g, others), g) for g in waiting), key=lambda pair: pair[0][1])
        if gain < 0:
            break
        sds[group.weights] = scale
        waiting.remove(group)
    for group in groups:
        if not group.is_fixed and group not in waiting:
            sds[group.weights] = 0
            scale, gain = best_scale(group, Posterior(likelihood, sds))
            sds[group.weights] = scale * (not group.odds or gain >= 0)
    return sds
