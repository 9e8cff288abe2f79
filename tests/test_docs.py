"""The manual's examples run, and its links lead somewhere."""

import re
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest
from matplotlib import pyplot

from trajbench.harness.suite import plan

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, request):
    text = page.read_text(encoding="utf-8")
    if page.parent.name == "tutorials":
        request.getfixturevalue("public_data")
        request.addfinalizer(lambda: pyplot.close("all"))
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, flags=re.DOTALL)), {"__name__": "__main__"})
    for suite in re.findall(r"```toml\n(.*?)```", text, flags=re.DOTALL):
        (tmp_path / "suite.toml").write_text(suite, encoding="utf-8")
        plan(tmp_path / "suite.toml")
    for target, anchor in re.findall(r"\]\(([^)#:]+)(?:#([^)]+))?\)", text):
        assert (page.parent / target).exists(), target
        if anchor:
            headings = re.findall(
                r"^#+ (.*)", (page.parent / target).read_text(encoding="utf-8"), flags=re.MULTILINE
            )
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


@pytest.mark.parametrize("script", ["make_guide", "make_timings"])
def test_the_tables_have_the_published_figures(monkeypatch, script):
    monkeypatch.syspath_prepend(ROOT / "results")
    maker = import_module(script)
    assert maker.fill(maker.PAGE, maker.tables()) == maker.PAGE.read_text(encoding="utf-8")


def test_a_standing_by_hand(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "results")
    from comparison import Comparison

    rows = [("a", 0, "ok", 0.5), ("a", 1, "ok", -7.0), ("b", 0, "ok", 0.9), ("b", 1, "failed", None)]
    table = pd.DataFrame(rows, columns=["scenario", "seed", "status", "skill"]).assign(estimator="m")
    tasks = table.drop(columns="skill").assign(family="f", cpu_seconds=1.0, peak_mb=1.0)
    scores = table.drop(columns="status").dropna().assign(metric="fate_tv")
    found = Comparison(tasks, scores).standings("fate_tv", ["a", "b"]).loc["m"]
    assert found["skill"] == pytest.approx((0.7 - 1) / 2)
    assert found["reach"] == pytest.approx(12.706 * 0.85, rel=1e-4)  # Student's t with one degree of freedom
