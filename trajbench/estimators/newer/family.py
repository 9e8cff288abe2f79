"""The family of SDEs that driftfit chooses from, with a prior over it."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from trajbench.core.priors import Priors
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array
from trajbench.estimators.newer.first_law import FirstLaw
from trajbench.numerics.distances import radius
from trajbench.numerics.drift_basis import Basis, BasisField, Design, Terms
from trajbench.numerics.evidence import Group
from trajbench.numerics.noise import within_variance
from trajbench.numerics.sampling import spread_rows

ROTATION, TIME, GROWTH, BLUR = "rotation", "time dependence", "growth", "measurement noise"
BATCH = "batch shifts"
# The log of the odds against each part. Growth is the most easily mistaken for drift.
ODDS = {ROTATION: 3.0, TIME: 3.0, GROWTH: 6.0, BLUR: 3.0, BATCH: 3.0}
_JITTER = 1e-4
_MOST_WAVES, MOST_STAGES = 8, 12


@dataclass(frozen=True, eq=False)
class SDE:
    """Cells start from `first`, follow `field` with the noise `sigma`, and are seen with the noise `blur`.

    Each snapshot may be seen moved by its row of `shifts`.
    """

    field: BasisField
    sigma: float
    first: FirstLaw
    blur: float
    shifts: Array


class Family:
    """Its weights are those of the field, a shift and log scales of the first law, log σ, blur², and shifts.

    `mixing` turns the free weights into those. In each group of the field's, weights of 1 move a cell by
    about the cells' radius over the course. The bumps cover the points `seen`. log σ is counted from `sigma`.
    """

    def __init__(
        self,
        cells: Snapshots,
        priors: Priors,
        seen: Array,
        sigma: float,
        parts: tuple[str, ...],
        rng: np.random.Generator,
    ) -> None:
        self.times, self.sigma, dim = cells.times, sigma, cells.dim
        self.variance = within_variance(cells.clouds) / dim or radius(cells.x) ** 2 / (100 * dim)
        self.first = FirstLaw.of(cells.clouds[0], self.variance)
        levels = _levels(dim, len(cells))
        self.basis, members = Basis.around(seen, levels, rng)
        self.groups, self._blocks, self.grams = list[Group](), list[Array](), dict[Group, Array]()
        self._odds = ODDS if priors.growth is None and priors.population is None else ODDS | {GROWTH: 0.0}
        self._terms, self._sample, self._length = (
            list[Terms](),
            seen[spread_rows(len(seen), 500)],
            radius(cells.x),
        )
        self._add_field(levels, members, parts)

        # Several groups have the same terms, whose derivatives are worth finding only once.
        terms = Terms.joined(self._terms)
        keys = np.vstack([terms.function, terms.wave, terms.offsets, terms.slopes])
        _, distinct, which = np.unique(keys, axis=1, return_index=True, return_inverse=True)
        self.terms = terms[distinct]
        self._blocks = [np.eye(len(distinct))[:, which] @ linalg.block_diag(*self._blocks)]

        self.of_drift = [group for group in self.groups if group.name != GROWTH]
        self._add("start", np.sqrt(self.variance) * np.eye(dim), 1.0)
        self._add("spread", np.column_stack([np.ones(dim), 0.2 * np.eye(dim)]), 0.5)
        self._add("sigma", np.eye(1), 0.0 if priors.sigma else 0.7)
        self._add(BLUR, self.variance * np.eye(1), 0.1 * (BLUR in parts), is_fixed=BLUR not in parts)
        if BATCH in parts and 2 < len(self.times) <= MOST_STAGES:
            self._add(BATCH, np.sqrt(self.variance) * np.eye(dim * len(self.times)), 0.3, is_fixed=False)
        self.mixing = linalg.block_diag(*self._blocks)

    def sde(self, free: Array) -> SDE:
        dim = self.basis.dim
        weights, shift, scales, (log_sigma, blur, *moves) = np.split(
            self.mixing @ free, len(self.terms) + dim * np.arange(3)
        )
        field = self.terms.field(self.basis, weights, self.times)
        return SDE(
            field,
            self.sigma * np.exp(log_sigma),
            self.first.changed(shift, scales),
            np.sqrt(max(blur, 0)),
            np.reshape(moves, (-1, dim)),
        )

    def weights_of(self, name: str) -> Array:
        return np.concatenate(
            [np.empty(0, int), *(group.weights for group in self.groups if group.name == name)]
        )

    def _add_field(
        self, levels: list[tuple[int, int, float]], members: list[Array], parts: tuple[str, ...]
    ) -> None:
        basis, dim, n_waves = self.basis, self.basis.dim, min(len(self.times) - 2, _MOST_WAVES)
        push, own = Terms.axial(basis, 0), Terms.axial(basis, 1)
        even = np.diag(1 / np.maximum(self._sample.std(axis=0), 0.02 * self._length))
        self._add_terms("push", push, 2.0)
        self._add_terms(
            "walls", own, 2.0, mixing=np.column_stack([np.ones(dim) / self._length, even / dim**0.5])
        )
        across, ties = Terms.linear(basis, 1)
        self._add_terms("walls", across, 0.5, mixing=ties)
        for bumps in members:
            self._add_terms("wells", Terms.wells(basis, bumps), 1.0, mixing=self._smooth(bumps))
        wide = [
            (axes, bumps) for (axes, _, overlap), bumps in zip(levels, members, strict=True) if overlap > 2
        ][:2]
        if ROTATION in parts and dim > 1:
            self._add_terms(ROTATION, across, 1.0, Terms.linear(basis, -1)[1])
            for axes, bumps in wide[:1]:
                terms = Terms.entries(basis, bumps[:, None], np.arange(axes))
                self._add_terms(ROTATION, terms, 1.0, np.kron(self._smooth(bumps), np.eye(axes)))
        if TIME in parts and n_waves:
            shapes = Terms.joined([own, *(Terms.wells(basis, bumps) for _, bumps in wide[:1])])
            smooth = linalg.block_diag(np.eye(dim) / self._length, *(self._smooth(b) for _, b in wide[:1]))
            for terms, mixing, count in ((push, np.eye(dim), n_waves), (shapes, smooth, min(n_waves, 3))):
                falling = np.kron(np.diag(1 / np.arange(1.0, count + 1)), mixing)
                self._add_terms(TIME, terms.in_waves(count), 1.0, falling)
        if GROWTH in parts:
            functions = np.concatenate(
                [basis.n_bumps + np.arange(dim + 1), *members[:2], *(b for _, b in wide[1:])]
            )
            smooth = linalg.block_diag(
                np.eye(dim) / self._length, 1, *map(self._smooth, [*members[:2], *(b for _, b in wide[1:])])
            )
            self._add_terms(GROWTH, Terms.entries(basis, functions, dim), 1 / self._length, smooth)

    def _smooth(self, bumps: Array) -> Array:
        """Weights for which the sum of the bumps is a Gaussian process with a bump as its covariance."""
        values, vectors = linalg.eigh(self.basis(self.basis.centres[:, bumps].T)[:, bumps])
        return (vectors / np.sqrt(np.maximum(values, 0) + _JITTER))[:, values > _JITTER / 10]

    def _add_terms(self, name: str, terms: Terms, usual: float, mixing: Array | None = None) -> None:
        if len(terms):
            mixing = np.eye(len(terms)) if mixing is None else mixing
            gram = Design(self.basis, terms, self._sample, rows=range(self.basis.dim + 1)).gram(
                1 / len(self._sample)
            )
            gram = mixing.T @ gram @ mixing
            speed = np.sqrt(np.trace(gram)) * np.ptp(self.times) / self._length
            self._terms.append(terms)
            self._add(name, mixing / (speed or 1.0), usual, is_fixed=False)
            self.grams[self.groups[-1]] = gram

    def _add(self, name: str, block: Array, usual: float, is_fixed: bool = True) -> None:
        weights = sum(len(group.weights) for group in self.groups) + np.arange(block.shape[1])
        self.groups.append(
            Group(
                name,
                weights,
                usual,
                0.0 if is_fixed else self._odds.get(name, 0.0),
                is_fixed,
                is_positive=name == BLUR,
            )
        )
        self._blocks.append(block)


def _levels(dim: int, n_cells: int) -> list[tuple[int, int, float]]:
    """Wide and narrow bumps on the first two principal axes and on the first four, and wide ones on all."""
    levels = [(min(dim, 2), 20, 3.0), (min(dim, 2), 40, 1.4)]
    levels += [(dim, 100, 1.2)] if dim <= 2 else [(min(dim, 4), 40, 4.0), (min(dim, 4), 60, 1.4)]
    levels += [(dim, 40, 3.0)] * (dim > 4)
    return [
        (axes, count // (4 if dim == 1 else 1), width)
        for axes, count, width in levels
        if 3 * count <= n_cells
    ]
