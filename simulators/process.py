"""What cells really do: drift, noise, division, death, migration and splicing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from trajbench.core import checks
from trajbench.core.errors import InputError
from trajbench.core.types import Array
from trajbench.numerics.steps import step_count

from .fields import Field, as_field
from .integrator import Equation
from .splicing import Kinetics

_STEPS, _STEPS_PER_ROUND = 1000, 10
_FURTHEST = 1e6  # times the starting scale: a cell that goes further has diverged


@dataclass(frozen=True, eq=False, kw_only=True)
class Process:
    """dX = drift dt + sigma dW for a state of expression axes, followed by any axes of position.

    Each function is ``f(x)`` or ``f(x, t)`` of the (cells, axes) state, or a compiled field.

    Parameters
    ----------
    drift, migration
        The velocities of the expression axes, and of the 2 or 3 axes of position if there are any.
    sigma
        One noise for all axes, or one for each.
    start, spread
        The state at time 0 is `start`, a vector or a function ``start(n, rng)``, plus noise of sd `spread`.
    duration, step
        The last time, and the longest step of the integrator: by default a thousandth of `duration`.
    birth, death
        Rates, as numbers or functions. Cells divide in place.
    nonnegative
        Whether expression is clipped at 0.
    kinetics
        The splicing that the state drives.
    fates
        The centre of each fate's region, on the first axes. A cell's fate is the nearest at `duration`.
    topology, network
        Known facts to pass on: edges between named milestones, and the signed regulation matrix.
    """

    drift: Any
    sigma: Any
    start: Any
    spread: float = 0.0
    duration: float
    step: float | None = None
    birth: Any = None
    death: Any = None
    migration: Any = None
    nonnegative: bool = False
    kinetics: Kinetics | None = None
    fates: Mapping[str, Any] = field(default_factory=dict)
    topology: Sequence[tuple[str, str]] = ()
    network: Any = None

    def __post_init__(self) -> None:
        checks.within("spread", self.spread, 0)
        checks.positive("duration", self.duration)
        for name, kind in {"fates": Mapping, "topology": Sequence, "kinetics": Kinetics | None}.items():
            if not isinstance(getattr(self, name), kind):
                raise InputError(f"{name} cannot be {getattr(self, name)!r}. See help(Process) for its form.")
        if self.step is not None:
            checks.within("step", self.step, 1e-6 * self.duration)

    @cached_property
    def equation(self) -> Equation:
        """The checked fields."""
        probe = self._probe
        axes, drift = probe.shape[1], as_field("drift", self.drift, probe)
        migration = None if self.migration is None else as_field("migration", self.migration, probe)
        if migration and migration.width not in (2, 3):
            raise InputError(f"migration must have 2 or 3 components, but it has {migration.width}.")
        if (moved := drift.width + (migration.width if migration else 0)) != axes:
            raise InputError(f"start has {axes} axes, but drift and migration give {moved} velocities.")
        sigma = checks.finite("sigma", self.sigma)
        if sigma.shape not in ((), (axes,)) or sigma.min() < 0:
            raise InputError(f"sigma must be one number from 0, or {axes} of them, not {self.sigma!r}.")
        sizes = {np.shape(centre) for centre in self.fates.values()}
        if len(sizes) > 1 or not sizes <= {(k + 1,) for k in range(axes)}:
            raise InputError(f"The centres in fates must be vectors of one length, at most {axes}.")
        floor = np.where((np.arange(axes) < drift.width) & self.nonnegative, 0.0, -np.inf)
        grows = self.birth is not None or self.death is not None
        rates = (self._rate("birth"), self._rate("death")) if grows else None
        return Equation(drift, migration, rates, np.full(axes, sigma), floor)

    @cached_property
    def _probe(self) -> Array:
        return self.first_states(17, np.random.default_rng(0))

    def _rate(self, name: str) -> Field:
        rate = as_field(name, getattr(self, name) or 0.0, self._probe)
        if rate.width != 1:
            raise InputError(f"{name} must give one rate for each cell, but it gives {rate.width}.")
        return rate

    @property
    def dim(self) -> int:
        """The number of expression axes."""
        return self.equation.drift.width

    @property
    def n_axes(self) -> int:
        """The number of axes of expression and position. A cell's row holds its RNA after them."""
        return len(self.equation.sigma)

    @property
    def space(self) -> slice:
        """The columns of a cell's row that hold its position."""
        return slice(self.dim, self.n_axes)

    def first_states(self, n: int, rng: np.random.Generator) -> Array:
        """Cells at time 0, without their RNA."""
        x = checks.points(
            "start", self.start(n, rng) if callable(self.start) else np.tile(self.start, (n, 1))
        )
        if len(x) != n:
            raise InputError(f"start must give a row for each cell, but it gave {x.shape} for {n}.")
        return x + self.spread * rng.standard_normal(x.shape)

    def founders(self, n: int, rng: np.random.Generator, with_rna: bool = True) -> Array:
        """Cells at time 0."""
        x = np.maximum(self.first_states(n, rng), self.equation.floor)
        return np.hstack([x, self.kinetics.start(x, rng)]) if self.kinetics and with_rna else x

    def rounds(self, start: float, stop: float) -> Iterator[tuple[float, float]]:
        """Spans of a few steps. Offspring are placed, and RNA is updated, at the end of each."""
        n = step_count(stop - start, self._step * _STEPS_PER_ROUND)
        return pairwise(np.linspace(start, stop, n + 1))

    @property
    def _step(self) -> float:
        return self.step or self.duration / _STEPS

    def advance(
        self, cells: Array, start: float, stop: float, rng: np.random.Generator, with_rates: bool = False
    ) -> tuple[Array, Array]:
        """The cells at `stop`, and (cells, 2): their integrated birth and death rates, if asked for."""
        x, rna = cells[:, : self.n_axes], cells[:, self.n_axes :]
        if self.kinetics is None or rna.shape[1] == 0:
            return self._move(x, start, stop, rng, with_rates)
        totals = np.zeros((len(x), 2))
        for left, right in self.rounds(start, stop):
            moved, more = self._move(x, left, right, rng, with_rates)
            x, rna, totals = (
                moved,
                self.kinetics.advance(rna, (x + moved) / 2, left, right, rng),
                totals + more,
            )
        return np.hstack([x, rna]), totals

    def _move(
        self, x: Array, start: float, stop: float, rng: np.random.Generator, with_rates: bool
    ) -> tuple[Array, Array]:
        x, totals = self.equation.integrate(x, start, stop, self._step, rng, with_rates)
        if not np.abs(x).max(initial=0) < self._reach:
            raise InputError(
                f"The simulation diverged before time {stop:g}: the drift is unstable, or too steep for "
                f"steps of {self._step:g}. Lower `step`, or confine the drift."
            )
        if not totals.min(initial=0) >= 0:
            raise InputError(f"A birth or death rate is negative or NaN before time {stop:g}.")
        return x, totals

    @cached_property
    def _reach(self) -> float:
        noise = self.equation.sigma.max() * np.sqrt(self.duration)
        return _FURTHEST * max(np.abs(self._probe).max(), noise, 1.0)

    def velocity(self, cells: Array, t: float) -> Array:
        """The expected rate of change of each column."""
        x, rna = cells[:, : self.n_axes], cells[:, self.n_axes :]
        parts = [f(x, t) for f in (self.equation.drift, self.equation.migration) if f]
        return np.hstack([*parts, self.kinetics.velocity(rna, x, t)] if self.kinetics else parts)

    def growth(self, cells: Array, t: float) -> Array:
        """Birth minus death rate."""
        if self.equation.rates is None:
            return np.zeros(len(cells))
        birth, death = (rate(cells[:, : self.n_axes], t) for rate in self.equation.rates)
        return (birth - death)[:, 0]

    def fate_of(self, cells: Array) -> Array:
        """For each cell, the position in `fates` of the region that holds it."""
        centres = np.array(list(self.fates.values()), dtype=float)
        return np.argmax(cells[:, : centres.shape[1]] @ centres.T - 0.5 * (centres**2).sum(axis=1), axis=1)
