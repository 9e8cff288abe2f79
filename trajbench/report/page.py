"""The self-contained HTML report."""

import math
from base64 import b64encode
from collections.abc import Iterable
from pathlib import Path

import jinja2
import numpy as np
import xarray as xr

from trajbench.harness.space import TIME
from trajbench.harness.store import REPORT
from trajbench.io.files import atomically
from trajbench.report import figures, findings, tables, tissues
from trajbench.report.pictures import comparison, has_picture
from trajbench.report.style import rendered, styled
from trajbench.report.summary import Summary

_PIXELS_PER_INCH = 140


def write_report(results: xr.Dataset, folder: str | Path) -> Path:
    """Write report.html, which needs no other file and no network, and return its path."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("trajbench.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["shade"] = _shade
    summary, path = Summary(results), Path(folder).expanduser() / REPORT
    with styled():
        page = environment.get_template("report.html").render(
            **results.attrs,
            n_seeds=results.sizes["seed"],
            families=summary.board["family"].to_dict(),
            our_own=tables.OUR_OWN,
            ranking=tables.ranking(summary),
            remarks=tables.remarks(results),
            head_to_head=tables.head_to_head(summary),
            overview=_embedded([*figures.heat_map(summary), *figures.cost(summary)]),
            findings=findings.sentences(results),
            maps=_embedded(findings.maps(results)),
            pair_tables=list(findings.pair_tables(results, summary.order)),
            ranks=_embedded(figures.critical_differences(summary)),
            sweeps=_embedded(figures.sweeps(summary)),
            scenarios=[_scenario(summary, *item) for item in results["note"].to_series().items()],
            methods=tables.methods(summary),
            settings=results["settings"].to_series()[summary.order].items(),
            troubles=[trouble for trouble in tables.troubles(results) if trouble.status != "not applicable"],
            metrics=results[["title", "ranked"]].to_dataframe().itertuples(),
            commits=[commit for commit in np.unique(results["commit"]) if commit],
            versions=sorted(
                {item for task in np.unique(results["versions"]) for item in task.split(", ") if item}
            ),
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomically(path) as draft:
        draft.write_text(page, encoding="utf-8")
    return path


def _scenario(summary: Summary, name: str, note: str) -> dict[str, object]:
    picture = b""
    if has_picture(summary.results, name):
        picture = rendered(comparison(summary.results, name, summary.order), "png", _PIXELS_PER_INCH)
    table = tables.scenario_scores(summary, name)
    return {
        "name": name,
        "note": note,
        "table": table,
        "picture": b64encode(picture).decode(),
        "tissues": _tissues(summary, name),
    }


def _tissues(summary: Summary, name: str) -> list[dict[str, str]]:
    maps, films = (
        tissues.pictures_of(summary.results, k, name, summary.order) for k in ("tissue_map", "tissue_film")
    )
    if len(maps) < 2:
        return []
    times = maps["truth"][:, TIME]
    drawn = {
        "The slices as observed, as they were, and as aligned.": tissues.alignments(maps)
        if np.ptp(times)
        else None,
        "Migration over growth in the middle slice. Its net motion is not scored.": tissues.movements(maps),
    }
    found = [
        {
            "caption": caption,
            "form": "png",
            "data": b64encode(rendered(figure, "png", _PIXELS_PER_INCH)).decode(),
        }
        for caption, figure in drawn.items()
        if figure
    ]
    if len(films) > 1 and "truth" in films:
        found.append(
            {
                "caption": "The tissue over time.",
                "form": "gif",
                "data": tissues.gif(films, times, _PIXELS_PER_INCH),
            }
        )
    return found


def _embedded(plates: Iterable[figures.Plate]) -> list[dict[str, object]]:
    return [
        {
            "caption": plate.caption,
            "width": round(_PIXELS_PER_INCH * plate.figure.get_figwidth()),
            "svg": b64encode(rendered(plate.figure, "svg")).decode(),
        }
        for plate in plates
    ]


def _shade(skill: float) -> str:
    """Blue for skill, and orange for doing worse than the best control."""
    if math.isnan(skill):
        return "transparent"
    return f"rgba({'33,128,204' if skill > 0 else '230,126,34'},{min(abs(skill), 1) * 0.4:.2f})"
