"""What `compare` and `twins` find beside the scores: where methods agree, and which design is better."""

from collections.abc import Iterator

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from scipy import special

from trajbench.harness.statistics import ENDS
from trajbench.report.figures import Plate
from trajbench.report.style import GREY, WIDTH
from trajbench.report.tables import Cell, Table, heading, number

_MEASURES = {"fate": ("Fates", "shared probability", 0), "direction": ("Direction", "cosine", -1)}
_LEAST_CELLS = 5


def sentences(results: xr.Dataset) -> list[str]:
    return [*_agreement(results), *_design(results)]


def _kinds(results: xr.Dataset) -> list[str]:
    return [k for k in _MEASURES if f"{k}_agreement" in results and results[f"{k}_agreement"].notnull().any()]


def _agreement(results: xr.Dataset) -> Iterator[str]:
    for kind in _kinds(results):
        (title, measure, _), values = _MEASURES[kind], results[f"{kind}_agreement"].to_series()
        n_methods = int(results[f"{kind}_pairs"].notnull().any("other").sum())
        line = f"{title}: two of {n_methods} methods have a mean {measure} of {number(values.mean(), '.2f')}."
        for name, word in (("cell_label", "in"), ("cell_time", "at time")):
            if name in results:
                groups = values.groupby(results[name].values).agg(["mean", "count"])
                means = groups.loc[groups["count"] >= _LEAST_CELLS, "mean"].sort_values()
                if len(means) > 1:
                    least, most = (
                        f"{word} {means.index[k]} ({number(means.iloc[k], '.2f')})" for k in (0, -1)
                    )
                    line += f" They agree least {least}, and most {most}."
        yield line


def _design(results: xr.Dataset) -> Iterator[str]:
    for metric in results["question"].values if "question" in results else ():
        here = results.sel(question=metric)
        now, times, cells = here["design_error"].dropna("twin").values
        if not (n := len(now)):
            continue
        gaps = times - cells
        reach = special.stdtrit(n - 1, ENDS[1]) * gaps.std(ddof=1) / np.sqrt(n) if n > 1 else np.inf
        verdict = "the twins cannot tell whether more times or more cells help more"
        if abs(gaps.mean()) > reach:
            verdict = (
                "more times help more than more cells"
                if gaps.mean() < 0
                else "more cells help more than more times"
            )
        n_times, n_cells = here["design_times"].values, here["design_cells"].values
        yield (
            f"{heading(metric)}: {verdict}. The error of {here['design_estimator'].item()} is "
            f"{number(now.mean())} now. With {n_cells[1]:,} cells it is {number(times.mean())} at "
            f"{n_times[1]} times, and {number(cells.mean())} at the present {n_times[0]} "
            f"(difference {number(gaps.mean())} ± {number(reach)})."
        )


def maps(results: xr.Dataset) -> Iterator[Plate]:
    if kinds := _kinds(results):
        figure = Figure(figsize=(WIDTH / 2 * len(kinds), 3.0), layout="constrained")
        for k, kind in enumerate(kinds):
            (title, measure, least), values = _MEASURES[kind], results[f"{kind}_agreement"].values
            axes = figure.add_subplot(1, len(kinds), k + 1, title=title, xticks=[], yticks=[])
            (x, y), blank = results["cell_position"].values.T, np.isnan(values)
            axes.scatter(x[blank], y[blank], 5, color=GREY, alpha=0.3, lw=0, rasterized=True)
            dots = axes.scatter(x, y, 5, values, vmin=least, vmax=1, lw=0, rasterized=True)
            figure.colorbar(dots, label=f"mean {measure} of two methods")
        caption = "Agreement for each cell, on the first two principal components. Terminal cells are grey."
        yield Plate("agreement", caption, figure)


def pair_tables(results: xr.Dataset, order: list[str]) -> Iterator[tuple[Table, str]]:
    """Each with its caption."""
    for kind in _kinds(results):
        title, measure, _ = _MEASURES[kind]
        pairs = (
            results[f"{kind}_pairs"].sel(estimator=order, other=order).to_series().unstack().loc[order, order]
        )
        pairs = pairs.dropna(how="all").dropna(how="all", axis=1)
        rows = [[Cell(name), *(Cell.of(v, ".2f", v) for v in row)] for name, row in pairs.iterrows()]
        yield Table(["Estimator", *pairs.columns], rows), f"{title}: each two methods' mean {measure}."
