"""Pictures of true beside recovered paths or laws."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.transforms import Bbox, BboxTransform, TransformedBbox

from trajbench.core.types import Array
from trajbench.harness.cases import ORACLE

_COLUMNS, _SHADES = 5, 7
_PANEL, _GAP, _TITLE = 1.34, 0.06, 0.22  # inches


def has_picture(results: xr.Dataset, scenario: str) -> bool:
    """Data without times has neither paths nor laws to draw."""
    return bool(results["picture"].sel(scenario=scenario, estimator=ORACLE).notnull().any())


def comparison(results: xr.Dataset, scenario: str, estimators: Sequence[str]) -> Figure:
    """The truth and then each estimator that has a picture, on the truth's axes.

    The panels are drawn straight on the figure, since a thousand Axes would take most of a minute.
    """
    names = [ORACLE, *estimators]
    stack = results["picture"].sel(scenario=scenario, estimator=names).values
    pictures = {
        name: picture for name, picture in zip(names, stack, strict=True) if np.isfinite(picture).any()
    }
    true = pictures[ORACLE]
    low, high = np.nanmin(true, axis=(0, 1)), np.nanmax(true, axis=(0, 1))
    centre, reach = (low + high) / 2, 0.58 * (high - low).max() or 1.0
    view = Bbox([centre - reach, centre + reach])

    columns = min(_COLUMNS, len(pictures))
    rows = -(-len(pictures) // columns)
    figure = Figure(figsize=((_PANEL + _GAP) * columns, (_PANEL + _TITLE + _GAP) * rows))
    truth = "truth" if results.attrs["kind"] == "simulated" else "held-out cells"
    for k, (name, picture) in enumerate(pictures.items()):
        left = _GAP / 2 + (_PANEL + _GAP) * (k % columns)
        bottom = _GAP + (_PANEL + _TITLE + _GAP) * (rows - 1 - k // columns)
        box = TransformedBbox(Bbox.from_bounds(left, bottom, _PANEL, _PANEL), figure.dpi_scale_trans)
        if picture.shape[1] > 1:
            artists = [_lines(picture), _ends(picture, "#c2410c")]
        else:
            artists = [_ends(true, "#b8bec6"), _ends(picture, "#33404d" if name == ORACLE else "#0b6fb8")]
        for artist in artists:
            artist.set(transform=BboxTransform(view, box), clip_box=box)
            figure.add_artist(artist)
        inches: Any = {"transform": figure.dpi_scale_trans}
        figure.add_artist(
            Rectangle((left, bottom), _PANEL, _PANEL, fill=False, color="#c9ced4", lw=0.6, **inches)
        )
        title, weight = (truth, "bold") if name == ORACLE else (name, "normal")
        size = min(8.0, 170 / len(title))
        place = (left + _PANEL / 2, bottom + _PANEL + 0.05)
        figure.text(*place, title, ha="center", size=size, weight=weight, parse_math=False, **inches)
    return figure


def _lines(paths: Array) -> LineCollection:
    """One broken line for each band of time."""
    edges = np.linspace(0, paths.shape[1] - 1, _SHADES + 1).round().astype(int)
    gap = np.full((len(paths), 1, 2), np.nan)
    bands = [np.hstack([paths[:, a : b + 1], gap]).reshape(-1, 2) for a, b in pairwise(edges)]
    return LineCollection(bands, colors=colormaps["viridis"](np.linspace(0, 0.85, _SHADES)), linewidths=0.35)


def _ends(paths: Array, colour: str) -> Line2D:
    return Line2D(
        *paths[:, -1].T, ls="", marker="o", markersize=1.7, markeredgewidth=0, zorder=3, color=colour
    )
