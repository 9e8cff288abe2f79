"""A vector field at one time, and its geometry."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse.csgraph import shortest_path

from trajbench.core import checks
from trajbench.core.errors import InputError, NotConverged
from trajbench.core.snapshots import Snapshots
from trajbench.core.types import Array, Seed
from trajbench.fits.gene_map import GeneMap
from trajbench.numerics import fokker_planck, landscapes
from trajbench.numerics.distances import nearest, radius, usual_length
from trajbench.numerics.fixed_points import FixedPoints, fixed_points
from trajbench.numerics.least_action import LeastActionPath, evenly_spaced, least_action
from trajbench.numerics.neighbours import Neighbours
from trajbench.numerics.sampling import spread_rows

Function = Callable[[Array], Array]
_STEP, _LANDMARKS, _ENTRIES, _WALKERS, _WALK = 1e-3, 2000, 1 << 20, 1000, 1000
_STRAIGHT = 1e-6  # a curvature, times the cells' radius


class Field:
    """dx/dt = f(x). Methods that take points `x` use the cells by default.

    Parameters
    ----------
    function, growth, jacobian
        Functions of (points, dim). Without `jacobian`, derivatives are central differences.
    cells
        Points, or `Snapshots`. They set the scale, and the region in which things are looked for.
    sigma
        The noise, for actions and landscapes.
    confined
        True says that the field is known only near the cells, so that fixed points, least-action paths and
        landscapes are kept there.
    """

    def __init__(
        self,
        function: Function,
        cells: Any,
        sigma: float | None = None,
        *,
        growth: Function | None = None,
        jacobian: Function | None = None,
        confined: bool = False,
    ) -> None:
        self.data = cells if isinstance(cells, Snapshots) else Snapshots(cells)
        self.cells, self.dim, self.sigma, self.confined = self.data.x, self.data.dim, sigma, confined
        self._function, self._growth, self._given_jacobian = function, growth, jacobian
        self._scale = radius(self.cells) or 1.0

    def __call__(self, x: Any = None) -> Array:
        """(points, dim)."""
        found = checks.finite("The field", self._function(x := self._points(x)))
        if found.shape != x.shape:
            raise InputError(f"The field must give shape {x.shape} for these points, not {found.shape}.")
        return found

    def jacobian(self, x: Any = None) -> Array:
        """(points, dim, dim): entry (a, b) is the effect of axis b on the velocity of axis a."""
        x = self._points(x)
        checks.require_memory(16 * x.size * self.dim, "A Jacobian at each point", "Give fewer points.")
        return self._of_jacobians(x, lambda slopes: slopes)

    def gene_jacobian(self, targets: Any, regulators: Any, x: Any = None) -> Array:
        """(points, targets, regulators): the same between genes, which are given by name or by column."""
        left = self._genes.loadings[self._genes.columns(targets)]
        right = self._genes.inverse[:, self._genes.columns(regulators)]
        return self._of_jacobians(self._points(x), lambda slopes: left @ slopes @ right)

    def divergence(self, x: Any = None) -> Array:
        """(points,): above 0 where cells spread, and below where they gather."""
        return self._of_jacobians(self._points(x), lambda slopes: np.einsum("iaa->i", slopes))

    def curl(self, x: Any = None) -> Array:
        """In 2 dimensions a number, and in 3 a vector. In more, the size of J − Jᵀ, which is their length."""

        def turning(slopes: Array) -> Array:
            twist = slopes - slopes.transpose(0, 2, 1)
            if self.dim in (2, 3):
                return twist[:, 1, 0] if self.dim == 2 else twist[:, [2, 0, 1], [1, 2, 0]]
            return np.linalg.norm(twist, axis=(1, 2)) / np.sqrt(2)

        return self._of_jacobians(self._points(x), turning)

    def acceleration(self, x: Any = None) -> Array:
        """(points, dim): J f."""
        return self._along(x := self._points(x), self(x))

    def curvature(self, x: Any = None) -> Array:
        """(points,): 1 over the radius of the streamline, or 0 where nothing moves."""
        f = self(x := self._points(x))
        speeds = np.linalg.norm(f, axis=1, keepdims=True)
        speeds[speeds == 0] = np.inf
        turn = self._along(x, f := f / speeds)
        return np.linalg.norm((turn - f * (f * turn).sum(axis=1, keepdims=True)) / speeds, axis=1)

    def torsion(self, x: Any = None) -> Any:
        """(points,) in 3 dimensions: the twist of each streamline. Masked where it is straight."""
        if self.dim != 3:
            raise InputError(f"Torsion needs 3 dimensions, but this field has {self.dim}.")
        f = self(x := self._points(x))
        normal = np.cross(f, self._along(x, f))
        squares = np.square(normal).sum(axis=1)
        straight = np.sqrt(squares) * self._scale <= _STRAIGHT * np.linalg.norm(f, axis=1) ** 3
        twist = (normal * self._along(x, f, self.acceleration)).sum(axis=1)
        return np.ma.masked_where(straight, twist / np.where(straight, 1, squares))

    def perturbation(
        self, values: Mapping[Any, float], finite: bool = False, in_genes: bool = False
    ) -> Array:
        """(cells, dim): the change in each cell's velocity if genes are set to these values. 0 is a knockout.

        Values are of logged, normalised expression, or of x if its axes are the genes. The change is J dx,
        or with `finite` f(x + dx) − f(x). With `in_genes` it has a column for each gene.
        """
        if not hasattr(values, "items") or not len(values):
            raise InputError(f'values must map genes to new values, as in {{"Gata1": 0}}, not {values!r}.')
        levels = [checks.number(f"The value for {gene}", value) for gene, value in values.items()]
        shift = self._genes.shift(self._genes.columns(list(values)), np.array(levels))
        change = self(self.cells + shift) - self() if finite else self._along(self.cells, shift)
        return change @ self._genes.loadings.T if in_genes else change

    def fixed_points(self, n_starts: int = 200) -> FixedPoints:
        """Those near the cells that Newton's method finds from some cells, and from points between them."""
        starts = self._landmarks[
            spread_rows(len(self._landmarks), -(-checks.count("n_starts", n_starts) // 2))
        ]
        starts = np.vstack([starts, (starts + np.random.default_rng(0).permutation(starts)) / 2])
        low, high = self.cells.min(axis=0) - self._scale / 2, self.cells.max(axis=0) + self._scale / 2

        def allowed(x: Array) -> Array:
            return ((low <= x) & (x <= high) & (self._excess(x) == 0)).all(axis=1)

        return fixed_points(self, self.jacobian, starts, self._scale, allowed)

    def trajectories(self, x: Any, times: Any, snap: int = 0) -> Array:
        """(points, times, dim) without noise, from time 0.

        With `snap`, at each of the times a point is replaced by the median of that many nearest cells.
        """
        from scipy.integrate import solve_ivp
        from sklearn.neighbors import NearestNeighbors

        states, times = [self._points(x)], checks.increasing("times", times)
        snap = min(checks.count("snap", snap, least=0), len(self.cells))
        search = NearestNeighbors(n_neighbors=snap).fit(self.cells) if snap else None
        for gap in np.diff(times, prepend=0):
            found = solve_ivp(
                lambda _, y: self(y.reshape(-1, self.dim)).ravel(),
                (0, gap),
                states[-1].ravel(),
                rtol=1e-6,
                atol=1e-6 * self._scale,
            )
            if not found.success:
                raise NotConverged(f"The trajectories cannot be followed that far: {found.message}")
            ends = found.y[:, -1].reshape(-1, self.dim)
            states.append(
                np.median(self.cells[search.kneighbors(ends)[1]], axis=1) if search and gap else ends
            )
        return np.stack(states[1:], axis=1)

    def least_action(
        self,
        start: Any,
        end: Any,
        sigma: float | None = None,
        duration: float | None = None,
        n_points: int = 40,
    ) -> LeastActionPath:
        """The likeliest way between two points, in the time `duration` or else in any.

        It is the better of two local minima: from the straight line, and from the shortest way through the
        cells.
        """
        ends = np.vstack([self._points(start), self._points(end)])
        if len(ends) != 2 or (ends[0] == ends[1]).all():
            raise InputError(f"start and end must be two different points with {self.dim} axes.")
        sigma = self._noise(sigma)
        duration = None if duration is None else checks.positive("duration", duration)
        points = np.vstack([ends, self._landmarks])
        before = shortest_path(Neighbours.of(points, 15).lengths(), indices=1, return_predecessors=True)[1]
        way = [0]
        while way[-1] != 1:
            way.append(before[way[-1]])
        size = int(checks.whole(3, 1000)("n_points", n_points))
        guesses = [evenly_spaced(line, size) for line in (ends, points[way])]
        return least_action(self, self.jacobian, self._excess, guesses, sigma, duration)

    def landscape(
        self,
        sigma: float | None = None,
        *,
        growth: bool = True,
        bounds: Any = None,
        resolution: int | None = None,
        axes: Any = None,
        rng: Seed = 0,
    ) -> landscapes.Landscape:
        """The steady state's, within walls at `bounds`: a low and a high value for each axis.

        In up to 3 dimensions it is solved on a grid, with `growth` if the field has any. In more, or if
        `axes` are given, it is the density on those axes of long paths from the cells, without growth.
        """
        sigma = self._noise(sigma)
        speed = usual_length(self(self._landmarks)) if self.confined else 0.0
        stiffness = 2 * speed / self._reach + sigma**2 * self.dim / self._reach**2 if self.confined else 0.0

        def drift(x: Array) -> Array:
            return self(x) - stiffness * self._excess(x)

        if self.dim <= 3 and axes is None:
            grid = landscapes.grid_over(self.cells, bounds, resolution)
            return fokker_planck.steady(drift, sigma, grid, self._growth if growth else None)
        rng, kept = checks.generator(rng), []
        x = self.cells[rng.integers(len(self.cells), size=_WALKERS)]
        step = 0.2 / (self._fastest_rate(x[:100], rng) + stiffness + sigma**2 / self._scale**2)
        for k in range(_WALK):
            x = x + step * drift(x) + sigma * np.sqrt(step) * rng.standard_normal(x.shape)
            if not np.abs(x - self.cells[0]).max() < 1e3 * self._scale:
                raise InputError("Paths leave the cells for good, so this field has no steady state.")
            kept += [x] * (k >= _WALK // 2 and k % 10 == 0)
        return landscapes.of_sample(np.vstack(kept), sigma, axes, bounds, resolution)

    def _points(self, x: Any) -> Array:
        return self.cells if x is None else checks.points("x", x, self.dim)

    def _noise(self, sigma: float | None) -> float:
        if sigma is None and not self.sigma:
            raise InputError("This field has no noise of its own. Give sigma.")
        return checks.positive("sigma", self.sigma if sigma is None else sigma)

    def _along(self, x: Array, vectors: Array, function: Function | None = None) -> Array:
        """J times a vector at each point, or the same for another function."""
        function = function or self
        sizes = np.linalg.norm(vectors, axis=1, keepdims=True) / (_STEP * self._scale)
        steps = vectors / np.where(sizes > 0, sizes, 1)
        return (function(x + steps) - function(x - steps)) * sizes / 2

    def _fastest_rate(self, x: Array, rng: np.random.Generator) -> float:
        """About the largest eigenvalue of the Jacobians, by power iteration."""
        vectors = rng.standard_normal(x.shape)
        for _ in range(8):
            vectors = self._along(x, vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-300))
        return float(np.linalg.norm(vectors, axis=1).max())

    def _of_jacobians(self, x: Array, reduce: Function) -> Array:
        def slopes(block: Array) -> Array:
            if self._given_jacobian:
                return self._given_jacobian(block)
            columns = self._along(
                np.repeat(block, self.dim, axis=0), np.tile(np.eye(self.dim), (len(block), 1))
            )
            return columns.reshape(-1, self.dim, self.dim).transpose(0, 2, 1)

        height = max(1, _ENTRIES // max(self.dim**2, 256))
        return np.concatenate([reduce(slopes(x[lo : lo + height])) for lo in range(0, len(x), height)])

    def _excess(self, x: Array) -> Array:
        """The part of the step from the nearest cell that is beyond the field's reach."""
        if not self.confined:
            return np.zeros_like(x)
        away = x - self._landmarks[nearest(x, self._landmarks)]
        return away * (1 - self._reach / np.maximum(np.linalg.norm(away, axis=1, keepdims=True), self._reach))

    @cached_property
    def _landmarks(self) -> Array:
        return self.cells[np.lexsort(self.cells.T[1::-1])[spread_rows(len(self.cells), _LANDMARKS)]]

    @cached_property
    def _reach(self) -> float:
        gaps = Neighbours.of(self._landmarks, 2).distances
        return max(0.15 * self._scale, float(np.quantile(gaps, 0.9)))

    @cached_property
    def _genes(self) -> GeneMap:
        return GeneMap.of(self.data)
