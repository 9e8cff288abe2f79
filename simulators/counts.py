"""Sequencing: sparse counts, and the principal components that estimators get from them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from trajbench.core import checks
from trajbench.core.types import Array
from trajbench.numerics.distances import radius
from trajbench.numerics.preprocessing import Preprocessing
from trajbench.numerics.simd import exp_above, kernel, log_positive

from .observation import Instrument, Observation
from .process import Process

CALIBRATION_CELLS = 2000
_LEAST_DISPERSION = 1e-6  # stands for Poisson
_LARGEST_MEAN = 200.0  # above this, counting up to a quantile is slow and can underflow


@dataclass(frozen=True, eq=False, kw_only=True)
class Counts(Observation):
    """Negative binomial counts of `n_genes`. `x` is their standard preprocessing.

    With splicing kinetics there is a spliced and an unspliced layer, and the genes beyond the kinetic ones
    are steady. Otherwise each gene but a `steady` share is a random sigmoid of the expression axes.

    Parameters
    ----------
    library_size, library_spread
        The median of a cell's expected total, and the sd of its log.
    overdispersion
        φ in variance = mean + φ mean².
    dropout
        The chance that a count is lost, whatever its size.
    batch_effect
        The sd of the log of a factor for each gene, drawn anew for each time.
    """

    n_genes: int = 2000
    steady: float = 0.5
    library_size: float = 1000
    library_spread: float = 0.3
    overdispersion: float = 0.2
    dropout: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.within("library_size", self.library_size, 50, 1e6)
        for name, most in {"steady": 0.99, "library_spread": 1, "overdispersion": 5, "dropout": 0.95}.items():
            checks.within(name, getattr(self, name), 0, most)

    def check(self, process: Process) -> None:
        checks.count("n_genes", self.n_genes, least=process.kinetics.n_genes if process.kinetics else 2)

    def instrument(
        self, process: Process, draw: Callable[[int], Array], rng: np.random.Generator
    ) -> Instrument:
        self.check(process)
        pilot = draw(CALIBRATION_CELLS)
        shares = (
            self._splicing(process, pilot, rng) if process.kinetics else self._sigmoids(process, pilot, rng)
        )
        return Sequencer(self, shares, pilot, rng)

    def _sigmoids(self, process: Process, pilot: Array, rng: np.random.Generator) -> Callable[[Array], Array]:
        dim, n_genes = process.dim, self.n_genes
        varying = rng.permutation(n_genes)[: max(1, round((1 - self.steady) * n_genes))]
        slopes = rng.standard_normal((dim, len(varying))) / (radius(pilot[:, :dim]) or 1.0)
        offsets = 0.7 * rng.standard_normal(len(varying)) - pilot[:, :dim].mean(axis=0) @ slopes
        levels = rng.lognormal(0, 1, n_genes)

        def shares(cells: Array) -> Array:
            abundance = np.tile(levels, (len(cells), 1))
            abundance[:, varying] *= 1.1 + np.tanh(cells[:, :dim] @ slopes + offsets)
            return abundance / abundance.sum(axis=1, keepdims=True)

        return shares

    def _splicing(self, process: Process, pilot: Array, rng: np.random.Generator) -> Callable[[Array], Array]:
        u, s = np.hsplit(pilot[:, process.n_axes :], 2)
        n_steady = self.n_genes - s.shape[1]
        levels = rng.lognormal(-0.125, 0.5, n_steady)

        def shares(cells: Array) -> Array:
            unspliced, spliced = np.hsplit(cells[:, process.n_axes :], 2)
            steady = np.broadcast_to(levels, (len(cells), n_steady))
            totals = spliced.sum(axis=1, keepdims=True) + s.mean() * levels.sum()
            return np.hstack([spliced, s.mean() * steady, unspliced, u.mean() * steady]) / (totals + 1e-300)

        return shares


class Sequencer(Instrument):
    """Its signal is each gene's share of the (spliced) total, followed by the unspliced shares if any."""

    def __init__(
        self, settings: Counts, signal: Callable[[Array], Array], pilot: Array, rng: np.random.Generator
    ) -> None:
        self.settings, self.signal, self.n_genes = settings, signal, settings.n_genes
        self.dispersion = max(settings.overdispersion, _LEAST_DISPERSION)
        shares = signal(pilot)
        self.n_features = shares.shape[1]
        self.has_layers = self.n_features > self.n_genes
        # Fitted on other cells, so that observed and true cells are projected alike.
        self.steps = Preprocessing.fit(self._counts(shares[:, : self.n_genes], rng))

    def _counts(self, shares: Array, rng: np.random.Generator) -> Any:
        sizes = self.settings.library_size * rng.lognormal(0, self.settings.library_spread, (len(shares), 1))
        return negative_binomial(sizes * shares, self.dispersion, self.settings.dropout, rng)

    def measure(self, signal: Array, rng: np.random.Generator, batch: Array | None = None) -> dict[str, Any]:
        if batch is not None:
            signal = signal * np.exp(self.settings.batch_effect * batch)
        counts = self._counts(signal, rng)
        if not self.has_layers:
            return {"x": self.steps.transform(counts), "counts": counts}
        spliced, unspliced = counts[:, : self.n_genes], counts[:, self.n_genes :]
        return {"x": self.steps.transform(spliced), "spliced": spliced, "unspliced": unspliced}

    def expected(self, signal: Array) -> Array:
        logged = self._mean_log(np.sqrt(np.maximum(signal[:, self.steps.genes], 0)))
        return (logged - self.steps.mean) @ self.steps.components.T

    def spliced(self, signal: Array) -> Array:
        return signal[:, : self.n_genes] * self.steps.depth

    @cached_property
    def _mean_log(self) -> Any:
        """E log(1 + normalised count) against the root of a gene's share. It is not the log of the mean."""
        from scipy.interpolate import CubicSpline
        from scipy.stats import nbinom

        settings, size = self.settings, 1 / self.dispersion
        nodes, weights = np.polynomial.hermite_e.hermegauss(7)
        libraries = settings.library_size * np.exp(settings.library_spread * nodes)[:, None]
        roots, means = np.geomspace(1e-4, 1.1, 80), [0.0]
        for root in roots:
            law = nbinom(size, size / (size + libraries * root**2))
            # Every count while they are few, and then runs of them, each taken at its middle.
            tops = np.unique(np.geomspace(1, law.ppf(1 - 1e-9).max() + 2, 1500).round())
            middles = (np.append(0, tops[:-1]) + 1 + tops) / 2
            totals = libraries * (1 - settings.dropout)
            logs = np.log1p(middles * self.steps.depth / totals)
            means.append(weights @ (-np.diff(law.sf(np.append(0, tops))) * logs).sum(axis=1) / weights.sum())
        return CubicSpline(np.append(0, roots), (1 - settings.dropout) * np.array(means))


