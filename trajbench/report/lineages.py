"""Drawing fates, flows between cell types, and genes along lineages. Each leaves dots for a legend."""

from collections.abc import Iterable, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes

from trajbench.core.types import Array

_BAR, _GAPS, _LEAST_FLOW, _PALE = 0.08, 0.15, 1e-3, 0.85


def draw_fates(ax: Axes, plane: Array, fates: pd.DataFrame) -> None:
    colours, table = np.array([*_keyed(ax, fates).values()]), fates.to_numpy()
    chance = 1 / table.shape[1]
    sure = ((table.max(axis=1) - chance) / (1 - chance) if chance < 1 else np.ones(len(table)))[:, None]
    mixed = sure * colours[table.argmax(axis=1)] + (1 - sure) * _PALE
    size = float(np.clip(15_000 / len(table), 1, 14))
    ax.scatter(plane[:, 0], plane[:, 1], size, mixed.clip(0, 1), linewidths=0, rasterized=True)


def draw_flows(ax: Axes, times: Array, tables: Sequence[pd.DataFrame]) -> None:
    """Each time's types are stacked by their shares. A band keeps its share of the type at either end."""
    shares = [tables[0].sum(axis=1), *(table.sum(axis=0) for table in tables)]
    colours = _keyed(ax, sorted(set().union(*(share.index for share in shares))))
    floors = [share.cumsum() - share + np.linspace(0, _GAPS, len(share)) for share in shares]
    half, along = _BAR * np.diff(times).min() / 2, np.linspace(0, 1, 30)
    eased = along**2 * (3 - 2 * along)
    for t, share, floor in zip(times, shares, floors, strict=True):
        ax.bar(t, share, 2 * half, floor, color=[colours[name] for name in share.index])
    for k, table in enumerate(tables):
        leaving = table.div(table.sum(axis=1).clip(1e-300), axis=0).mul(shares[k], axis=0)
        tops = leaving.cumsum(axis=1).add(floors[k], axis=0), table.cumsum(axis=0) + floors[k + 1]
        for pair in table.stack().loc[lambda flows: flows > _LEAST_FLOW].index:
            top, width = (
                a.loc[pair] + eased * (b.loc[pair] - a.loc[pair]) for a, b in (tops, (leaving, table))
            )
            span = np.linspace(times[k] + half, times[k + 1] - half, len(along))
            ax.fill_between(span, top - width, top, color=colours[pair[0]], alpha=0.45, linewidth=0)
    ax.set(xlabel="time", xticks=times, yticks=[])


def draw_trends(ax: Axes, trends: pd.DataFrame) -> None:
    for fate, colour in _keyed(ax, trends.index.unique("fate")).items():
        ax.plot(trends.loc[fate], color=colour)
    ax.set_xlabel("time")
    ax.set_ylabel(str(trends.columns[0]), parse_math=False)


def _keyed(ax: Axes, names: Iterable[Any]) -> dict[Any, Any]:
    palette: Any = colormaps["tab20"]
    colours = dict(zip(names, cycle(palette.colors[::2] + palette.colors[1::2]), strict=False))
    for name, colour in colours.items():
        ax.scatter([], [], color=colour, label=f" {name}")
    return colours
