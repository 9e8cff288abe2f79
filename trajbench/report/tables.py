"""Results as rows of text, for the terminal, the page and a paper."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
import xarray as xr

from trajbench.estimators.base import OWN_METHOD
from trajbench.harness.cases import ORACLE
from trajbench.report.summary import Summary

OUR_OWN = "Built-in methods other than peers are trajbench's own implementations, not their authors' code."
_OURS = (
    "{} is trajbench's own method, and was developed on its simulators. Its losses are shown as any other's."
)
_HEADINGS = {
    "law_energy": "Laws",
    "heldout_energy": "Held out",
    "path_energy": "Paths",
    "fate_tv": "Fates",
    "clone_brier": "Clones",
    "drift_error": "Drift",
    "order_spearman": "Order",
    "alignment_error": "Aligned",
    "migration_error": "Migration",
    "tissue_energy": "Tissue",
}
_MOST_NAMED = 8


@dataclass(frozen=True)
class Cell:
    """Some text, the number that sorts it, and the skill that colours it."""

    text: str
    value: float = math.nan
    skill: float = math.nan
    detail: str = ""
    bold: bool = False

    @classmethod
    def of(cls, value: float, form: str = "#.3g", skill: float = math.nan) -> Cell:
        return cls(number(value, form), float(value), skill)


@dataclass(frozen=True)
class Table:
    """The first `n_labels` columns are words, and the rest numbers. `footer` rows are not sorted."""

    headings: list[str]
    rows: list[list[Cell]]
    n_labels: int = 1
    footer: tuple[list[Cell], ...] = ()


def heading(metric: str) -> str:
    return _HEADINGS.get(metric, metric.replace("_", " "))


def ranking(summary: Summary) -> Table:
    """The leaderboard. For measured data it has raw values too, and only the methods that were scored."""
    results, board, skills = summary.results, summary.board, summary.skills
    raw = list(results["metric"].values) if results.attrs["kind"] == "measured" else []
    values = results["value"].mean("seed", skipna=False)
    means, shared = values.mean("scenario"), Counter(board["rank"])
    if raw:
        means = means.where((values.notnull() | results["floor"].isnull()).all("scenario"))
        board = board[
            values.notnull().any(["scenario", "metric"]).to_series()[board.index] | (board["failures"] > 0)
        ]
    own = _own_methods(results)
    rows = [
        [
            Cell("=" * (shared[row["rank"]] > 1) + number(row["rank"], ".0f"), row["rank"]),
            Cell(name, detail="control" if row["family"] == "controls" else "ours" * (name in own)),
            Cell(_span(row["rank_low"], row["rank_high"]), row["rank_low"] + row["rank_high"]),
            Cell.of(row["wins"], ".0%"),
            *(Cell.of(row[metric], ".2f", row[metric]) for metric in skills),
            *(Cell.of(means.sel(estimator=name, metric=metric).item()) for metric in raw),
            Cell("failed") if row["failures"] else Cell.of(row["seconds"], ".2f"),
        ]
        for name, row in board.iterrows()
    ]
    titles, footer = list(map(heading, skills)), []
    if raw:
        floors = map(Cell.of, results["floor"].mean("scenario").values)
        footer.append([Cell(""), Cell("floor"), *[Cell("")] * (2 + len(skills)), *floors, Cell("")])
        titles += [metric.split("_")[1].capitalize() for metric in raw]
    return Table(["#", "Estimator", "Range", "Wins", *titles, "Seconds"], rows, 2, tuple(footer))


def scenario_scores(summary: Summary, scenario: str, ranked_only: bool = False) -> Table:
    """One scenario's means over seeds with their intervals. Bold is the best, and whatever ties with it."""
    here = summary.results[["floor", "null", "best_control", "ranked", "informative", "higher_is_better"]]
    here = here.sel(scenario=scenario)
    here = here.isel(metric=(here["floor"].notnull() & (here["ranked"] | (not ranked_only))).values)
    metrics, order = here["metric"].values.tolist(), summary.order
    found = summary.intervals.sel(scenario=scenario, estimator=order, metric=metrics)
    value, skill, low, high = (found[name].values for name in ("value", "skill", "value_low", "value_high"))
    losses = np.where(np.isnan(value), np.inf, np.where(here["higher_is_better"].values, -value, value))
    contests = (here["ranked"] & here["informative"]).values

    def cell(i: int, j: int) -> Cell:
        best = order[losses[:, j].argmin()]
        leads = order[i] == best or (scenario, metrics[j], order[i], best) in summary.ties
        interval = "" if math.isnan(low[i, j]) else f"{number(low[i, j])} to {number(high[i, j])}"
        bold = bool(leads and contests[j] and np.isfinite(losses[i, j]))
        return Cell(number(value[i, j]), value[i, j], skill[i, j], interval, bold)

    nulls = zip(here["null"].values, here["best_control"].values, strict=True)
    return Table(
        ["Estimator", *(metric.replace("_", " ") for metric in metrics)],
        [[Cell(name), *(cell(i, j) for j in range(len(metrics)))] for i, name in enumerate(order)],
        footer=(
            [Cell("null"), *(Cell(number(null), detail=str(control)) for null, control in nulls)],
            [Cell("floor"), *map(Cell.of, here["floor"].values)],
        ),
    )


