import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

import trajbench as tb


@pytest.fixture(scope="module")
def folder(results, tmp_path_factory):
    tb.export(results, folder := tmp_path_factory.mktemp("export"))
    return folder


def test_no_label_becomes_a_path(folder):
    assert all(re.fullmatch(r"[a-z_\d-]+\.[a-z]+", path.name) for path in folder.iterdir())
    assert {"heat-map", "cost", "ranks-drift_error", "sweep-1", "picture-2"} < {
        p.stem for p in folder.glob("*.pdf")
    }


def test_csv_has_the_scores_and_no_formula(folder, results):
    scores = pd.read_csv(folder / "scores.csv").set_index(["scenario", "estimator", "metric"])
    means = results["value"].sel(estimator="wot").mean("seed").to_series()
    np.testing.assert_allclose(scores.xs("wot", level="estimator")["value"], means)
    assert (scores["value_low"] <= scores["value"] + 1e-12).all()
    for name in ("scores", "leaderboard", "paired"):
        assert "'=1+1" in (text := (folder / f"{name}.csv").read_text(encoding="utf-8"))
        assert ",=" not in text


def test_names_stay_text_in_markdown_and_figures(folder, names):
    html = MarkdownIt("commonmark").enable("table").render((folder / "scores.md").read_text(encoding="utf-8"))
    assert set(names) < {cell.text for cell in ElementTree.fromstring(f"<r>{html}</r>").iter("td")}
    for figure in ("heat-map", "cost", "ranks-drift_error", "sweep-1"):
        assert set(names) < {text.text for text in ElementTree.parse(folder / f"{figure}.svg").iter()}, figure
    assert b"/Type3" not in (folder / "cost.pdf").read_bytes()


def test_the_bibliography_has_each_method_once(folder):
    keys = re.findall(
        r"^@\w+\{(\w+),", (folder / "methods.bib").read_text(encoding="utf-8"), flags=re.MULTILINE
    )
    assert keys == [*(f"method{k}" for k in range(1, 8)), "schiebinger2019"]


def test_every_built_in_method_has_a_reference():
    estimators = [
        tb.estimator(name) for name in tb.estimator_names() if name != "driftfit"
    ]  # it has no paper
    assert all(
        e.bibtex.startswith("@")
        for e in estimators
        if e.family != "controls" and e.__module__.startswith("trajbench")
    )


@pytest.mark.skipif(not all(map(shutil.which, ["pdflatex", "bibtex", "pdftotext"])), reason="needs LaTeX")
def test_a_paper_compiles(folder, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
        r"\input{leaderboard}\input{scores}\input{paired}\input{methods}\includegraphics{cost}"
        r"\nocite{*}\bibliographystyle{plain}\bibliography{methods}\end{document}"
    )
    latex = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper"]
    for command in (latex, ["bibtex", "paper"], latex, ["pdftotext", "paper.pdf"]):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
        assert done.returncode == 0, done.stdout
    assert all(
        words in (tmp_path / "paper.txt").read_text() for words in ("b & 50%", "<b>", "[/red]", "Schiebinger")
    )
