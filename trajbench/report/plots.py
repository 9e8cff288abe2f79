"""Pictures of velocities, of a field's geometry, of landscapes and of tissues.

Each function draws on `ax`, or on a new figure, and returns the Axes. `embedding` is (cells, 2), such as a
UMAP. By default it is x if that has one or two axes, and otherwise the first two principal components.
"""

from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from scipy.spatial import KDTree
from sklearn.neighbors import NearestNeighbors

from trajbench.core import checks
from trajbench.core.errors import InputError, unknown_name
from trajbench.core.types import Array
from trajbench.fits.field import Field
from trajbench.fits.fit import Fit
from trajbench.numerics.fixed_points import FixedPoints
from trajbench.numerics.landscapes import Landscape
from trajbench.numerics.least_action import LeastActionPath
from trajbench.numerics.neighbours import Neighbours
from trajbench.numerics.preprocessing import principal_axes, reduced
from trajbench.numerics.tangents import embedding_map
from trajbench.report import lineages, tissues

__all__ = [
    "animation",
    "fate_map",
    "fixed_points",
    "flows",
    "gene_trends",
    "geometry",
    "jacobian",
    "landscape",
    "least_action",
    "migration",
    "perturbation",
    "streamlines",
]

_NEIGHBOURS, _GRID, _INK, _PALE, _RED = 30, 60, "#222222", "#c9ced4", "#d55e00"
_MARKS = {"stable": ("o", _INK), "unstable": ("o", "white"), "saddle": ("X", _RED), "neutral": ("s", _PALE)}


def streamlines(source: Any, embedding: Any = None, colour: Any = None, ax: Axes | None = None) -> Axes:
    """The flow of a fit or of a `Field`. `colour` has a number or a label for each cell."""
    view = _View(source.data.x, embedding, ax)
    view.cells(source.data.labels if colour is None else colour)
    return view.flow(source() if isinstance(source, Field) else source.velocity())


def geometry(field: Field, quantity: str, embedding: Any = None, ax: Axes | None = None) -> Axes:
    """The cells by "speed", "divergence", "curl", "acceleration" or "curvature"; a vector by its length."""
    choices = ("speed", "divergence", "curl", "acceleration", "curvature")
    if quantity not in choices:
        raise unknown_name("quantity", quantity, choices)
    values = field() if quantity == "speed" else getattr(field, quantity)()
    view = _View(field.cells, embedding, ax)
    view.cells(
        values if values.ndim == 1 else np.linalg.norm(values, axis=1),
        quantity,
        quantity == "divergence" or (quantity == "curl" and field.dim == 2),
    )
    return view.ax


def jacobian(
    field: Field, target: Any, regulator: Any, embedding: Any = None, ax: Axes | None = None
) -> Axes:
    """The cells by the effect of one gene on the velocity of another."""
    values, view = field.gene_jacobian([target], [regulator])[:, 0, 0], _View(field.cells, embedding, ax)
    view.cells(values, f"effect of {regulator} on {target}", True)
    return view.ax


def perturbation(field: Field, values: Any, embedding: Any = None, ax: Axes | None = None) -> Axes:
    """The response to `Field.perturbation`, as a flow."""
    change, view = field.perturbation(values), _View(field.cells, embedding, ax)
    view.cells(np.linalg.norm(change, axis=1), "size of the response")
    return view.flow(change)


def fixed_points(
    field: Field, points: FixedPoints | None = None, embedding: Any = None, ax: Axes | None = None
) -> Axes:
    """The flow with its fixed points, by default those that the field finds."""
    points, view = field.fixed_points() if points is None else points, _View(field.cells, embedding, ax)
    view.cells()
    view.flow(field())
    for kind in sorted(set(points.kinds)):
        (marker, face), places = _MARKS[kind], view.places(points.positions[np.equal(points.kinds, kind)])
        view.ax.scatter(
            places[:, 0], places[:, 1], 90, face, marker=marker, edgecolors=_INK, label=kind, zorder=4
        )
    if points.kinds:
        _legend(view.ax)
    return view.ax


def least_action(field: Field, path: LeastActionPath, embedding: Any = None, ax: Axes | None = None) -> Axes:
    """The flow with a path, coloured by the action spent so far."""
    view = _View(field.cells, embedding, ax)
    view.cells()
    view.flow(field())
    across, up = view.places(path.path).T
    view.ax.plot(across, up, color=_RED, zorder=3)
    dots = view.ax.scatter(across, up, 22, path.actions, cmap="plasma", zorder=4)
    view.ax.figure.colorbar(dots, ax=view.ax, label="action")
    return view.ax


