"""The tables and figures of docs/which-method.md, from the published scores: `make guide`."""

import re

import numpy as np
import pandas as pd
from comparison import HERE, KINDS, QUESTIONS, Comparison
from matplotlib.figure import Figure

from trajbench.report.style import rendered, styled

PAGE = HERE.parent / "docs" / "which-method.md"
LEADERS = 3
FACTORS = {
    "sigma_factor=1": "right",
    "sigma_factor=0.33": "σ ÷ 3",
    "sigma_factor=3": "σ × 3",
    "growth_factor=0": "no growth",
    "growth_factor=2": "growth × 2",
}


def markdown(headings, rows):
    return "\n".join("| " + " | ".join(row) + " |" for row in (headings, ["---"] * len(headings), *rows))


def fill(page, tables):
    """The page's text, with each table between its two comments."""
    text = page.read_text(encoding="utf-8")
    return re.sub(
        r"<!-- (\w+) -->\n.*?<!-- end -->",
        lambda found: f"<!-- {found[1]} -->\n\n{tables[found[1]]}\n\n<!-- end -->",
        text,
        flags=re.DOTALL,
    )


def seconds(value):
    return f"{float(f'{value:.2g}' if value >= 1 else f'{max(value, 0.001):.1g}'):g} s"


def interval(row):
    return f"{row.skill:.2f} ± {row.reach:.2f}".replace("-0.00", "0.00").replace("-", "−")


def leaders(table):
    if table.empty:
        return "not scored"
    best = table[table["skill"] > 0].head(LEADERS).itertuples()
    lines = [f"`{row.Index}` {interval(row)}, {seconds(row.cpu_seconds)}" for row in best]
    return "<br>".join(lines) or "none beats the controls"


def kind_table(full, kind):
    everywhere = kind.shared + kind.others
    n_scenarios = len(set(everywhere) & set(full.tasks["scenario"]))
    columns = {f"On {n_scenarios} scenarios": everywhere}
    if kind.shared:
        columns["With the slow methods, on " + ", ".join(f"`{name}`" for name in kind.shared)] = kind.shared
    rows = [
        [QUESTIONS[q], *(leaders(full.standings(q, some)) for some in columns.values())]
        for q in kind.questions
    ]
    return markdown(["Question", *columns], rows)


def factors_table(priors):
    """Two skills for each method and wrong prior."""
    found = {
        title: [priors.standings(q, [f"birth-death {level}"]) for q in ("fate_tv", "path_energy")]
        for level, title in FACTORS.items()
    }

    def cell(name, pair):
        return "<br>".join(interval(table.loc[name]) for table in pair if name in table.index) or "failed"

    rows = [[f"`{name}`", *(cell(name, pair) for pair in found.values())] for name in found["right"][0].index]
    return markdown(["Fates<br>Paths", *found], rows)


def qualities_table(full):
    qualities = ["noisy", "wrong", "absent"]
    errors = full.values("fate_tv", ["random-terrain", *(f"terrain-priors priors={q}" for q in qualities)])
    shown = errors.drop("oracle").iloc[:, 0].nsmallest(8).index.union(["nearest-terminal"], sort=False)
    rows = [[f"`{name}`", *(f"{value:.2f}" for value in errors.loc[name])] for name in shown]
    return markdown(["Error of fates", "exact", *qualities], rows)


def failures_table(full):
    tasks = full.tasks.assign(failed=full.tasks["status"] != "ok")
    rows = [
        [
            f"`{name}`",
            f"{own['failed'].sum()} of {len(own)}",
            ", ".join(own["scenario"][own["failed"]].unique()),
        ]
        for name, own in tasks.groupby("estimator", sort=False)
        if own["failed"].any()
    ]
    return markdown(["Method", "Failed tasks", "On"], rows) if rows else "No task failed."


def tables():
    full = Comparison.read("full")
    return {name: kind_table(full, kind) for name, kind in KINDS.items()} | {
        "factors": factors_table(Comparison.read("priors")),
        "qualities": qualities_table(full),
        "failures": failures_table(full),
    }


def overview(full):
    """Every method's skill, on the scenarios that all of them share."""
    figure = Figure(figsize=(13, 19), layout="constrained")
    for axes, kind in zip(figure.subplots(3, 3, height_ratios=(5, 3, 4)).flat, KINDS.values(), strict=True):
        found = {QUESTIONS[q]: full.standings(q, kind.shared or kind.others) for q in kind.questions}
        costs = pd.concat(found.values()).groupby("estimator")[["cpu_seconds", "peak_mb"]].max()
        costs = costs.sort_values("cpu_seconds")
        skills = pd.DataFrame({title: table["skill"] for title, table in found.items()}).loc[costs.index]
        skills = skills.dropna(axis=1, how="all")
        axes.imshow(skills.to_numpy(float), cmap="RdBu", vmin=-1.3, vmax=1.3, aspect="auto")
        for (i, j), skill in np.ndenumerate(skills):
            if not np.isnan(skill):
                colour = "white" if abs(skill) > 0.75 else "black"
                axes.text(j, i, f"{skill:.2f}", ha="center", va="center", fontsize=7, color=colour)
        labels = [f"{c.Index} ({seconds(c.cpu_seconds)}, {c.peak_mb:.0f} MB)" for c in costs.itertuples()]
        axes.set_yticks(range(len(skills)), labels)
        axes.set_xticks(
            range(skills.shape[1]),
            [title.replace(" at a ", "\nat a ").replace("Gene ", "Gene\n") for title in skills],
        )
        axes.tick_params(length=0, labeltop=True, labelbottom=False, labelsize=7)
        axes.spines[:].set_visible(False)
        axes.set_title(kind.title, fontweight="bold")
    return figure


if __name__ == "__main__":
    PAGE.write_text(fill(PAGE, tables()), encoding="utf-8")
    with styled():
        (HERE / "overview.png").write_bytes(rendered(overview(Comparison.read("full")), "png", dpi=110))
