"""Tables, figures and references for a paper."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import xarray as xr

from trajbench.harness.store import write_csv
from trajbench.io.files import atomically
from trajbench.report import figures, findings, markup, tables
from trajbench.report.pictures import comparison, has_picture
from trajbench.report.style import rendered, styled
from trajbench.report.summary import Summary


def export(results: xr.Dataset, folder: str | Path) -> None:
    """Write CSV, Markdown and LaTeX tables, PDF and SVG figures, their captions, and methods.bib.

    Files of the same names are replaced. No label is ever part of a file's name.
    """
    summary, folder = Summary(results), Path(folder).expanduser()
    folder.mkdir(parents=True, exist_ok=True)

    def write(name: str, content: str | bytes) -> None:
        with atomically(folder / name) as draft:
            draft.write_bytes(content.encode() if isinstance(content, str) else content)

    scores = summary.intervals.assign(results[["floor", "null", "informative", "ranked"]])
    scores = scores.to_dataframe(["scenario", "estimator", "metric"]).dropna(subset="value")
    write_csv(summary.board.reset_index(), folder / "leaderboard.csv")
    write_csv(scores.reset_index(), folder / "scores.csv")
    write_csv(summary.pairs, folder / "paired.csv")
    for name, captioned in _tables(summary).items():
        write(f"{name}.md", "\n".join(markup.markdown(*item) for item in captioned))
        write(f"{name}.tex", "\n".join(markup.latex(*item) for item in captioned))
    write("methods.bib", _bibliography(results))

    captions = []
    with styled():
        kinds = (figures.heat_map, figures.cost, figures.critical_differences, figures.sweeps, _pictures)
        for plate in chain(*(draw(summary) for draw in kinds), findings.maps(results)):
            captions.append(f"- `{plate.name}`: {markup.as_markdown(plate.caption)}\n")
            for form in ("pdf", "svg"):
                write(f"{plate.name}.{form}", rendered(plate.figure, form))
    write("captions.md", "".join(captions))


def _tables(summary: Summary) -> dict[str, list[tuple[tables.Table, str]]]:
    seeds = f"{summary.results.sizes['seed']} seeds"
    ranking = f"Mean skill over {seeds}. Range is the rank's 95% bootstrap interval. {tables.OUR_OWN}"
    scores = "means with 95% bootstrap intervals. Bold is the best, and those tied with it by paired tests."
    pairs = "Contests won, tied and lost by each row, in paired t tests with Holm's correction at 5%."
    return {
        "leaderboard": [(tables.ranking(summary), ranking)],
        "scores": [
            (tables.scenario_scores(summary, name, ranked_only=True), f"{name}: {scores} {tables.OUR_OWN}")
            for name in summary.results["scenario"].values.tolist()
        ],
        "paired": [(tables.head_to_head(summary), pairs)],
        "methods": [(tables.methods(summary), "The methods, with the median cost of a fit.")],
    }


def _pictures(summary: Summary) -> Iterator[figures.Plate]:
    for k, name in enumerate(summary.results["scenario"].values.tolist()):
        if has_picture(summary.results, name):
            figure = comparison(summary.results, name, summary.order)
            yield figures.Plate(f"picture-{k + 1}", f"{name}: the truth beside each method's answer.", figure)


def _bibliography(results: xr.Dataset) -> str:
    """Each entry once. A method that gives only a citation in words gets an entry that holds them."""
    entries: dict[str, str] = {}
    for k, (label, citation, bibtex) in enumerate(
        results[["citation", "bibtex"]].to_dataframe().itertuples()
    ):
        if citation and not bibtex:
            # BibTeX counts braces even after a backslash.
            title, note = (
                markup.as_latex(text.translate(str.maketrans("{}", "()"))) for text in (label, citation)
            )
            bibtex = f"@misc{{method{k + 1},\n  title = {{{{{title}}}}},\n  note = {{{note}}}\n}}"
        for entry in filter(None, re.split(r"\s*^\s*(?=@)", bibtex.strip(), flags=re.MULTILINE)):
            entries.setdefault(entry.partition("{")[2].partition(",")[0], entry)
    return "".join(f"{entry}\n\n" for entry in entries.values())
