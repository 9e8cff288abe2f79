"""The summary figures. Draw and render them inside `style.styled`."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from trajbench.harness.ranking import MeanRanks, mean_ranks
from trajbench.report.style import GREY, WIDTH, looks
from trajbench.report.summary import Summary
from trajbench.report.tables import heading, number

_PANELS_ACROSS = 3
_PLAIN = FuncFormatter(lambda value, _: f"{value:g}")


@dataclass(frozen=True)
class Plate:
    """A figure with its caption. `name` is safe for a file."""

    name: str
    caption: str
    figure: Figure


def heat_map(summary: Summary) -> Iterator[Plate]:
    board, metrics = summary.board, summary.skills
    if not metrics:
        return
    families = list(dict.fromkeys(sorted(board["family"], key=lambda family: family == "controls")))
    board = board.sort_values("family", key=lambda column: column.map(families.index), kind="stable")
    skills = board[metrics].to_numpy(float)
    size = (min(WIDTH, 2.6 + 0.75 * len(metrics)), 0.5 + 0.23 * len(board))
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.add_subplot()
    axes.pcolormesh(
        np.ma.masked_invalid(skills), cmap="RdBu", vmin=-1.3, vmax=1.3, edgecolors="white", lw=0.5
    )
    for (row, column), skill in np.ndenumerate(skills):
        colour = "white" if abs(skill) > 0.75 else "black"
        axes.text(column + 0.5, row + 0.5, number(skill, ".2f"), ha="center", va="center", color=colour)
    axes.set_xticks(np.arange(len(metrics)) + 0.5, list(map(heading, metrics)))
    axes.set_yticks(np.arange(len(board)) + 0.5, board.index)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    axes.invert_yaxis()
    first = 0
    for family, rows in groupby(board["family"]):
        last = first + len(list(rows))
        axes.plot([len(metrics) + 0.08] * 2, [first + 0.15, last - 0.15], color=GREY, lw=1)
        axes.text(len(metrics) + 0.16, (first + last) / 2, family, va="center", style="italic")
        first = last
    caption = "Mean skill by family and task: 1 is the floor and 0 the best control."
    yield Plate("heat-map", caption, figure)


def cost(summary: Summary) -> Iterator[Plate]:
    board = summary.board.dropna(subset=["wins", "cpu_seconds"])
    if board.empty:
        return
    figure, style = (
        Figure(figsize=(WIDTH, max(2.8, 0.09 * len(board))), layout="constrained"),
        looks(summary.results, summary.order),
    )
    costs = {"cpu_seconds": ("CPU seconds for a fit", 1e-3), "peak_mb": ("Memory added by a fit (MB)", 1.0)}
    for axes, (column, (title, least)) in zip(figure.subplots(1, 2, sharey=True), costs.items(), strict=True):
        points = [
            axes.plot(np.maximum(row[column], least), 100 * row["wins"], ls="", **style[label])[0]
            for label, row in board.iterrows()
        ]
        axes.set(xscale="log", xlabel=title, ylim=(-4, 104))
        axes.set_xlim(least / 1.5, max(30 * least, 2 * np.nan_to_num(board[column].max())))
        _plain_ticks(axes)
    figure.axes[0].set_ylabel("Wins (%)")
    figure.legend(points, board.index, loc="outside right upper", ncols=1 + (len(board) > 15))
    caption = "Accuracy against the median cost of a fit. Costs under 1 ms or 1 MB are drawn there."
    yield Plate("cost", caption, figure)


def critical_differences(summary: Summary) -> Iterator[Plate]:
    for metric in summary.skills:
        if ranks := mean_ranks(summary.results, metric):
            caption = (
                f"{heading(metric)}: mean ranks over {ranks.n_data_sets} data sets "
                f"(Friedman p = {ranks.p:.2g}). A bar joins methods that are tied by Nemenyi's test at 5%."
            )
            yield Plate(f"ranks-{metric}", caption, _rank_diagram(ranks, heading(metric)))


def _rank_diagram(found: MeanRanks, title: str) -> Figure:
    """Demšar's diagram: the better half is labelled on the left, and the other half on the right."""
    k, half = len(found.ranks), -(-len(found.ranks) // 2)
    top = 0.9 + 0.45 * len(found.cliques)
    figure = Figure(
        figsize=(WIDTH / 2 if k <= 10 else WIDTH, 0.75 + 0.15 * (top + half)), layout="constrained"
    )
    axes = figure.add_subplot(xlim=(1, k), ylim=(top + half - 0.5, 0), yticks=[])
    axes.set_xticks(range(1, k + 1, -(-k // 20)))
    axes.tick_params(top=True, labeltop=True, bottom=False, labelbottom=False)
    axes.spines[:].set_visible(False)
    axes.spines["top"].set_visible(True)
    axes.set_title(f"{title} (critical difference {found.critical_difference:.2f})")
    for i, (label, rank) in enumerate(found.ranks.items()):
        side, y = (-1, top + i) if i < half else (1, top + k - 1 - i)
        end = (k + 1) / 2 + side * 0.53 * (k - 1)
        axes.plot([rank, rank, end], [0, y, y], color=GREY, lw=0.7, clip_on=False)
        place: Any = {"xytext": (3 * side, 0), "textcoords": "offset points", "annotation_clip": False}
        axes.annotate(label, (end, y), ha="right" if side < 0 else "left", va="center", **place)
    for row, ends in enumerate(found.cliques):
        span = found.ranks.values[list(ends)]
        axes.plot(span, [0.5 + 0.45 * row] * 2, color="black", lw=2.2, solid_capstyle="round", clip_on=False)
    return figure


def sweeps(summary: Summary) -> Iterator[Plate]:
    points = summary.results[["base", "swept", "level"]].to_dataframe()
    style = looks(summary.results, summary.order)
    for k, ((base, swept), rows) in enumerate(
        points[points["swept"] != ""].groupby(["base", "swept"], sort=False)
    ):
        levels = pd.to_numeric(rows["level"], errors="coerce")
        numeric = levels.notna().all()
        rows = rows.loc[levels.sort_values().index] if numeric else rows
        x = np.sort(levels) if numeric else np.arange(len(rows))
        here = summary.intervals.sel(scenario=rows.index.values)
        metrics = [m for m in summary.skills if here["value"].sel(metric=m).notnull().any()]
        if not metrics:
            continue
        down = -(-(len(metrics) + 1) // _PANELS_ACROSS)
        figure, lines = Figure(figsize=(WIDTH, 2.0 * down), layout="constrained"), {}
        for j, metric in enumerate(metrics):
            axes = figure.add_subplot(down, _PANELS_ACROSS, j + 1, title=heading(metric), xlabel=swept)
            scores = here.sel(metric=metric, estimator=summary.methods)
            mean, low, high = (scores[name].values.T for name in ("value", "value_low", "value_high"))
            for label, *curves in zip(summary.methods, mean, low, high, strict=True):
                (lines[label],) = axes.plot(x, curves[0], lw=1.1, markersize=3.5, **style[label])
                axes.fill_between(x, *curves[1:], color=style[label]["color"], alpha=0.15, lw=0)
            for bound, dashes in (("null", "--"), ("floor", ":")):
                y = summary.results[bound].sel(scenario=rows.index.values, metric=metric)
                (lines[f"({bound})"],) = axes.plot(x, y, dashes, color=GREY, lw=1.1)
            if numeric and x[0] > 0 and x[-1] >= 8 * x[0]:
                axes.set_xscale("log")
            _plain_ticks(axes)
            if len(x) <= 8:
                axes.set_xticks(x, rows["level"])
                axes.set_xticks([], minor=True)
            axes.set_ylabel(metric.replace("_", " "))
        key = figure.add_subplot(down, _PANELS_ACROSS, len(metrics) + 1)
        key.set_axis_off()
        key.legend(lines.values(), lines, loc="center", ncols=-(-len(lines) // 11)).set_in_layout(False)
        yield Plate(f"sweep-{k + 1}", f"{base} as {swept} changes: raw values with 95% intervals.", figure)


def _plain_ticks(axes: Axes) -> None:
    axes.xaxis.set(major_formatter=_PLAIN, minor_formatter=NullFormatter())
