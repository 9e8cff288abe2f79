"""The unbalanced diffusion Schrödinger bridge."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import torch
from scipy.optimize import brentq
from scipy.special import logsumexp, softmax
from torch import Tensor

from trajbench.core import checks
from trajbench.core.diagnostics import Diagnostics
from trajbench.core.errors import InputError
from trajbench.core.types import Array
from trajbench.estimators.base import Presets, setting
from trajbench.estimators.neural.bridges import BLOCK, Bridges, Regressor, pairs_for_each
from trajbench.estimators.neural.course import Course
from trajbench.estimators.neural.dynamics import Learned
from trajbench.estimators.neural.method import GATE, SMOKE, NeuralDynamics
from trajbench.estimators.references import cite
from trajbench.estimators.trained import FIXED, in_turn, own_default
from trajbench.numerics.cloud_losses import (
    nearest_rows,
    squared_distances,
)
from trajbench.numerics.gibbs import noise_epsilon
from trajbench.numerics.integrators import steps_for
from trajbench.numerics.networks import Draws, as_array
from trajbench.numerics.pairs import paired

_LANDMARKS, _PATHS, _WIDEST = 250, 4000, 8.0


@dataclass(frozen=True, kw_only=True)
class UDSB(NeuralDynamics):
    """The Schrödinger bridge of cells that die and divide where ``priors.growth`` says, as the masses need.

    A forward and a backward drift start from the static bridge. Each is then fitted, in turn, to the time
    reversal of the other's weighted paths.

    Parameters
    ----------
    batch_size
        The points in a step, from all the intervals.
    rounds
        Of that alternation.
    """

    name, kind = "udsb", "drift"
    citation = "Pariset, Hsieh, Bunne, Krause and De Bortoli 2023, arXiv"
    bibtex = cite("pariset2023")
    outputs = NeuralDynamics.outputs | {"growth"}
    needs, uses = frozenset({"sigma"}), NeuralDynamics.uses | {"growth"}
    presets: ClassVar[Presets] = {
        "smoke": SMOKE | {"rounds": 1},
        "gate": GATE | {"patience": 60, "tol": 0.01, "rounds": 1, "n_steps": 16},
        "paper": FIXED | {"width": 32, "learning_rate": 1e-3, "max_iter": 1000, "n_steps": 100, "rounds": 10},
    }

    batch_size: int = own_default("batch_size", 256)
    patience: int = own_default("patience", 300)
    max_iter: int = own_default("max_iter", 20_000)
    n_steps: int = setting(32, checks.whole(1, 10_000))
    rounds: int = setting(2, checks.whole(0))

    def learn(self, course: Course, draws: Draws) -> Learned:
        ferryman, sigma = Ferryman(course, draws), course.sigma
        forwards, backwards = (Regressor(course, draws, self.width) for _ in range(2))
        bridges = ferryman.static_bridges(draws)

        def start(draws: Draws, _: float) -> Tensor:
            at = bridges.draw(draws, self.batch_size, sigma)
            away, weight = at.sd * at.noise / at.gap, 2 * (at.done * (1 - at.done)).sqrt()
            ahead = at.error(weight * forwards(at.x, at.t), weight * (at.slope - away / (1 - at.done)))
            return ahead + at.error(weight * backwards(at.x, at.t), weight * (at.slope + away / at.done))

        def reverse(teacher: Regressor, pupil: Regressor, sign: int) -> Diagnostics:
            paths = Paths(course, draws, teacher, sign, self.n_steps, ferryman)

            def loss(draws: Draws, _: float) -> Tensor:
                rows = draws.rows(len(paths.means), self.batch_size)
                noise = draws.normal(len(rows), course.dim)
                noise, rows = torch.cat([noise, -noise]), rows.repeat(2)
                root, t, weights = paths.steps[rows].sqrt(), paths.times[rows], paths.weights[rows]
                x = paths.means[rows] + sigma * root * noise
                with torch.no_grad():
                    target = teacher(x, t) + sign * sigma * noise / root
                return (((pupil(x, t) - target).square() - target.square()) * weights).sum() / weights.sum()

            gentle = self.with_settings(
                learning_rate=self.learning_rate / 10, patience=-(-self.patience // 2)
            )
            return gentle.optimise([pupil], loss, draws, floor=0.1)

        records = [self.optimise([forwards, backwards], start, draws, floor=0.1)]
        for _ in range(self.rounds):
            records += [reverse(forwards, backwards, 1), reverse(backwards, forwards, -1)]
        Paths(course, draws, forwards, 1, self.n_steps, ferryman)
        return Learned(in_turn(records), forwards, ferryman.rate)


class Ferryman:
    """The growth rate: the prior's at the nearest cell, with births times a factor and deaths over it.

    Each interval has the factor that gives its mass. Without a prior, all cells grow alike.
    """

    def __init__(self, course: Course, draws: Draws) -> None:
        self.course, self.draws, self.rises = course, draws, np.diff(np.log(course.masses))
        self.factors, rates = np.ones(len(self.rises)), self.rises / course.gaps
        marks = [course.spread_out(k, _LANDMARKS) for k in range(len(course.times))]
        pairs = [np.concatenate(pair) for pair in pairwise(marks)]
        rows = [np.resize(pair, max(map(len, pairs))) for pair in pairs]
        self.cells = draws.tensor([course.points(some) for some in rows])
        self.priors = draws.tensor([self.prior(*pair) for pair in zip(rows, rates, strict=True)])

    def prior(self, rows: Array, otherwise: float) -> Array:
        rates = self.course.priors.growth
        return np.full(len(rows), otherwise) if rates is None else rates[rows] * self.course.duration

    def nearest_prior(self, x: Tensor, k: int) -> Tensor:
        if self.course.priors.growth is None:
            return self.priors[k][:1].expand(len(x), 1)
        return self.priors[k][nearest_rows(x, self.cells[k]), None]

    def rate(self, x: Tensor, t: Any) -> Tensor:
        """All in torch, so that it can be saved."""
        k = (self.draws.tensor(self.course.times[1:-1]) <= t).sum(0, keepdim=True)
        cells, rates, factor = (
            v.index_select(0, k)[0] for v in (self.cells, self.priors, self.draws.tensor(self.factors))
        )
        if self.course.priors.growth is None:
            return rates[:1].expand(len(x), 1)
        rates = rates[squared_distances(x, cells).argmin(1), None]
        return torch.where(rates > 0, rates * factor, rates / factor)

    def grown(self, births: Array, deaths: Array, k: int) -> Array:
        return births * self.factors[k] - deaths / self.factors[k]

    def balance(self, births: Array, deaths: Array, k: int) -> None:
        """Set the factor from each path's integrated rates, if the population's sizes are known."""
        if self.course.priors.population is None or self.course.priors.growth is None:
            return

        def excess(log_factor: float) -> float:
            self.factors[k] = np.exp(log_factor)
            return logsumexp(self.grown(births, deaths, k), b=1 / len(births)) - self.rises[k]

        low, high = excess(-_WIDEST), excess(_WIDEST)
        excess(brentq(excess, -_WIDEST, _WIDEST) if low < 0 < high else _WIDEST * np.sign(-high))
        if not low - 0.05 <= 0 <= high + 0.05:
            raise InputError(
                f"udsb cannot change the population by the factor {np.exp(self.rises[k]):.3g} in interval "
                f"{k + 1}: priors.growth has too few {'births' if high < 0 else 'deaths'} there. "
                "Change one of the two priors."
            )

    def static_bridges(self, draws: Draws) -> Bridges:
        """Each cell grows at its own prior rate, and its descendants are sent to the next snapshot."""
        course, pairs, log_weights = self.course, [], []
        for k, gap in enumerate(course.gaps):
            sources, targets = (course.spread_out(k + j, BLOCK) for j in (0, 1))
            x, y, logs = course.points(sources), course.points(targets), self.prior(sources, 0.0) * gap
            births, deaths = np.maximum(logs, 0), np.maximum(-logs, 0)
            with suppress(InputError):  # the cells may meet other rates on their way
                self.balance(births, deaths, k)
            logs = self.grown(births, deaths, k).clip(-3, 3)
            rows, columns = paired(
                x, y, noise_epsilon(course.sigma, gap), pairs_for_each(course), draws.rng, np.exp(logs)
            )
            pairs.append((x[rows], y[columns]))
            log_weights.append(np.column_stack([-logs[rows], np.zeros(len(rows))]))
        return Bridges(course, draws, pairs, log_weights)


class Paths:
    """Simulated steps from each snapshot to the next, or with `sign` −1 to the one before.

    A step has the mean of its end, the time there, its length, and the weight of its path.
    """

    @torch.no_grad()
    def __init__(
        self, course: Course, draws: Draws, drift: Regressor, sign: int, n_steps: int, ferryman: Ferryman
    ) -> None:
        parts, n = [], max(_PATHS // len(course.gaps), 100)
        for k, gap in enumerate(course.gaps):
            count, origin = steps_for(gap, n_steps), k + (sign < 0)
            x, step, means, rates = course.batch(draws, origin, n), gap / count, [], []
            times = course.times[origin] + sign * step * np.arange(count + 1)
            for t in times[:-1].tolist():
                rates.append(as_array(ferryman.nearest_prior(x, k))[:, 0] * step)
                means.append(x + sign * step * drift(x, t))
                x = means[-1] + course.sigma * step**0.5 * draws.normal(*x.shape)
            births, deaths = (
                np.cumsum(np.maximum(side * np.array(rates), 0), axis=0, dtype=float) for side in (1, -1)
            )
            if sign > 0:
                ferryman.balance(births[-1], deaths[-1], k)
            weights = n * softmax(sign * ferryman.grown(births, deaths, k), axis=1)
            columns = np.column_stack([np.repeat(times[1:], n), np.full(n * count, step), weights.ravel()])
            parts.append(torch.cat([torch.cat(means), draws.tensor(columns)], 1))
        self.means, self.times, self.steps, self.weights = torch.cat(parts).split([course.dim, 1, 1, 1], 1)