def negative_binomial(means: Array, dispersion: float, dropout: float, rng: np.random.Generator) -> Any:
    """A CSR matrix of counts with variance mean + dispersion × mean², each lost with the chance `dropout`."""
    large = np.nonzero(means > _LARGEST_MEAN)
    drawn = rng.negative_binomial(1 / dispersion, 1 / (1 + dispersion * means[large]))
    chances = rng.random(means.shape)
    values, columns, starts = _quantiles(means, dispersion, dropout, chances, drawn)
    return sparse.csr_array((values, columns, starts), shape=means.shape)


@kernel
def _quantiles(
    means: Array, dispersion: float, dropout: float, chances: Array, large: Array
) -> tuple[Array, Array, Array]:
    """Invert each count's law at its chance. Entries with a large mean take the next of `large`."""
    n, m = means.shape
    values, columns = np.empty(n * m, np.float32), np.empty(n * m, np.int32)
    starts, zero, filled, taken = np.zeros(n + 1, np.int32), np.empty(m), 0, 0
    for i in range(n):
        for j in range(m):
            zero[j] = exp_above(-log_positive(1 + dispersion * means[i, j]) / dispersion, -690.0)
        for j in range(m):
            mean, chance, k = means[i, j], zero[j], 0
            left = (chances[i, j] - dropout) / (1 - dropout)
            if mean > _LARGEST_MEAN:
                k, taken = large[taken] * (left >= 0), taken + 1
            else:
                odds = mean / (1 + dispersion * mean)
                while left > chance > 0:
                    left -= chance
                    chance *= odds * (1 + dispersion * k) / (k + 1)
                    k += 1
            values[filled], columns[filled] = k, j
            filled += k > 0
        starts[i + 1] = filled
    return values[:filled].copy(), columns[:filled].copy(), starts
