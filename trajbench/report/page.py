"""The self-contained HTML report."""

import math
from base64 import b64encode
from io import BytesIO
from pathlib import Path

import jinja2
import xarray as xr
from matplotlib.figure import Figure

from trajbench.harness.ranking import leaderboard
from trajbench.harness.store import REPORT
from trajbench.io.files import atomically
from trajbench.report import tables
from trajbench.report.figures import comparison, has_picture


def write_report(results: xr.Dataset, folder: Path) -> Path:
    """Write report.html, which needs no other file and no network, and return its path."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("trajbench.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["shade"] = _shade
    order = list(leaderboard(results).index)
    page = environment.get_template("report.html").render(
        **results.attrs,
        n_seeds=results.sizes["seed"],
        our_own=tables.OUR_OWN,
        ranking=tables.ranking(results),
        remarks=tables.remarks(results),
        scenarios=[
            {
                "name": name,
                "note": note,
                "table": tables.scenario_scores(results, name, order),
                "picture": _png(comparison(results, name, order)) if has_picture(results, name) else "",
            }
            for name, note in results["note"].to_series().items()
        ],
        methods=[_method(results.sel(estimator=name)) for name in order],
        metrics=results[["title", "ranked"]].to_dataframe().itertuples(),
    )
    with atomically(folder / REPORT) as draft:
        draft.write_text(page, encoding="utf-8")
    return folder / REPORT


def _method(results: xr.Dataset) -> dict[str, str]:
    facts = {name: str(results[name].item()) for name in ("estimator", "family", "citation")}
    priors = {prior for task in results["priors"].values.flat for prior in task.split(", ") if prior}
    return {**facts, "priors": ", ".join(sorted(priors)) or "none"}


def _png(figure: Figure) -> str:
    buffer = BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return b64encode(buffer.getvalue()).decode()


def _shade(skill: float) -> str:
    """Blue for skill, and orange for doing worse than the best control."""
    if math.isnan(skill):
        return "transparent"
    return f"rgba({'33,128,204' if skill > 0 else '230,126,34'},{min(abs(skill), 1) * 0.4:.2f})"
