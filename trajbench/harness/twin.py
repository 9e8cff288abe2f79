"""A twin: a known process that is fitted to a user's time course, and the experiments that it gives."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.special import softmax

from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.base import Estimator
from trajbench.fits.decoded import LinearCoder
from trajbench.fits.dynamics import Dynamics
from trajbench.fits.terminal import TerminalStates
from trajbench.harness.cases import Case, Known, Trial, stream
from trajbench.harness.scores import Reference
from trajbench.numerics.distances import nearest
from trajbench.numerics.sampling import spread_rows, thin

_MOST_AXES, _MOST_MIXED, _FLAT = 10, 1000, 1e-3
_STEPS, _SCORED_CELLS, _REPEATS = 64, 250, 48
_CANDIDATES = 8  # weighted paths for each cell of a population that grows


class Twin:
    """The `maker`'s SDE on the first principal axes. The others hold Gaussian noise like the data's.

    If the user gave rates of growth and the maker uses them, a cell grows as the user's nearest one does.
    """

    def __init__(self, maker: Estimator, data: Snapshots, priors: Priors) -> None:
        by_content = np.lexsort([*data.x.T[1::-1], np.asarray(data.time)])
        data, priors = data.subset(by_content), priors.subset(by_content, len(data))
        coder = LinearCoder.principal(data.x, _MOST_AXES)
        spreads = coder.encode(data.x).std(axis=0)
        self.coder = LinearCoder(coder.mean, coder.axes[spreads > _FLAT * spreads[0]])
        self.cells, self.priors, self.name = (
            self.coder.encoded(data.replace(velocity=None)),
            priors,
            maker.name,
        )
        rows = spread_rows(len(data), _MOST_MIXED)
        self.rest = (data.x[rows] - self.coder.decode(self.cells.x[rows])) / np.sqrt(len(rows))
        self.fit = fit = maker.fit(
            self.cells.replace(spatial=None), Priors(sigma=priors.sigma, growth=priors.growth), rng=0
        )
        self.process = Dynamics(
            self.cells,
            Priors(),
            fit.drift,
            fit.sigma or 0.0,
            None if fit.priors.growth is None else self._rates,
            n_steps=_STEPS,
            rng=np.random.default_rng(0),
        )

    def case(self, sizes: Mapping[float, int], seed: int) -> Case:
        """An experiment with so many cells at each time, which include the data's times."""
        rng = np.random.default_rng([seed, *self.name.encode()])
        cells = self._cells(sizes, rng)
        priors, states = self._priors(cells), None
        early = np.isin(np.asarray(cells.time), self.cells.times[:-1])
        if priors.terminal is not None and len(priors.terminal) > 1:
            states = TerminalStates.named(priors.terminal, cells.x)
            early[states.rows] = False
        scored = np.isin(range(len(cells)), rng.permutation(np.flatnonzero(early))[:_SCORED_CELLS])
        true, again = (
            self._fates(cells, states, scored, np.random.default_rng(stream(seed, purpose)))
            for purpose in ("reference", "oracle")
        )
        drift = cells.at_cells(self.fit.drift) @ self.coder.axes
        noise = rng.standard_normal((len(cells), min(self.rest.shape))) @ np.linalg.qr(self.rest, mode="r")
        reference = Reference(n_draws=0, n_transport=0, fates=true, scored_cells=scored, drift=drift)
        note = f"{len(cells):,} cells at {len(sizes)} times from {self.name}, σ = {self.fit.sigma:.3g}."
        data = cells.replace(x=self.coder.decode(cells.x) + noise)
        return Case(note, data, priors, [Trial(seed, reference, Known(fates=again, velocity=drift))])

    def _rates(self, x: Array, _: float = 0.0) -> Array:
        return self.priors.growth[nearest(x, self.cells.x)]

    def _cells(self, sizes: Mapping[float, int], rng: np.random.Generator) -> Snapshots:
        times, each = sorted(sizes), _CANDIDATES if self.process.growth_rate else 1
        x, clouds = self.fit.marginal(times[0], each * sum(sizes.values()), rng), []
        logs = np.zeros(len(x))
        for before, t in pairwise([times[0], *times]):
            (x, gains), n = self.process.advance(x, before, t, rng), each * sizes[t]
            clouds.append(x[thin(softmax((logs + gains)[:n]), sizes[t], rng)])
            x, logs = x[n:], (logs + gains)[n:]
        order = rng.permutation(sum(sizes.values()))
        x, time = np.vstack(clouds)[order], np.repeat(times, list(map(len, clouds)))[order]
        labels = None if self.cells.labels is None else self.cells.labels[nearest(x, self.cells.x)]
        return Snapshots(x, time, labels=labels)

    def _priors(self, cells: Snapshots) -> Priors:
        """The user's root and terminal cells become the nearest ones of the twin at their times."""
        rows_at = dict(zip(cells.times, cells.rows_by_time, strict=True))
        likest = self.cells.at_cells(lambda x, t: rows_at[t][nearest(x, cells.x[rows_at[t]])])
        root, terminal = None if self.priors.root is None else int(likest[self.priors.root]), {}
        if self.priors.terminal is not None:
            states = TerminalStates.named(self.priors.terminal, self.cells.x)
            rows = np.setdiff1d(likest[states.rows], [-1 if root is None else root])
            fates = states.indicators(cells.x[rows]).astype(bool)
            terminal = {name: rows[own] for name, own in zip(states.names, fates.T, strict=True) if own.any()}
        return Priors(
            sigma=self.priors.sigma,
            root=root,
            terminal=terminal or None,
            growth=self.process.growth_rate and self._rates(cells.x),
        )

    def _fates(
        self, cells: Snapshots, states: TerminalStates | None, scored: Array, rng: np.random.Generator
    ) -> pd.DataFrame | None:
        """NaN for the cells that are not scored."""
        if states is None or not scored.any():
            return None
        table = cells.subset(scored).at_cells(
            lambda x, t: self.process.chances(states, _REPEATS, rng, False, x, t)
        )
        return pd.DataFrame(table, np.flatnonzero(scored), states.names).reindex(range(len(cells)))
