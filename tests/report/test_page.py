import re
from functools import partial
from html import unescape

import pytest

import trajbench as tb
from trajbench.cli.output import present

NAMES = ["<b>", "a_b & 50%", r"$\nope$", "[/red]", "../x"]


@pytest.fixture(scope="module")
def results():
    scenarios = {"<script>": partial(tb.simulate, "tristable", n_times=3, n_cells=20)}
    estimators = {name: tb.estimator("exact-ot") for name in NAMES} | {
        "hasty": tb.estimator("wot", max_iter=1)
    }
    return tb.run(scenarios=scenarios, estimators=estimators, seeds=2)


def test_the_page_stands_alone_and_names_stay_text(results, tmp_path, capsys):
    present(results, tmp_path)
    page, printed = (tmp_path / "report.html").read_text(encoding="utf-8"), capsys.readouterr().out
    cells = [unescape(cell) for cell in re.findall(r"<td>([^<]*)</td>", page)]
    assert all(name in cells and name in printed for name in NAMES)
    assert "<script>" not in page
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)"', page))
    assert page.count("data:image/png") == 1
    assert "hasty: failed on &lt;script&gt;. NotConverged" in page
    assert [path.name for path in tmp_path.iterdir()] == ["report.html"]
