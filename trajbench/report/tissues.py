"""Slices as observed, as aligned and as they were, with migration and growth, and films of the tissue."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.figure import Figure

from trajbench.core.types import Array
from trajbench.harness.cases import ORACLE
from trajbench.harness.space import ALIGNED, GROWTH, MIGRATION, OBSERVED, TIME
from trajbench.numerics.clustering import means
from trajbench.numerics.distances import radius

_COLUMNS, _PANEL, _SQUARES, _GREY = 5, 1.36, 7, "#b8bec6"


def pictures_of(results: xr.Dataset, name: str, scenario: str, estimators: Sequence[str]) -> dict[str, Array]:
    """The truth's and then each method's. The controls have nothing to show."""
    if name not in results:
        return {}
    labels = [
        ORACLE,
        *(label for label in estimators if results["family"].sel(estimator=label) != "controls"),
    ]
    stack = results[name].sel(scenario=scenario, estimator=labels).values
    found = {
        label: p[np.isfinite(p.reshape(len(p), -1)[:, 0])] for label, p in zip(labels, stack, strict=True)
    }
    return {"truth" if label == ORACLE else label: p for label, p in found.items() if len(p)}


def alignments(maps: Mapping[str, Array]) -> Figure:
    """All the slices on top of each other, coloured by time."""
    true = maps["truth"]
    panels = {"as observed": true[:, OBSERVED]} | {name: table[:, ALIGNED] for name, table in maps.items()}
    figure, grid = _grid(list(panels))
    for ax, (name, points) in zip(grid, panels.items(), strict=True):
        dots = ax.scatter(points[:, 0], points[:, 1], c=true[:, TIME], s=1.2, linewidths=0)
        frame(ax, points if name == "as observed" else true[:, ALIGNED])
    figure.colorbar(dots, ax=grid, label="time", aspect=40, shrink=0.8)
    return figure


def movements(maps: Mapping[str, Array]) -> Figure | None:
    """The middle slice, with arrows for migration over its growth. Arrows share one scale."""
    moving = {name: table for name, table in maps.items() if np.isfinite(table[:, MIGRATION]).all()}
    if len(moving) < 2:
        return None
    true, times = maps["truth"], np.unique(maps["truth"][:, TIME])
    rows, duration = true[:, TIME] == times[(len(times) - 1) // 2], np.ptp(times) or 1.0
    speed = max(np.linalg.norm(true[rows, MIGRATION], axis=1).max(), radius(true[:, ALIGNED]) / duration)
    norm = CenteredNorm(0, np.abs(true[:, GROWTH]).max() or 1 / duration)
    figure, grid = _grid(list(moving))
    for ax, table in zip(grid, moving.values(), strict=True):
        growth = table[rows, GROWTH] if np.isfinite(table[:, GROWTH]).all() else None
        draw_slice(ax, table[rows, ALIGNED], table[rows, MIGRATION], growth, norm, speed)
        frame(ax, true[rows, ALIGNED])
    figure.colorbar(ScalarMappable(norm, "coolwarm"), ax=grid, label="growth rate", aspect=40, shrink=0.8)
    return figure


def draw_slice(
    ax: Axes, z: Array, migration: Array, growth: Array | None, norm: Normalize, speed: float
) -> None:
    """An arrow for the mean migration in each square of a grid. At `speed` it is as long as a square."""
    area = 0.2 * ax.bbox.width * ax.bbox.height * (72 / ax.figure.dpi) ** 2  # of all the dots, in points
    colours: Any = {"color": _GREY} if growth is None else {"c": growth, "norm": norm, "cmap": "coolwarm"}
    ax.scatter(z[:, 0], z[:, 1], s=float(np.clip(area / len(z), 1, 16)), linewidths=0, **colours)
    side = np.ptp(z, axis=0).max() / _SQUARES or 1.0
    squares = np.unique(np.floor((z - z.min(axis=0)) / side), axis=0, return_inverse=True)[1].ravel()
    arrows = *means(z, squares).T, *means(migration, squares).T
    ax.quiver(*arrows, angles="xy", scale_units="xy", scale=speed / side, width=0.007, minlength=0)


def frame(ax: Axes, points: Array) -> None:
    """A square view that holds the points."""
    low, high = points.min(axis=0), points.max(axis=0)
    (x, y), reach = (low + high) / 2, 0.6 * (high - low).max() or 1.0
    ax.set(xlim=(x - reach, x + reach), ylim=(y - reach, y + reach), xticks=[], yticks=[], aspect="equal")
    ax.spines[:].set(visible=True, color="#c9ced4", linewidth=0.6)


def film(
    grid: Sequence[Axes], films: Sequence[Array], times: Array, colours: Array | None = None
) -> FuncAnimation:
    """Play (cells, frames, 2) positions on each Axes, all in one view. `colours` is (cells, frames)."""
    style: Any = (
        {"color": "#0b6fb8"}
        if colours is None
        else {"c": colours[:, 0], "norm": Normalize(*np.quantile(colours, [0.01, 0.99]))}
    )
    clouds = [
        ax.scatter(f[:, 0, 0], f[:, 0, 1], s=4, linewidths=0, **style)
        for ax, f in zip(grid, films, strict=True)
    ]
    for ax in grid:
        frame(ax, films[0].reshape(-1, 2))
    clock = grid[0].text(0.03, 0.03, "", transform=grid[0].transAxes)

    def show(k: int) -> list[Any]:
        for cloud, frames in zip(clouds, films, strict=True):
            cloud.set(offsets=frames[:, k], array=None if colours is None else colours[:, k])
        clock.set_text(f"time {times[k]:.3g}")
        return clouds

    figure: Any = grid[0].figure
    return FuncAnimation(figure, show, len(times), interval=4000 / len(times))


def gif(films: Mapping[str, Array], times: Array, dpi: int) -> str:
    """The films side by side, in base 64."""
    figure, grid = _grid(list(films))
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    spaced = np.linspace(times.min(), times.max(), films["truth"].shape[1])
    with TemporaryDirectory() as folder:
        film(grid, list(films.values()), spaced).save(path := Path(folder) / "film.gif", "pillow", dpi=dpi)
        return b64encode(path.read_bytes()).decode()


def _grid(titles: Sequence[str]) -> tuple[Figure, list[Axes]]:
    columns = min(_COLUMNS, len(titles))
    rows = -(-len(titles) // columns)
    figure = Figure(figsize=(_PANEL * columns + 0.5, (_PANEL + 0.15) * rows), layout="constrained")
    grid = [figure.add_subplot(rows, columns, k + 1, xticks=[], yticks=[]) for k in range(len(titles))]
    for ax, title in zip(grid, titles, strict=True):
        ax.set_title(
            title, size=min(8.0, 170 / len(title)), weight="bold" if title == "truth" else "normal", pad=3
        )
    return figure, grid
