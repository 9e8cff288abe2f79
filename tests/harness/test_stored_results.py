"""Files that released versions wrote still open whole. Never regenerate them."""

import shutil
from pathlib import Path

import pytest
import xarray as xr

import trajbench as tb
from trajbench.harness import baseline, store
from trajbench.harness.ledger import Ledger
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


def test_format_1_keeps_all_that_it_held_and_its_folder_can_be_run_in(tmp_path):
    old, new = xr.load_dataset(STORED / "results-1" / "results.nc"), store.load_results(STORED / "results-1")
    xr.testing.assert_equal(new[list(old)], old)
    assert old.attrs.items() - new.attrs.items() == {("format_version", 1)}
    tb.export(new, tmp_path / "export")
    shutil.copy(STORED / "results-1" / "results.nc", tmp_path)
    tb.compare(tb.simulate("ou", rng=0, n_times=3, n_cells=9).data, estimators=[], out=tmp_path, jobs=0)
    xr.testing.assert_identical(store.load_results(tmp_path / "earlier" / "1"), new)


def test_format_2_with_its_tasks_and_a_baseline(tmp_path):
    folder = STORED / "results-2"
    results = store.load_results(folder)
    assert results["status"].sel(estimator="hasty").values.tolist() == [["failed", "failed"]]
    assert "NotConverged" in tb.write_report(results, tmp_path).read_text(encoding="utf-8")
    records = [r for path in folder.glob("tasks/*.json") for r in Ledger(folder).get(path.stem).records]
    scores = sorted(record.scores["heldout_energy"] for record in records if record.scores)
    assert scores == sorted(results["value"].sel(metric="heldout_energy").to_series().dropna())
    assert {record.picture.shape for record in records if record.picture is not None} == {(4, 1, 2)}
    scores, n_seeds = baseline.read(STORED / "baseline-1.json")
    assert (n_seeds, scores[0].estimator, scores[0].n_seeds) == (4, "entropic-ot", 60)