def landscape(found: Landscape, ax: Axes | None = None) -> Axes:
    """U with its minima, up to the highest pass or e⁻¹² of the peak of p. A third axis is summed out."""
    ax, noise, minima = ax or _new_axes(), found.sigma**2 / 2, found.minima
    top = max(12 * noise, 1.2 * (found.barriers + found(minima)[:, None]).max())
    ax.set_xlabel(f"axis {found.axes[0]}")
    if len(found.grid) == 1:
        ax.plot(found.grid[0], np.where(found.potential <= top, found.potential, np.nan), color=_INK)
        ax.scatter(minima, found(minima), color=_RED, zorder=3)
        ax.set_ylabel("U")
        return ax
    heights = -noise * np.logaddexp.reduce(-np.atleast_3d(found.potential) / noise, axis=2)
    heights -= heights.min()
    bands = ax.contourf(
        *found.grid[:2], heights.T, np.linspace(0, min(top, heights.max()) or top, 16), extend="max"
    )
    ax.figure.colorbar(bands, ax=ax, label="U", format="%.2g")
    ax.scatter(*minima[:, :2].T, color="white", edgecolors=_INK)
    ax.set_ylabel(f"axis {found.axes[1]}")
    return ax


def fate_map(fit: Fit, fate: str | None = None, embedding: Any = None, ax: Axes | None = None) -> Axes:
    """The cells by their chance of one fate, or by default by their likeliest, and paler if unsure."""
    fates, view = fit.fates(), _View(fit.data.x, embedding, ax)
    if fate is None:
        lineages.draw_fates(view.ax, view.plane, fates)
        _legend(view.ax)
    elif fate in fates:
        view.cells(fates[fate].to_numpy(), f"chance of {fate}")
    else:
        raise unknown_name("fate", fate, fates)
    return view.ax


def flows(fit: Fit, labels: Any = None, ax: Axes | None = None) -> Axes:
    """The mass that goes between types from each time to the next. `labels` are by default the data's."""
    times = fit.data.times
    tables = [fit.transition_table(*pair, labels) for pair in pairwise(times)]
    if not tables:
        raise InputError("Flows need cells from at least 2 times.")
    lineages.draw_flows(ax := ax or _new_axes(), times, tables)
    _legend(ax)
    return ax


def gene_trends(fit: Fit, gene: Any, ax: Axes | None = None) -> Axes:
    """One gene along each lineage."""
    trends = fit.gene_trends([gene])
    lineages.draw_trends(ax := ax or _new_axes(), trends)
    _legend(ax)
    return ax


def migration(fit: Fit, t: float | None = None, ax: Axes | None = None) -> Axes:
    """The aligned slice nearest to time `t`, by default the first, with migration arrows over any growth."""
    z, arrows, times = fit.aligned()[:, :2], fit.migration()[:, :2], fit.data.times
    rows = fit.data.slices[
        0 if t is None or not len(times) else np.abs(times - checks.number("t", t)).argmin()
    ]
    growth, ax = fit.growth()[rows] if "growth" in fit.offers else None, ax or _new_axes()
    speed = np.quantile(np.linalg.norm(arrows[rows], axis=1), 0.9) or 1.0
    tissues.draw_slice(ax, z[rows], arrows[rows], growth, CenteredNorm(), speed)
    tissues.frame(ax, z[rows])
    if growth is not None:
        ax.figure.colorbar(ax.collections[-2], ax=ax, label="growth rate")
    return ax


def animation(fit: Fit, n_frames: int = 41, n_cells: int = 2000, ax: Axes | None = None) -> FuncAnimation:
    """The recovered tissue over time, coloured by x's first principal component. Use its `save("a.gif")`."""
    span = fit.data.times[[0, -1]] if len(fit.data.times) else (0.0, 0.0)
    times = np.linspace(span[0], span[1], int(checks.whole(2, 1000)("n_frames", n_frames)))
    axis, frames, colours = principal_axes(fit.data.x, 1)[0], [], []
    for cells in (fit.tissue(t, n_cells, rng=0) for t in times):
        frames.append(np.asarray(cells.spatial)[:, :2])
        colours.append(cells.x @ axis)
    return tissues.film([ax or _new_axes()], [np.stack(frames, axis=1)], times, np.column_stack(colours))


