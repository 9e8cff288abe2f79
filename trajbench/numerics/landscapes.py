"""U = −(σ²/2) log p on a grid, from a sample or from the Fokker-Planck equation."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import ndimage
from scipy.interpolate import RegularGridInterpolator
from scipy.special import logsumexp

from trajbench.core import checks
from trajbench.core.errors import InputError
from trajbench.core.types import Array

RESOLUTIONS = {1: 400, 2: 100, 3: 18}
_DRAWS = 20_000


@dataclass(frozen=True, eq=False)
class Landscape:
    """The `potential` U = −(σ²/2) log p at the `grid`'s points, with its least value 0.

    Attributes
    ----------
    axes
        The axes of x that the grid spans.
    flux
        (*grid, axes): p b − (σ²/2) ∇p, the rotation that U does not show. None if U came from a sample.
    growth_rate
        Of the whole population. Its shape is steady, and its size too if this is 0.
    """

    axes: tuple[int, ...]
    grid: list[Array]
    potential: Array
    sigma: float
    flux: Array | None = None
    growth_rate: float = 0.0

    def __call__(self, x: Any) -> Array:
        """U at points that have only the grid's axes. Beyond the grid it is that of the edge."""
        x = np.clip(checks.points("x", x, len(self.grid)), *np.transpose([g[[0, -1]] for g in self.grid]))
        return RegularGridInterpolator(self.grid, self.potential)(x)

    @property
    def density(self) -> Array:
        """p, with integral 1."""
        logs = -2 * self.potential / self.sigma**2
        return np.exp(logs - logsumexp(logs)) / np.prod([g[1] - g[0] for g in self.grid])

    @property
    def basins(self) -> Array:
        """For each of the grid's points, the number of its basin. The deepest is 0."""
        return self._flooded[0]

    @property
    def minima(self) -> Array:
        """(basins, axes). A dip shallower than σ²/4 is no basin."""
        return grid_points(self.grid)[self._flooded[1]]

    @property
    def barriers(self) -> Array:
        """(basins, basins): the least climb in U from the floor of each row's basin to the column's."""
        return self._flooded[2] - self.potential.ravel()[self._flooded[1], None]

    @cached_property
    def _flooded(self) -> tuple[Array, Array, Array]:
        """Raise the water, and join pools as they meet. Returns the basins, their floors and their passes."""
        heights, shape = self.potential.ravel(), self.potential.shape
        around: list[list[int]] = [[] for _ in heights]
        for _, here, there in grid_faces(shape):
            for a, b in zip(here.tolist(), there.tolist(), strict=True):
                around[a].append(b)
                around[b].append(a)
        basin, pool, members = np.full(len(heights), -1), dict[int, int](), dict[int, list[int]]()
        passes: dict[tuple[int, int], float] = {}
        for point in np.argsort(heights, kind="stable").tolist():
            wet = sorted((other for other in around[point] if basin[other] >= 0), key=heights.__getitem__)
            if not wet:
                basin[point], pool[point], members[point] = point, point, [point]
                continue
            deepest, *others = sorted({pool[basin[other]] for other in wet}, key=heights.__getitem__)
            for floor in others:
                joined = members.pop(floor)
                if heights[point] - heights[floor] < self.sigma**2 / 4:
                    basin[basin == floor] = next(basin[k] for k in wet if pool[basin[k]] == deepest)
                    continue
                passes |= {(a, b): heights[point] for a in joined for b in members[deepest]}
                members[deepest] += joined
                pool |= dict.fromkeys(joined, deepest)
            basin[point] = basin[wet[0]]
        floors = np.array(sorted(*members.values(), key=heights.__getitem__))
        table = [[passes.get((a, b), passes.get((b, a), heights[a])) for b in floors] for a in floors]
        numbers = np.zeros(len(heights), int)
        numbers[floors] = range(len(floors))
        return numbers[basin].reshape(shape), floors, np.array(table)


def grid_over(x: Array, bounds: Any = None, resolution: int | None = None) -> list[Array]:
    """The middles of equal boxes within `bounds`, by default a little beyond the points."""
    dim, spans = x.shape[1], np.ptp(x, axis=0)
    margin = 0.15 * np.maximum(spans, 0.2 * spans.max() or 1.0)
    bounds = np.transpose([x.min(axis=0) - margin, x.max(axis=0) + margin]) if bounds is None else bounds
    bounds = checks.points("bounds", bounds, 2)
    if len(bounds) != dim or (bounds[:, 0] >= bounds[:, 1]).any():
        raise InputError(
            f"bounds must be a low and a high value for each of {dim} axes, not {bounds.tolist()}."
        )
    size = RESOLUTIONS[dim] if resolution is None else resolution
    checks.whole(4, {1: 100_000, 2: 250, 3: 28}[dim])("resolution", size)
    return [low + (np.arange(size) + 0.5) * (high - low) / size for low, high in bounds]


def chosen_axes(axes: Any, dim: int) -> tuple[int, ...]:
    """By default the first two."""
    axes = tuple(range(min(dim, 2)) if axes is None else np.ravel(axes).tolist())
    if not 0 < len(set(axes) & set(range(dim))) == len(axes) <= 3:
        raise InputError(f"axes must be one to three different numbers from 0 to {dim - 1}, not {axes}.")
    return tuple(map(int, axes))


def of_law(draw: Callable[[int, int], Array], sigma: float | None, **grid: Any) -> Landscape:
    """From ``draw(n, seed)``."""
    sample = draw(_DRAWS, 0)
    if sigma is None:
        raise InputError("A landscape needs a noise, and there is none here. Give sigma.")
    return of_sample(sample, checks.positive("sigma", sigma), **grid)


def of_sample(
    x: Array, sigma: float, axes: Any = None, bounds: Any = None, resolution: int | None = None
) -> Landscape:
    """From a kernel density with half of Scott's width. U is level where there are hardly any points."""
    x = x[:, axes := chosen_axes(axes, x.shape[1])]
    grid = grid_over(x, bounds, resolution)
    gaps = np.array([g[1] - g[0] for g in grid])
    counts = np.histogramdd(
        x, [np.append(g - h / 2, g[-1] + h / 2) for g, h in zip(grid, gaps, strict=True)]
    )[0]
    widths = np.maximum(0.5 * len(x) ** (-1 / (len(grid) + 4)) * x.std(axis=0) / gaps, 0.5)
    lone = 1 / np.prod(np.sqrt(2 * np.pi) * widths)
    logs = np.log(ndimage.gaussian_filter(counts, widths) + 3 * lone)
    return Landscape(axes, grid, sigma**2 / 2 * (logs.max() - logs), sigma)


def grid_points(grid: Sequence[Array]) -> Array:
    return np.stack(np.meshgrid(*grid, indexing="ij"), axis=-1).reshape(-1, len(grid))


def grid_faces(shape: tuple[int, ...]) -> Iterator[tuple[int, Array, Array]]:
    """For each axis, the boxes on the two sides of each face."""
    numbers = np.arange(np.prod(shape)).reshape(shape)
    for axis in range(len(shape)):
        yield axis, np.delete(numbers, -1, axis).ravel(), np.delete(numbers, 0, axis).ravel()
