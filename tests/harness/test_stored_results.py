"""Files that released versions wrote still open whole. Never regenerate them."""

from pathlib import Path

import pytest

import trajbench as tb
from trajbench.harness import store
from trajbench.report.page import write_report

STORED = Path(__file__).parents[1] / "stored"


def test_format_1(tmp_path):
    results = store.load_results(STORED / "results-1")
    scores = results["value"].sel(scenario="time 0.5", estimator="wot", metric="heldout_energy")
    assert scores.values == pytest.approx([0.40040768, 0.41309714])
    assert "time 0.5" in write_report(results, tmp_path).read_text(encoding="utf-8")


def test_a_later_format_and_a_damaged_file_are_refused(tmp_path):
    store.save(store.load_results(STORED / "results-1").assign_attrs(format_version=99), tmp_path)
    with pytest.raises(tb.InputError, match="format version 99"):
        store.load_results(tmp_path)
    (tmp_path / store.RESULTS).write_text("not a results file")
    with pytest.raises(tb.InputError, match="damaged"):
        store.load_results(tmp_path)
