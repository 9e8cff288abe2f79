"""The unspliced and spliced RNA that each cell carries along its path."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from trajbench.core import checks
from trajbench.core.errors import InputError
from trajbench.core.types import Array
from trajbench.numerics.kinetics import relax, survival

_LIFETIMES = 10  # a random start is run for this many lifetimes of a molecule


@dataclass(frozen=True, eq=False)
class Schedule:
    """Transcription by the clock: gene g has the rate ``levels[k, g]`` after k of its `switches`."""

    switches: Array
    levels: Array

    def __call__(self, x: Array, t: Any) -> Array:
        passed = (self.switches <= t).sum(axis=0)
        return np.broadcast_to(self.levels[passed, np.arange(len(passed))], (len(x), len(passed)))


@dataclass(frozen=True, eq=False, kw_only=True)
class Kinetics:
    """du/dt = transcription − splicing × u, and ds/dt = splicing × u − degradation × s.

    Cells start at the equilibrium of their first state.

    Parameters
    ----------
    transcription
        A `Schedule`, which is solved exactly, or a function ``f(x)`` or ``f(x, t)`` → (cells, genes) of
        the process's state, which is held constant over every few steps.
    splicing
        (genes,) rates.
    degradation
        (genes,) rates, or a function like `transcription`.
    burst_size
        None gives the equations above. A number gives whole molecules, simulated exactly, which are made
        in bursts of geometric size with this mean.
    """

    transcription: Callable[..., Any]
    splicing: Any
    degradation: Any
    burst_size: float | None = None

    def __post_init__(self) -> None:
        if self.burst_size is not None:
            checks.within("burst_size", self.burst_size, 1)

    @property
    def n_genes(self) -> int:
        return len(self.splicing)

    def rates(self, x: Array, t: Any) -> list[Array]:
        """α, β and γ, each (cells, genes)."""
        given = {name: getattr(self, name) for name in ("transcription", "splicing", "degradation")}
        rates = [checks.finite(n, checks.with_time(v)(x, t) if callable(v) else v) for n, v in given.items()]
        for name, rate in zip(given, rates, strict=True):
            if rate.shape not in ((self.n_genes,), (len(x), self.n_genes)):
                raise InputError(
                    f"{name} must give a rate for each of {self.n_genes} genes, not {rate.shape}."
                )
            if rate.size and (rate.min() < 0 or (rate.min() == 0 and name != "transcription")):
                raise InputError(f"{name} rates must be above 0, but one is {rate.min():g}.")
        return [np.broadcast_to(rate, (len(x), self.n_genes)) for rate in rates]

    def start(self, x: Array, rng: np.random.Generator) -> Array:
        """(cells, 2 genes): u, then s."""
        alpha, beta, gamma = self.rates(x, 0.0)
        if self.burst_size is None:
            return np.hstack([alpha / beta, alpha / gamma])
        none, long = np.zeros(alpha.shape), _LIFETIMES / np.minimum(beta, gamma)
        return np.hstack(jump(none, none, (alpha, beta, gamma), long, self.burst_size, rng))

    def advance(self, rna: Array, x: Array, start: float, stop: float, rng: np.random.Generator) -> Array:
        """The RNA at `stop` of cells that stay near the states `x` from `start` on."""
        u, s = np.hsplit(rna, 2)
        switches: Any = self.transcription.switches if isinstance(self.transcription, Schedule) else []
        for left, right in pairwise([start, *np.clip(np.sort(switches, axis=0), start, stop), stop]):
            if np.any(right > left):
                alpha, beta, gamma = self.rates(x, (left + right) / 2)
                if self.burst_size is None:
                    u, s = relax(u, s, alpha, beta, gamma, right - left)
                else:
                    u, s = jump(u, s, (alpha, beta, gamma), right - left, self.burst_size, rng)
        return np.hstack([u, s])

    def velocity(self, rna: Array, x: Array, t: float) -> Array:
        """du/dt, then ds/dt. With bursts they are the expected rates."""
        (u, s), (alpha, beta, gamma) = np.hsplit(rna, 2), self.rates(x, t)
        gains, losses = np.hstack([alpha, beta * u]), np.hstack([beta * u, gamma * s])
        return np.where(np.isclose(gains, losses, rtol=1e-12, atol=0), 0, gains - losses)


def jump(
    u: Array, s: Array, rates: tuple[Array, Array, Array], t: Any, burst_size: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """An exact draw of the molecule counts after the time `t` at constant rates.

    Molecules do not interact, so the fate of each is drawn at once, with no loop over events.
    """
    alpha, beta, gamma, t = (array.ravel() for array in np.broadcast_arrays(*rates, t))
    new_u, new_s = _age(u.ravel().astype(int), beta, gamma, t, rng)
    new_s += rng.binomial(s.ravel().astype(int), np.exp(-gamma * t))

    where = np.repeat(np.arange(len(t)), rng.poisson(alpha * t / burst_size))
    sizes, ages = rng.geometric(1 / burst_size, len(where)), t[where] * rng.random(len(where))
    made_u, made_s = (
        np.bincount(where, n, len(t)) for n in _age(sizes, beta[where], gamma[where], ages, rng)
    )
    return (new_u + made_u).reshape(u.shape), (new_s + made_s).reshape(u.shape)


def _age(
    unspliced: Array, beta: Array, gamma: Array, t: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """How many of these molecules are still unspliced after `t`, and how many are spliced."""
    stays, _, becomes = survival(beta, gamma, t)
    left = rng.binomial(unspliced, stays)
    return left, rng.binomial(unspliced - left, np.minimum(becomes / np.maximum(1 - stays, 1e-300), 1))
