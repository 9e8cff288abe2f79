"""Results as rows of text, for the terminal and for the page."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import xarray as xr

from trajbench.harness.ranking import leaderboard

OUR_OWN = "The built-in methods are trajbench's own implementations. These are not their authors' results."
_HEADINGS = {
    "law_energy": "Laws",
    "heldout_energy": "Held out",
    "path_energy": "Paths",
    "fate_tv": "Fates",
    "drift_error": "Drift",
    "order_spearman": "Order",
}


@dataclass(frozen=True)
class Cell:
    """Some text, and the skill that colours it."""

    text: str
    skill: float = math.nan
    detail: str = ""


@dataclass(frozen=True)
class Table:
    """The first `n_labels` columns are words, and the rest numbers."""

    headings: list[str]
    rows: list[list[Cell]]
    n_labels: int = 1


def ranking(results: xr.Dataset) -> Table:
    """The leaderboard. Measured data has one ranked metric, so its raw values are shown too."""
    board = leaderboard(results)
    skills = [name for name in results["metric"].values if name in board]
    raw = list(results["metric"].values) if results.attrs["kind"] == "measured" else []
    means = results["value"].mean(["scenario", "seed"], skipna=False)
    rows = [
        [
            Cell(_number(row["rank"], ".0f")),
            Cell(name, detail="control" if row["family"] == "controls" else ""),
            Cell(_number(row["wins"], ".0%")),
            *(Cell(_number(row[metric], ".2f"), row[metric]) for metric in skills),
            *(Cell(_number(means.sel(estimator=name, metric=metric))) for metric in raw),
            Cell("failed" if row["failures"] else _number(row["seconds"], ".2f")),
        ]
        for name, row in board.iterrows()
    ]
    if raw:
        floors = [Cell(_number(value)) for value in results["floor"].mean("scenario").values]
        rows.append([Cell(""), Cell("floor"), Cell(""), *(Cell("") for _ in skills), *floors, Cell("")])
        titles = ["Skill", *(metric.removeprefix("heldout_").capitalize() for metric in raw)]
    else:
        titles = [_HEADINGS.get(metric, metric) for metric in skills]
    return Table(["#", "Estimator", "Wins", *titles, "Seconds"], rows, n_labels=2)


def scenario_scores(results: xr.Dataset, scenario: str, estimators: Sequence[str]) -> Table:
    """One scenario's raw values and skills as means over seeds, under their floor and null."""
    here = results.sel(scenario=scenario)
    here = here.isel(metric=here["floor"].notnull().values)
    means = here[["value", "skill"]].mean("seed", skipna=False)
    controls = zip(here["null"].values, here["best_control"].values, strict=True)
    rows = [
        [Cell("floor"), *(Cell(_number(value)) for value in here["floor"].values)],
        [Cell("null"), *(Cell(_number(value), detail=str(name)) for value, name in controls)],
    ]
    for name in estimators:
        pairs = zip(*(means[v].sel(estimator=name).values for v in ("value", "skill")), strict=True)
        cells = [
            Cell(_number(v), skill, "" if math.isnan(skill) else _number(skill, ".2f")) for v, skill in pairs
        ]
        rows.append([Cell(name), *cells])
    return Table(["", *(str(metric).replace("_", " ") for metric in here["metric"].values)], rows)


def remarks(results: xr.Dataset) -> list[str]:
    """What the leaderboard leaves out, and why."""
    lines = []
    if results.sizes["seed"] == 1:
        lines.append("With one seed there are no standard errors, so some of these scores may be noise.")
    weak = (results["ranked"] & results["floor"].notnull() & ~results["informative"]).to_series()
    for metric, rows in weak[weak].reset_index().groupby("metric", sort=False):
        lines.append(
            f"Uninformative, and not ranked: {metric} on {', '.join(rows['scenario'])}. The best control is "
            "within three standard errors of the floor."
        )
    tasks = results[["status", "message"]].to_dataframe().reset_index()
    for (name, status), rows in tasks[tasks["status"] != "ok"].groupby(["estimator", "status"], sort=False):
        lines.append(f"{name}: {status} on {', '.join(rows['scenario'].unique())}. {rows['message'].iloc[0]}")
    return lines


def _number(value: float | xr.DataArray, form: str = "#.3g") -> str:
    value = float(value)
    if math.isnan(value):
        return "-"
    if form == "#.3g" and abs(value) < 0.01:
        form = ".4f" if value == 0 or abs(value) >= 1e-4 else ".0e"
    text = format(value, form).rstrip(".")
    return text.removeprefix("-") if not text.strip("-0.") else text