def _new_axes() -> Axes:
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(5, 4), layout="constrained")[1]


def _legend(ax: Axes) -> None:
    legend: Any = ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    for text, dot in zip(legend.get_texts(), legend.legend_handles, strict=True):
        text.set_parse_math(False)
        dot.set_sizes([50])


class _View:
    """The cells on a plane, and the way there for other points and for vectors."""

    def __init__(self, x: Array, embedding: Any, ax: Axes | None) -> None:
        self.x, self.axes = x, None
        if embedding is None:
            self.axes = np.eye(x.shape[1], 2) if x.shape[1] <= 2 else principal_axes(x, 2).T
            self.plane = x @ self.axes
        else:
            self.plane = checks.points("embedding", embedding)
            if self.plane.shape != (len(x), 2):
                raise InputError(f"embedding must have shape {(len(x), 2)}, but it has {self.plane.shape}.")
        self.ax = ax or _new_axes()
        self.ax.set(xticks=[], yticks=[])

    def places(self, points: Array) -> Array:
        if self.axes is not None:
            return points @ self.axes
        search = NearestNeighbors(n_neighbors=min(10, len(self.x))).fit(self.x)
        return self.plane[search.kneighbors(points)[1]].mean(axis=1)

    def cells(self, values: Any = None, name: str = "", signed: bool = False) -> None:
        style: Any = {"s": float(np.clip(15_000 / len(self.x), 1, 14)), "linewidths": 0, "rasterized": True}
        if values is None:
            self.ax.scatter(*self.plane.T, color=_PALE, **style)
            return
        if (values := np.asarray(values)).shape != (len(self.x),):
            raise InputError(
                f"colour must have a value for each of {len(self.x)} cells, not shape {values.shape}."
            )
        if values.dtype.kind not in "fiu":
            for label in np.unique(values := values.astype(str)):
                self.ax.scatter(*self.plane[values == label].T, label=f" {label}", alpha=0.6, **style)
            _legend(self.ax)
            return
        low, high = np.quantile(values, [0.02, 0.98])  # a few extreme cells would hide the rest
        scale: Any = (
            {"norm": CenteredNorm(0, max(-low, high) or 1), "cmap": "coolwarm"}
            if signed
            else {"vmin": low, "vmax": high}
        )
        dots = self.ax.scatter(*self.plane.T, **{"c": values} | scale | style)
        self.ax.figure.colorbar(dots, ax=self.ax).set_label(name, parse_math=False)

    def flow(self, vectors: Array) -> Axes:
        """Streamlines of the cells' mean arrows, where there are cells."""
        arrows, spans = self._arrows(vectors), np.ptp(self.plane, axis=0)
        spans = np.where(spans > 0, spans, spans.max() or 1.0)
        middle = (self.plane.min(axis=0) + self.plane.max(axis=0)) / 2
        unit = np.linspace(-0.5, 0.5, _GRID)
        nodes = np.stack(np.meshgrid(unit, unit), axis=-1)
        gaps, rows = KDTree((self.plane - middle) / spans).query(
            nodes, range(1, min(_NEIGHBOURS, len(arrows)) + 1)
        )
        reach = max(1.5 / _GRID, 0.7 / np.sqrt(len(arrows)))
        weights = np.exp((gaps[..., :1] ** 2 - gaps**2) / (2 * reach**2))[..., None]
        mean = (weights * arrows[rows]).sum(axis=2) / weights.sum(axis=2)
        mean[gaps[..., 0] > reach] = np.nan
        speeds = np.nan_to_num(np.linalg.norm(mean, axis=-1))
        widths = 0.3 + 1.2 * speeds / (speeds.max() or 1.0)
        across, up = middle[:, None] + spans[:, None] * unit
        self.ax.streamplot(
            across, up, mean[..., 0], mean[..., 1], density=1.4, color=_INK, linewidth=widths, arrowsize=0.8
        )
        return self.ax

    def _arrows(self, vectors: Array) -> Array:
        """By the linear map, or else by the one that best takes each cell's neighbours to their places."""
        if self.axes is not None:
            return vectors @ self.axes
        return embedding_map(self.x, vectors, Neighbours.of(reduced(self.x, 50), _NEIGHBOURS))(self.plane)
