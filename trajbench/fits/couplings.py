"""The couplings part: plans between consecutive times, and all that follows from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import log_softmax, logsumexp, softmax

from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.fits.masses import Masses, interval_of
from trajbench.fits.terminal import TerminalStates
from trajbench.numerics.distances import distinct_rows, nearest
from trajbench.numerics.plans import Plan
from trajbench.numerics.sampling import resample, spread_rows

COUPLING_OUTPUTS = frozenset({"marginal", "paths", "coupling", "fates", "velocity", "drift", "mass"})
_MANY_FEATURES, _SHEET_CELLS = 50, 1000
_FLAT = 0.1  # of the variance in the middle of a bridge


@dataclass(frozen=True, eq=False)
class Support:
    """The points that carry the law at one time, when they are not the observed cells.

    `readout` is a plan from the cells observed at that time to the points.
    """

    points: Array
    log_weights: Array
    readout: Plan | None = None


class Couplings:
    """A Markov chain through the snapshots.

    Parameters
    ----------
    plans
        One for each interval. Where a plan's marginals differ from the laws at its ends, that is growth.
    sigma
        The noise of the Brownian bridges between times; 0 gives straight lines.
    supports
        One for each time. By default the observed cells, equally weighted.
    fate_axes
        Those of x by which a point gets its fate, if not all.
    """

    def __init__(
        self,
        data: Snapshots,
        priors: Priors,
        plans: Sequence[Plan],
        sigma: float = 0.0,
        supports: Sequence[Support] | None = None,
        fate_axes: slice | None = None,
    ) -> None:
        self.data, self.priors, self.plans, self.sigma = data, priors, plans, sigma
        self.supports = supports or [Support(cloud, np.zeros(len(cloud))) for cloud in data.clouds]
        self.times, self.gaps = data.times, np.diff(data.times)
        self.masses, self.fate_axes = Masses.of(data, priors), fate_axes

    def mass(self, t: float) -> float:
        return self.masses.mass(t)

    def marginal(self, t: float, n: int, rng: np.random.Generator) -> Array:
        i, fraction = interval_of(self.times, t)
        if fraction in (0, 1):
            support = self.supports[i + int(fraction)]
            return support.points[resample(softmax(support.log_weights), n, rng)]
        # Only this fraction of the interval's growth has happened.
        before, after = self._log_growth(i)
        plan = self.plans[i].scaled((fraction - 1) * before, fraction * after)
        rows = resample(softmax(plan.log_row_mass), n, rng)
        ends = self.supports[i + 1].points[plan.draw(rows, rng)]
        return self._bridge(self.supports[i].points[rows], self.times[i], ends, self.times[i + 1], t, rng)

    def paths(self, times: Array, n: int, rng: np.random.Generator) -> Array:
        rows = resample(softmax(self.supports[0].log_weights), n, rng)
        x = ends = self.supports[0].points[rows]
        now, reached, out = self.times[0], 0, []
        for t in times:
            while self.times[reached] < t:
                x, now, rows = ends, self.times[reached], self.plans[reached].draw(rows, rng)
                reached += 1
                ends = self.supports[reached].points[rows]
            x, now = self._bridge(x, now, ends, self.times[reached], t, rng), t
            out.append(x)
        return np.stack(out, axis=1)

    def coupling(self, first: int, last: int) -> list[Plan]:
        """Factors whose product is the joint law of the cells at two times."""
        into, out_of = self.supports[first].readout, self.supports[last].readout
        steps = [into, *self.plans[first:last], None if out_of is None else out_of.T]
        head, *rest = (step for step in steps if step is not None)
        return [head.scaled(-logsumexp(head.log_row_mass)), *(step.transition() for step in rest)]

    def fates(self, by_descendants: bool) -> tuple[Array, list[str]]:
        states = TerminalStates.of(self.data, self.priors, self.fate_axes)
        tables = [states.indicators(self.supports[-1].points)]
        for i in reversed(range(len(self.plans))):
            if by_descendants:
                before, after = (np.exp(log - log.max())[:, None] for log in self._log_growth(i))
                descendants = before * self.plans[i].expect(after * tables[0])
                tables.insert(0, descendants / descendants.max() + 1e-300)
            else:
                tables.insert(0, self.plans[i].expect(tables[0]))
        return states.finish(self.data.in_row_order([self._read(i, table) for i, table in enumerate(tables)]))

    def velocity(self) -> Array:
        return self.data.in_row_order(self._extended(self._velocities))

    def drift(self, x: Array, t: float) -> Array:
        i, fraction = interval_of(self.times, t)
        return self._velocities[i][self._nearest_traveller(x, i, fraction)]

    def growth(self) -> Array:
        """The rate at which each cell's row outweighs it, on top of the growth of the whole population."""
        overall = np.diff(np.log(self.masses.sizes))
        rates = [
            self._read(i, (self._log_source_growth(i)[:, None] + overall[i]) / gap)
            for i, gap in enumerate(self.gaps)
        ]
        return self.data.in_row_order(self._extended(rates))[:, 0]

    @cached_property
    def _velocities(self) -> list[Array]:
        """For each interval, the mean displacement per unit time of the cells at its start."""
        return [
            self._read(i, (plan.expect(self.supports[i + 1].points) - self.supports[i].points) / self.gaps[i])
            for i, plan in enumerate(self.plans)
        ]

    def _nearest_traveller(self, x: Array, i: int, fraction: float) -> Array:
        """The cell of time i whose expected position, that far through the interval, is nearest."""
        return nearest(x, self.data.clouds[i] + fraction * self.gaps[i] * self._velocities[i])

    def _extended(self, by_interval: list[Array]) -> list[Array]:
        """The last cells have no interval ahead. They take the value of the nearest expected arrival."""
        last = len(self.plans) - 1
        return [*by_interval, by_interval[last][self._nearest_traveller(self.data.clouds[-1], last, 1.0)]]

    def _log_growth(self, i: int) -> tuple[Array, Array]:
        """Relative growth of the sources before interval i's transport, and of the targets after it."""
        after = log_softmax(self.supports[i + 1].log_weights) - log_softmax(self.plans[i].T.log_row_mass)
        return self._log_source_growth(i), np.where(np.isfinite(after), after, 0.0)  # if nothing reaches it

    def _log_source_growth(self, i: int) -> Array:
        return log_softmax(self.plans[i].log_row_mass) - log_softmax(self.supports[i].log_weights)

    def _read(self, i: int, values: Array) -> Array:
        """Values on the support at time i, as values of the cells observed then."""
        readout = self.supports[i].readout
        return values if readout is None else readout.expect(values)

    def _bridge(
        self, x: Array, now: float, ends: Array, end: float, t: float, rng: np.random.Generator
    ) -> Array:
        """Positions at `t` of Brownian bridges from `x` at `now` to `ends` at `end`."""
        if t == end:
            return ends
        fraction = (t - now) / (end - now)
        spread = self.sigma * np.sqrt((end - now) * fraction * (1 - fraction))
        line = x + fraction * (ends - x)
        if self._sheet is None:
            return line + spread * rng.standard_normal(x.shape)
        return line + spread * rng.standard_normal((len(x), len(self._sheet))) @ self._sheet

    @cached_property
    def _sheet(self) -> Array | None:
        """Among many features, the axes along which the cells are not flat, if they are flat along most.

        Noise in thousands of directions in which no cell moves would carry each bridge far from the data.
        """
        if not self.sigma or self.data.dim <= _MANY_FEATURES:
            return None
        cells = self.data.x[spread_rows(len(self.data), _SHEET_CELLS)]
        cells = cells[np.sort(distinct_rows(cells)[0])]  # a repeated cell would look like a flat axis
        _, spreads, axes = np.linalg.svd(
            (cells - cells.mean(axis=0)) / len(cells) ** 0.5, full_matrices=False
        )
        is_flat = spreads**2 < _FLAT * self.sigma**2 * self.gaps.mean() / 4
        return axes[~is_flat] if is_flat.sum() > (len(is_flat) + 1) / 2 else None
