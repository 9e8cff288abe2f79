import os
import re
import shutil
from html import unescape

import numpy as np
import pytest
from support import made_up

import trajbench as tb
from trajbench.cli.output import present


def test_the_page_stands_alone_and_names_stay_text(results, names, tmp_path, capsys):
    present(results, tb.write_report(results, tmp_path))
    page, printed = (tmp_path / "report.html").read_text(encoding="utf-8"), capsys.readouterr().out
    cells = [unescape(cell) for cell in re.findall(r"<td>([^<]*)</td>", page)]
    assert all(name in cells and name in printed for name in names)
    assert page.count("</script>") == 1
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)"', page))
    assert [path.name for path in tmp_path.iterdir()] == ["report.html"]


@pytest.mark.parametrize(
    "scores",
    [
        {"wot": {"law_w1": [1, 2]}, "random": {"law_w1": [3, 3]}, "oracle": {"law_w1": [0, 0]}},
        {"wot": {"fate_tv": [np.inf]}, "random": {"fate_tv": [3]}, "oracle": {"fate_tv": [0]}},
        {"wot": {"fate_tv": [1, 1]}, "random": {"fate_tv": [0, 1]}, "oracle": {"fate_tv": [1, 0]}},
    ],
    ids=["nothing ranked", "one failed seed", "nothing informative"],
)
def test_thin_results_still_give_a_page_and_exports(scores, tmp_path):
    assert "wot" in tb.write_report(made_up(scores), tmp_path).read_text(encoding="utf-8")
    tb.export(made_up(scores), tmp_path)
    assert "wot" in (tmp_path / "leaderboard.tex").read_text()


@pytest.fixture(scope="module")
def browser():
    program, driver = shutil.which("chromium") or shutil.which("google-chrome"), shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("needs chromium and chromedriver on the PATH")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = program
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync"
    for flag in [*flags.split(), "disable-component-update", "disable-dev-shm-usage", "window-size=1200,900"]:
        options.add_argument(f"--{flag}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        chrome.set_network_conditions(offline=True, latency=0, throughput=0)
        yield chrome


def test_the_page_in_a_browser(browser, results, names, tmp_path):
    browser.get(tb.write_report(results, tmp_path).as_uri())
    board = browser.find_element("css selector", "table")

    def column(title):
        k = [th.text for th in board.find_elements("css selector", "th")].index(title) + 1
        return [
            td.text
            for td in board.find_elements("css selector", f"tbody td:nth-child({k})")
            if td.is_displayed()
        ]

    assert set(names) < set(column("Estimator"))
    assert column("Estimator")[0] == "wot"
    assert browser.find_elements("css selector", "section i") == []
    images = browser.execute_script(
        "return [...document.images].map(image => [image.alt, image.naturalWidth])"
    )
    assert all(width > 0 for _, width in images)
    for words in (
        "by family and task",
        "against the median cost",
        "Friedman",
        "as n_cells changes",
        "truth beside",
    ):
        assert any(words in alt for alt, _ in images), words

    for sign in (1, -1):
        board.find_element("xpath", ".//button[text()='Drift']").click()
        numbers = column("Drift")[: column("Drift").index("-")]
        assert len(numbers) > 2
        assert set(column("Drift")[len(numbers) :]) == {"-"}
        assert np.all(sign * np.diff([float(number) for number in numbers]) >= 0)

    browser.find_element("id", "filter").send_keys("Transport, rand")
    assert sorted(column("Estimator")) == ["hasty", "random control", "wot"]

    trouble = browser.find_element("css selector", ".trouble")
    assert "hasty: failed in 6 tasks" in trouble.text
    assert "Traceback" not in trouble.text
    trouble.find_element("css selector", "summary").click()
    assert "sinkhorn.py" in trouble.text

    browser.set_window_size(500, 800)
    assert browser.execute_script("return document.documentElement.scrollWidth <= window.innerWidth")
    assert browser.get_log("browser") == []
