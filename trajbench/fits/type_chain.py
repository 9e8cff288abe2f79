"""The part for a method whose states are cell types, between which cells jump."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.fits.masses import interval_of
from trajbench.fits.terminal import TerminalStates
from trajbench.numerics.sampling import resample

TYPE_OUTPUTS = frozenset({"marginal", "paths", "fates", "velocity", "proportions", "flux", "free_energy"})


@dataclass(frozen=True, eq=False)
class TypeChain:
    """A Markov chain on types. A cell of a type is any observed cell of that type, from any time.

    Attributes
    ----------
    types
        Each cell's position in `names`.
    grid, shares, rates
        Times that include the observed ones, the proportions at each, and the rates in each step between
        them.
    parameters
        For each type, its potential and then its row of interactions.
    """

    data: Snapshots
    priors: Priors
    names: list[str]
    types: Array
    grid: Array
    shares: Array
    rates: Array
    parameters: Array

    def proportions(self, t: float) -> tuple[Array, list[str]]:
        step, fraction = interval_of(self.grid, t)
        return self.shares[step] @ self._moves(step, fraction), self.names

    def flux(self, t: float) -> tuple[Array, list[str]]:
        return self.proportions(t)[0][:, None] * self.rates[interval_of(self.grid, t)[0]], self.names

    def free_energy(self) -> tuple[Array, list[str]]:
        return self.parameters, self.names

    def marginal(self, t: float, n: int, rng: np.random.Generator) -> Array:
        return self.data.x[self._cells(resample(self.proportions(t)[0], n, rng), rng)]

    def paths(self, times: Array, n: int, rng: np.random.Generator) -> Array:
        """A cell stays where it is until it changes type."""
        cells = self._cells(resample(self.shares[0], n, rng), rng)
        step, upcoming, jumps_at, out = -1, cells, np.zeros(n), []
        for t in times:
            wanted, fraction = interval_of(self.grid, t)
            while step < wanted:
                step, cells = step + 1, upcoming
                kinds, rates = self.types[cells], self.rates[step]
                with np.errstate(divide="ignore"):
                    jumps_at = rng.exponential(size=n) / (rates.sum(axis=1) * np.diff(self.grid)[step])[kinds]
                moving, upcoming = np.flatnonzero(jumps_at < 1), cells.copy()
                edges = np.cumsum(rates, axis=1)[kinds[moving]]
                upcoming[moving] = self._cells(
                    (edges <= rng.random((len(moving), 1)) * edges[:, -1:]).sum(axis=1), rng
                )
            out.append(self.data.x[np.where(jumps_at < fraction, upcoming, cells)])
        return np.stack(out, axis=1)

    def fates(self, by_descendants: bool) -> tuple[Array, list[str]]:
        states = TerminalStates.of(self.data, self.priors)
        tables = [self._type_means(states.indicators(self.data.x))]
        for step in reversed(range(len(self.rates))):
            tables.insert(0, self._moves(step) @ tables[0])
        return states.finish(np.array(tables)[self._seen[self.data.snapshot_of], self.types])

    def velocity(self) -> Array:
        """The rate at which the mean of a cell's type changes, over the interval that it starts or ends."""
        centres, moves = self._type_means(self.data.x), []
        for first, last in pairwise(self._seen):
            ends = centres
            for step in reversed(range(first, last)):
                ends = self._moves(step) @ ends
            moves.append((ends - centres) / (self.grid[last] - self.grid[first]))
        return np.array([*moves, moves[-1]])[self.data.snapshot_of, self.types]

    def _moves(self, step: int, fraction: float = 1.0) -> Array:
        """The transition matrix for this much of a step, in which a cell jumps at most once."""
        rates, span = self.rates[step], fraction * (self.grid[step + 1] - self.grid[step])
        totals = rates.sum(axis=1)
        leaving = -np.expm1(-span * totals)
        return np.diag(1 - leaving) + rates * (leaving / np.maximum(totals, 1e-300))[:, None]

    @property
    def _seen(self) -> Array:
        return np.searchsorted(self.grid, self.data.times)

    @cached_property
    def _members(self) -> tuple[Array, Array]:
        return np.argsort(self.types, kind="stable"), np.cumsum([0, *np.bincount(self.types)])

    def _cells(self, types: Array, rng: np.random.Generator) -> Array:
        order, starts = self._members
        return order[rng.integers(starts[types], starts[types + 1])]

    def _type_means(self, values: Array) -> Array:
        order, starts = self._members
        return np.add.reduceat(values[order], starts[:-1]) / np.diff(starts)[:, None]
