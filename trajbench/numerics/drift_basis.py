"""Drifts and growth rates that are linear in their weights: Gaussian bumps, linear terms, and waves in time.

A field has a row for each axis of x, and a last one for the growth rate.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from trajbench.core.types import Array
from trajbench.numerics.clustering import k_means
from trajbench.numerics.distances import radius

_BLOCK = 8192


@dataclass(frozen=True, eq=False)
class Basis:
    """Functions of x: the bumps, then each coordinate, then 1. Both arrays are (axes, bumps).

    A bump reads only the first few axes, and its `sharpness` is 0 on the others.
    """

    centres: Array
    sharpness: Array

    @classmethod
    def around(
        cls, x: Array, levels: Iterable[tuple[int, int, float]], rng: np.random.Generator
    ) -> tuple[Basis, list[Array]]:
        """Bumps that cover `x`, and those of each level: its axes, its bumps, and their width in spacings."""
        columns, members = [np.empty((2, x.shape[1], 0))], list[Array]()
        for axes, count, overlap in levels:
            centres = k_means(x[:, :axes], count, rng, max_iter=10)[0]
            gaps = np.sort(cdist(centres, centres), axis=1)[:, :3].max(axis=1)
            width = overlap * max(np.median(gaps), 0.02 * radius(x))
            columns.append(np.zeros((2, x.shape[1], len(centres))))
            columns[-1][0, :axes], columns[-1][1, :axes] = centres.T, width**-2
            members.append(sum(map(len, members)) + np.arange(len(centres)))
        return cls(*np.concatenate(columns, axis=2)), members

    @property
    def dim(self) -> int:
        return len(self.centres)

    @property
    def n_bumps(self) -> int:
        return int(self.centres.shape[1])

    def __call__(self, x: Array) -> Array:
        """(points, functions), in the precision of `x`."""
        pulls = self.sharpness * self.centres
        table = np.vstack([self.sharpness / -2, pulls, (pulls * self.centres).sum(axis=0) / -2])
        out, ones = np.empty((len(x), self.n_bumps + self.dim + 1), x.dtype), np.ones((len(x), 1), x.dtype)
        logs = np.hstack([x * x, x, ones]) @ table.astype(x.dtype)
        out[:, : self.n_bumps] = np.exp(np.maximum(logs, -30, out=logs), out=logs)
        out[:, self.n_bumps : -1], out[:, -1] = x, 1
        return out

    def log_slopes(self, x: Array) -> Array:
        """(points, axes, bumps): the gradient of each bump's log."""
        return self.sharpness.astype(x.dtype) * (self.centres.astype(x.dtype) - x[:, :, None])


def waves(done: Any, n: int) -> Array:
    """(times, n): cosines of the share of the course that is done. They stay as they are after its end."""
    return np.cos(np.pi * np.outer(np.clip(done, 0, 1), np.arange(n)))


