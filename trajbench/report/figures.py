"""Pictures of true beside recovered paths or laws."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from trajbench.core.types import Array
from trajbench.harness.tasks import ORACLE

_COLUMNS = 5
_PANEL_INCHES = 2.3


def has_picture(results: xr.Dataset, scenario: str) -> bool:
    """Data without times has neither paths nor laws to draw."""
    return bool(results["picture"].sel(scenario=scenario, estimator=ORACLE).notnull().any())


def comparison(results: xr.Dataset, scenario: str, estimators: Sequence[str]) -> Figure:
    """The truth and then each estimator that has a picture, on the truth's axes."""
    pictures = {
        name: results["picture"].sel(scenario=scenario, estimator=name).values
        for name in (ORACLE, *estimators)
    }
    pictures = {name: picture for name, picture in pictures.items() if np.isfinite(picture).any()}
    true = pictures[ORACLE]
    low, high = np.nanmin(true, axis=(0, 1)), np.nanmax(true, axis=(0, 1))
    centre, reach = (low + high) / 2, 0.58 * (high - low).max() or 1.0

    columns = min(_COLUMNS, len(pictures))
    rows = -(-len(pictures) // columns)
    figure = Figure(figsize=(_PANEL_INCHES * columns, (_PANEL_INCHES + 0.2) * rows), layout="constrained")
    for k, (name, picture) in enumerate(pictures.items()):
        axes = figure.add_subplot(rows, columns, k + 1, aspect="equal", xticks=[], yticks=[])
        if picture.shape[1] > 1:
            _draw_paths(axes, picture)
        else:
            _draw_ends(axes, true, "#b8bec6")
            _draw_ends(axes, picture, "#33404d" if name == ORACLE else "#0b6fb8")
        axes.set(xlim=centre[0] + np.array([-reach, reach]), ylim=centre[1] + np.array([-reach, reach]))
        axes.spines[:].set_color("#c9ced4")
        truth = "truth" if results.attrs["kind"] == "simulated" else "held-out cells"
        weight = "bold" if name == ORACLE else "normal"
        axes.set_title(truth if name == ORACLE else name, fontsize=11, fontweight=weight, parse_math=False)
    return figure


def _draw_paths(axes: Axes, paths: Array) -> None:
    """Lines coloured by time, ending in dots."""
    segments = np.stack([paths[:, :-1], paths[:, 1:]], axis=2).swapaxes(0, 1)
    times = np.repeat(np.linspace(0, 1, len(segments)), len(paths))
    lines = LineCollection(list(segments.reshape(-1, 2, 2)), array=times, cmap="viridis", linewidths=0.6)
    lines.set_clim(0, 1.1)
    axes.add_collection(lines)
    _draw_ends(axes, paths, "#c2410c")


def _draw_ends(axes: Axes, paths: Array, colour: str) -> None:
    axes.scatter(paths[:, -1, 0], paths[:, -1, 1], s=7, color=colour, linewidths=0, zorder=3)