def head_to_head(summary: Summary) -> Table:
    """For each two estimators, the contests that the row's won, tied and lost by corrected paired tests."""
    counts = Counter(summary.pairs[["first", "second", "better"]].itertuples(False, None))

    def cell(ours: str, theirs: str) -> Cell:
        won, tied, lost = (counts[ours, theirs, k] + counts[theirs, ours, k] for k in (ours, "", theirs))
        if not (met := won + tied + lost):
            return Cell("")
        return Cell(f"{won}-{tied}-{lost}", (won - lost) / met, (won - lost) / met)

    rows = [[Cell(ours), *(cell(ours, theirs) for theirs in summary.order)] for ours in summary.order]
    return Table(["Estimator", *summary.order], rows)


def methods(summary: Summary) -> Table:
    """What each estimator is, what it was told, and what it cost."""
    results, rows = summary.results, []
    tuned = ["tuning"] * bool((results["tuning"] != "").any())
    for name, row in summary.board.iterrows():
        here = results[["priors", "citation", "tuning"]].sel(estimator=name)
        priors = {prior for task in set(here["priors"].values.flat) for prior in task.split(", ") if prior}
        words = [name, row["family"], ", ".join(sorted(priors)) or "none"]
        words += [here[fact].item() for fact in (*tuned, "citation")]
        rows.append([*map(Cell, words), Cell.of(row["cpu_seconds"]), Cell.of(row["peak_mb"], ".0f")])
    words = ["Estimator", "Family", "Priors that it used", *map(str.capitalize, tuned), "After"]
    return Table([*words, "CPU seconds", "Memory (MB)"], rows, n_labels=len(words))


@dataclass(frozen=True)
class Trouble:
    """The tasks of one estimator that ended with one status, and the first one's account."""

    estimator: str
    status: str
    scenarios: str
    n_tasks: int
    message: str
    traceback: str


def troubles(results: xr.Dataset) -> list[Trouble]:
    tasks = (
        results[["status", "message", "traceback"]].drop_sel(estimator=ORACLE).to_dataframe().reset_index()
    )
    tasks.loc[(tasks["status"] == "ok") & (tasks["message"] != ""), "status"] = "not converged"
    return [
        Trouble(name, status, _some(rows["scenario"]), len(rows), *rows[["message", "traceback"]].iloc[0])
        for (name, status), rows in tasks[tasks["status"] != "ok"].groupby(
            ["estimator", "status"], sort=False
        )
    ]


def remarks(results: xr.Dataset) -> list[str]:
    """What the leaderboard leaves out, and why."""
    lines = [remark] if (remark := results.attrs.get("remark")) else []
    if results.attrs["kind"] == "measured" and not results.sizes["metric"]:
        lines.append(
            "Nothing here can be scored. That takes three times, a known order, or clones and fates."
        )
    if results.sizes["seed"] == 1:
        lines.append("With one seed there are no intervals or tests, so some of these scores may be noise.")
    weak = (results["ranked"] & results["floor"].notnull() & ~results["informative"]).to_series()
    for metric, rows in weak[weak].reset_index().groupby("metric", sort=False):
        lines.append(
            f"Uninformative, and not ranked: {metric} on {_some(rows['scenario'])}. The best control is "
            "within three standard errors of the floor."
        )
    if results.attrs["kind"] == "measured" and (unbeaten := _unbeaten(results)):
        lines.append(f"No method beats the best control on {_some(unbeaten)}, whatever its rank.")
    causes = defaultdict(list)
    for t in troubles(results):
        causes[f"{t.status} on {t.scenarios}. {t.message}"].append(t.estimator)
    for name, reason in results["left_out"].to_series().items() if "left_out" in results else ():
        causes[f"left out. {reason}"].append(name)
    lines += [f"{', '.join(names)}: {cause}" for cause, names in causes.items()]
    return lines + [_OURS.format(name) for name in _own_methods(results)]


def _unbeaten(results: xr.Dataset) -> list[str]:
    """The ranked metrics on which no method has a mean skill above 0."""
    skills = results["skill"].isel(estimator=~results["family"].isin(["controls", ORACLE]).values)
    best = skills.where(results["ranked"]).mean("seed").mean("scenario").to_series().groupby("metric").max()
    return list(best.index[best <= 0])


def _own_methods(results: xr.Dataset) -> list[str]:
    return list(results["estimator"].values[results["citation"].values == OWN_METHOD])


def number(value: float, form: str = "#.3g") -> str:
    if math.isnan(value):
        return "-"
    if form == "#.3g" and abs(value) < 0.01:
        form = ".4f" if value == 0 or abs(value) >= 1e-4 else ".0e"
    form = ".0e" if form == ".2f" and abs(value) >= 1e5 else form  # a method that diverges
    text = format(value, form).rstrip(".")
    return text.removeprefix("-") if not text.strip("-0.") else text


def _span(low: float, high: float) -> str:
    return number(low, ".0f") if not low < high else f"{low:.0f}-{high:.0f}"


def _some(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    rest = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + rest