@dataclass(frozen=True, eq=False)
class Terms:
    """Term p adds ``wave_p(t) × function_p(x) × (offsets[k, p] + slopes[k, p] x_k)`` to row k."""

    function: Array
    wave: Array
    offsets: Array
    slopes: Array

    @classmethod
    def wells(cls, basis: Basis, bumps: Array) -> Terms:
        """The gradients of these bumps, each times its width."""
        pulls = np.sqrt(basis.sharpness[:, bumps])
        offsets, slopes = (
            np.pad(part, [(0, 1), (0, 0)]) for part in (pulls * basis.centres[:, bumps], -pulls)
        )
        return cls(bumps, np.zeros(len(bumps), int), offsets, slopes)

    @classmethod
    def entries(cls, basis: Basis, functions: Any, rows: Any) -> Terms:
        """Each function in one row."""
        functions, rows = (np.ravel(part).astype(int) for part in np.broadcast_arrays(functions, rows))
        offsets = np.eye(basis.dim + 1)[:, rows]
        return cls(functions, np.zeros(len(rows), int), offsets, 0 * offsets)

    @classmethod
    def linear(cls, basis: Basis, sign: int) -> tuple[Terms, Array]:
        """A matrix's entries off its diagonal, and (entries, weights) that tie mirrored ones by `sign`."""
        i, j = np.triu_indices(basis.dim, 1)
        terms = cls.entries(basis, basis.n_bumps + np.append(j, i), np.append(i, j))
        return terms, np.vstack([np.eye(len(i)), sign * np.eye(len(i))])

    @classmethod
    def axial(cls, basis: Basis, power: int) -> Terms:
        """For each axis, a constant push (power 0), or one in proportion to its own coordinate (1)."""
        axes = np.arange(basis.dim)
        return cls.entries(basis, basis.n_bumps + (axes if power else basis.dim), axes)

    @classmethod
    def joined(cls, parts: Sequence[Terms]) -> Terms:
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts], axis=-1) for f in fields(cls)))

    def __len__(self) -> int:
        return len(self.function)

    def __getitem__(self, chosen: Array) -> Terms:
        return Terms(*(getattr(self, f.name)[..., chosen] for f in fields(self)))

    def in_waves(self, count: int) -> Terms:
        """These terms times each of the first waves that are not constant."""
        return Terms.joined([replace(self, wave=self.wave + k + 1) for k in range(count)])

    def field(self, basis: Basis, weights: Array, times: Array) -> BasisField:
        tables = np.zeros((self.wave.max() + 1, basis.n_bumps + basis.dim + 1, 2, basis.dim + 1))
        np.add.at(
            tables,
            (self.wave, self.function),
            (np.stack([self.offsets, self.slopes]) * weights).transpose(2, 0, 1),
        )
        return BasisField(basis, tables.transpose(0, 2, 3, 1).copy(), float(times[0]), float(np.ptp(times)))


@dataclass(frozen=True, eq=False)
class BasisField:
    """A sum of terms. `tables` is (waves, offset and slope, rows, functions). Calling it gives the drift."""

    basis: Basis
    tables: Array
    start: float
    duration: float

    def tables_at(self, times: Any) -> Array:
        """(times, offset and slope, rows, functions)."""
        return np.tensordot(waves((times - self.start) / self.duration, len(self.tables)), self.tables, 1)

    def rows(self, x: Array, t: float) -> Array:
        """(points, rows)."""
        (offsets, slopes), found = self.tables_at(t)[0], []
        for block in np.split(x, range(_BLOCK, len(x), _BLOCK)):
            values = self.basis(block)
            found.append(values @ offsets.T + values @ slopes.T * np.pad(block, [(0, 0), (0, 1)]))
        return np.vstack(found)

    def __call__(self, x: Array, t: float) -> Array:
        return self.rows(x, t)[:, :-1]


class Design:
    """What each term adds to some `rows` of a field at some points, as the sums that a regression needs."""

    def __init__(self, basis: Basis, terms: Terms, x: Array, done: Any = 0.0, *, rows: Iterable[int]) -> None:
        values, clock = basis(x), waves(done, terms.wave.max() + 1)
        self.size, self.blocks = len(terms), []
        for k in rows:
            some = terms[used := np.flatnonzero((terms.offsets[k] != 0) | (terms.slopes[k] != 0))]
            vectors = some.offsets[k] + (some.slopes[k] * x[:, k, None] if k < basis.dim else 0)
            self.blocks.append((used, values[:, some.function] * clock[:, some.wave] * vectors))

    def gram(self, weights: Any = 1.0) -> Array:
        """(terms, terms): products, summed over the rows and the weighted points."""
        gram = np.zeros((self.size, self.size))
        for used, block in self.blocks:
            gram[np.ix_(used, used)] += (block.T * weights) @ block
        return gram

    def sums(self, targets: Array) -> Array:
        """(terms,): products with the (points, rows) `targets`."""
        sums = np.zeros(self.size)
        for (used, block), column in zip(self.blocks, targets.T, strict=True):
            sums[used] += column @ block
        return sums
