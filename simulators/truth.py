"""The truth of a simulation: its process run again, and carried into the space that estimators see."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from trajbench.core import checks
from trajbench.core.errors import InputError, NotOffered
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array, Seed
from trajbench.numerics.clustering import means
from trajbench.numerics.landscapes import Landscape, of_law

from .observation import Instrument
from .populations import law, log_masses
from .process import Process
from .sample import Sample, block_height
from .slices import Slices

if TYPE_CHECKING:
    import pandas as pd

    from trajbench.fits.field import Field

_MASS_PATHS, _SIGMA_CELLS = 20_000, 500
_FATE_BATCH = 1 << 20  # paths simulated at once
_INSTANT = 1e-5  # the step of finite differences, as a share of the duration


@dataclass(frozen=True, eq=False)
class SimulatedTruth:
    """Implements `trajbench.Truth`. A spot's truth is the mean over its cells."""

    process: Process
    instrument: Instrument
    slices: Slices
    sample: Sample
    tree: dict[str, Array]
    frames: tuple[Array, Array] | None

    @cached_property
    def offers(self) -> frozenset[str]:
        optional = {
            "fates": self.process.fates,
            **dict.fromkeys(("drift", "field"), self.instrument.is_whole_state),
            "gene_velocity": self.process.kinetics and self.instrument.has_layers,
            "lineage": self.process.equation.rates,
            "topology": self.process.topology,
            **dict.fromkeys(("aligned", "migration", "motions", "tissue"), self.frames),
        }
        always = {"marginal", "paths", "pseudotime", "velocity", "growth", "mass"}
        return frozenset(always | {name for name, present in optional.items() if present})

    @cached_property
    def sigma(self) -> float | None:
        """The root mean square noise in x, over the axes that move it. None if no axis does."""
        cells = self.sample.cells[:_SIGMA_CELLS]
        moves = [self._mean_x(cells + kick) - self._mean_x(cells - kick) for kick in self._kicks]
        squares = [(move**2).sum(axis=1).mean() / (4 * self._instant) for move in moves if move.any()]
        return float(f"{np.sqrt(np.mean(squares)):.10g}") if squares else None

    def marginal(self, t: float, n: int, rng: Seed = None) -> Array:
        return self._drawn(t, n, rng)[0]

    def tissue(self, t: float, n: int, rng: Seed = None) -> Snapshots:
        self._require("tissue")
        x, positions = self._drawn(t, n, rng)
        return Snapshots(x, np.full(n, t), spatial=positions)

    def _drawn(self, t: float, n: int, rng: Seed) -> tuple[Array, Array]:
        """New rows as measured, and any positions."""
        t, n, rng = self._within(t)[0], checks.count("n", n), checks.generator(rng)
        if not (self.frames and self.slices.spot_size):
            cells = law(self.process, t, n, rng)
            return self._measured(cells, rng), cells[:, self.process.space]
        # Spots are drawn from tissues as crowded as the nearest observed one.
        nearest = self.sample.time[np.argmin(np.abs(self.sample.time - t))]
        crowd, spots = int((self.sample.time == nearest).sum() / self.slices.overlap), list[Array]()
        while sum(map(len, spots)) < n:
            cells = law(self.process, t, crowd, rng)
            rows = self.slices.spots(positions := cells[:, self.process.space], rng)
            spots.append(np.hstack([self._measured(cells, rng, rows), means(positions, rows)]))
        drawn, axes = rng.permutation(np.vstack(spots))[:n], self.process.n_axes - self.process.dim
        return drawn[:, :-axes], drawn[:, -axes:]

    def paths(self, times: Any, n: int, rng: Seed = None) -> Array:
        rng, measured = checks.generator(rng), []
        # Like a fit's, they start from the first snapshot's law, which growth has already shaped.
        times = self._within(times)
        first = min(times[0], self.sample.time.min())
        cells = law(self.process, first, checks.count("n", n), rng)
        for start, stop in pairwise([first, *times]):
            cells = self.process.advance(cells, start, stop, rng)[0]
            measured.append(self._measured(cells, rng))
        return np.stack(measured, axis=1)

    def pseudotime(self) -> Array:
        return self.sample.row_time.copy()

    def fates(self, rng: Seed = 0, repeats: int = 100) -> pd.DataFrame:
        import pandas as pd

        self._require("fates")
        rng, repeats, process = checks.generator(rng), checks.count("repeats", repeats), self.process

        def chances(cells: Array, t: float) -> Array:
            starts = np.repeat(cells[:, : process.n_axes], repeats, axis=0)
            fate = process.fate_of(process.advance(starts, t, process.duration, rng)[0])
            return (fate.reshape(len(cells), repeats, 1) == np.arange(len(process.fates))).mean(axis=1)

        table = self.sample.by_row(chances, batch=max(1, _FATE_BATCH // repeats))
        return pd.DataFrame(table, columns=list(process.fates))

    def drift(self, x: Any, t: float) -> Array:
        self._require("drift")
        return self.process.equation.drift(checks.points("x", x, self.process.dim), checks.number("t", t))

    def field(self, t: float | None = None) -> Field:
        from trajbench.fits.field import Field

        self._require("field")
        t = self.sample.time.max() if t is None else self._within(t)[0]
        growth = partial(self.process.growth, t=t) if self.process.equation.rates else None
        return Field(partial(self.drift, t=t), self.sample.cells, self.sigma, growth=growth)

    def landscape(self, t: float, sigma: float | None = None, **grid: Any) -> Landscape:
        return of_law(partial(self.marginal, t), self.sigma if sigma is None else sigma, **grid)

    def velocity(self) -> Array:
        return self._rate_of(self.instrument.expected)

    def gene_velocity(self, normalised: bool = True) -> Array:
        self._require("gene_velocity")
        if normalised:
            return self._rate_of(self.instrument.spliced)
        rates = np.hsplit(self.sample.by_row(self.process.velocity)[:, self.process.n_axes :], 2)[1]
        return np.pad(rates, [(0, 0), (0, self.instrument.n_features // 2 - rates.shape[1])])

    def growth(self) -> Array:
        return self.sample.by_row(self.process.growth)

    def mass(self, t: float) -> float:
        t = self._within(t)[0]
        return float(np.exp(np.interp(t, *self._log_masses))) if self.process.equation.rates else 1.0

    def lineage(self) -> pd.DataFrame:
        import pandas as pd

        self._require("lineage")
        return pd.DataFrame(self.tree).rename_axis("node")

    def topology(self) -> list[tuple[str, str]]:
        self._require("topology")
        return list(self.process.topology)

    def aligned(self) -> Array:
        self._require("aligned")
        return self.sample.pooled(self.sample.cells[:, self.process.space].copy())

    def migration(self) -> Array:
        self._require("migration")
        return self.sample.by_row(lambda cells, t: self.process.velocity(cells, t)[:, self.process.space])

    def motions(self) -> tuple[Array, Array]:
        self._require("motions")
        assert self.frames is not None
        return self.frames

    def _require(self, name: str) -> None:
        if name not in self.offers:
            raise NotOffered(
                f"This scenario has no {name}. Its truth offers {', '.join(sorted(self.offers))}."
            )

    def _measured(self, cells: Array, rng: np.random.Generator, rows: Array | None = None) -> Array:
        sample = Sample.of(cells, np.zeros(len(cells)), np.arange(len(cells)) if rows is None else rows)
        return sample.measure(self.instrument, rng, batch_effects=False)["x"]

    def _mean_x(self, cells: Array) -> Array:
        return self.instrument.expected(self.instrument.signal(cells))

    def _rate_of(self, reading: Callable[[Array], Array]) -> Array:
        """The expected rate of change of a function of the signal, by Itô's formula, with differences."""

        def read(cells: Array) -> Array:
            return reading(self.instrument.signal(cells))

        def rate(cells: Array, t: float) -> Array:
            velocity = self.process.velocity(cells, t)
            if self.instrument.is_linear:
                return read(velocity)
            change, here = (
                read(cells + velocity * self._instant) - read(cells - velocity * self._instant),
                read(cells),
            )
            for kick in self._kicks:
                change += (read(cells + kick) - here) + (read(cells - kick) - here)
            return change / (2 * self._instant)

        return self.sample.by_row(rate, block_height(self.instrument))

    @property
    def _instant(self) -> float:
        return _INSTANT * self.process.duration

    @property
    def _kicks(self) -> Array:
        """For each noisy axis of expression, a row that holds one sd of its movement in an instant."""
        sizes = self.process.equation.sigma[: self.process.dim, None] * np.sqrt(self._instant)
        return (sizes * np.eye(self.process.dim, self.sample.cells.shape[1]))[sizes[:, 0] > 0]

    @cached_property
    def _log_masses(self) -> tuple[Array, Array]:
        return log_masses(self.process, _MASS_PATHS)

    def _within(self, times: Any) -> Array:
        times, end = checks.increasing("time", times), self.process.duration
        if times[0] < 0 or times[-1] > end * (1 + 1e-9):
            raise InputError(f"The simulation runs from time 0 to {end:g}, but {times} was asked for.")
        return times
