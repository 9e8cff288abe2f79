import gc
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from misbehaving import TINY
from support import made_up

import trajbench as tb
from trajbench.harness import store
from trajbench.harness.cases import Case
from trajbench.harness.ranking import leaderboard

SMALL = {"small": partial(tb.simulate, "tristable", n_times=3, n_cells=40)}


@dataclass(frozen=True, kw_only=True)
class Broken(tb.Estimator):
    name, family, outputs = "broken", "test", frozenset({"velocity"})
    error: type = ZeroDivisionError

    def solve(self, data, priors, rng):
        raise self.error("on purpose")


class NeedsSplicing(Broken):
    needs = frozenset({"spliced"})


@pytest.fixture(scope="module")
def results():
    estimators = {
        "exact-ot": tb.estimator("exact-ot"),
        "=1+1": tb.estimator("entropic-ot"),
        "hasty": tb.estimator("wot", max_iter=1),
        "crash": Broken(),
        "greedy": Broken(error=MemoryError),
        "splicing": NeedsSplicing(),
    }
    return tb.run(scenarios=SMALL, estimators=estimators, seeds=3)


def test_layout(results):
    assert results["value"].dims == ("scenario", "estimator", "seed", "metric")
    assert {"stationary", "translation", "independent", "random", "oracle"} < set(results["estimator"].values)
    assert (
        results["value"]
        .sel(estimator="=1+1")
        .drop_sel(metric=["order_spearman", "topology_distance"])
        .notnull()
        .all()
    )
    assert results["priors"].sel(estimator=["exact-ot", "=1+1"], seed=0).values.tolist() == [
        ["terminal", "sigma, terminal"]
    ]


def test_every_task_has_a_status(results):
    tasks = results.sel(
        scenario="small", seed=0, estimator=["exact-ot", "hasty", "crash", "greedy", "splicing"]
    )
    assert tasks["status"].values.tolist() == ["ok", "failed", "failed", "out of memory", "not applicable"]
    assert "NotConverged" in tasks["message"].values[1]
    assert "needs spliced" in tasks["message"].values[4]


def test_a_failure_counts_against_a_method_and_not_applying_does_not(results):
    board = leaderboard(results)
    assert board.loc["crash", "rank"] > board.loc["random", "rank"]
    assert board.loc["crash", "failures"] == 3
    assert np.isnan(board.loc["splicing", "rank"])


def test_a_flow_is_not_ranked_as_a_drift(results):
    scores = results["value"].sel(estimator="exact-ot")
    assert scores.sel(metric="drift_error").isnull().all()
    assert scores.sel(metric="drift_cosine").notnull().all()


def test_the_observed_cells_do_not_pass_for_the_law(results):
    laws = results.sel(scenario="small", metric="law_energy")
    assert laws["value"].sel(estimator="exact-ot").mean() > 0.005 > 5 * abs(laws["floor"])


def test_a_score_does_not_depend_on_what_else_runs(results):
    alone = tb.run(scenarios=SMALL, estimators=["entropic-ot"], seeds=1)["value"].sel(estimator="entropic-ot")
    np.testing.assert_array_equal(alone, results["value"].sel(estimator="=1+1", seed=[0]))


def test_results_survive_the_store(results, tmp_path):
    store.save(results, tmp_path)
    xr.testing.assert_identical(store.load_results(tmp_path), results)
    table = pd.read_csv(tmp_path / "results.csv")
    np.testing.assert_allclose(table["value"], results["value"].values.ravel())
    assert "'=1+1" in set(table["estimator"])


def test_null_floor_and_skill_by_hand():
    results = made_up(
        {
            "wot": {"path_energy": [2, 3, 4], "drift_cosine": [0.6] * 3, "fate_tv": [9, 9, 9]},
            "gwot": {"path_energy": [7, 7, 7], "drift_cosine": [1.0] * 3, "fate_tv": [0, 0, 0]},
            "stationary": {"path_energy": [4, 9, 9], "drift_cosine": [0.2] * 3, "fate_tv": [0, 1, 5]},
            "random": {"path_energy": [5, 5, 5], "drift_cosine": [0.0] * 3, "fate_tv": [6, 6, 6]},
            "oracle": {"path_energy": [0.9, 1, 1.1], "drift_cosine": [1.0] * 3, "fate_tv": [0, 0, 0]},
        }
    )
    here = results.sel(scenario="s", metric=["path_energy", "drift_cosine", "fate_tv"])
    assert here["best_control"].values.tolist() == ["random", "stationary", "stationary"]
    assert here["informative"].values.tolist() == [True, True, False]
    np.testing.assert_allclose(here["skill"].sel(estimator="wot").mean("seed"), [0.5, 0.5, np.nan])
    # gwot is better on the unranked cosine and on the uninformative fates, and neither counts.
    wins = leaderboard(results)["wins"].to_dict()
    assert wins == pytest.approx({"wot": 1, "random": 2 / 3, "gwot": 1 / 3, "stationary": 0})


@pytest.mark.parametrize(
    "options",
    [
        {"seeds": 0},
        {"limits": {"second": 1}},
        {"scenarios": ["nope"]},
        {"scenarios": []},
        {"estimators": ["wot", tb.estimator("wot", tol=0.1)]},
        {"estimators": {"stationary": tb.estimator("wot")}},
    ],
)
def test_mistakes_are_reported_before_anything_runs(options):
    with pytest.raises(tb.InputError):
        tb.run(progress=lambda *_: pytest.fail("a task started"), **options)


def test_without_terminal_priors_found_states_are_matched():
    scenarios = {"bare": partial(tb.simulate, "bifurcation", n_times=6, n_cells=60, priors="absent")}
    fates = tb.run(scenarios=scenarios, estimators=["entropic-ot"], seeds=2)["value"].sel(metric="fate_tv")
    assert fates.sel(estimator="entropic-ot").mean() < 0.5 * fates.sel(estimator="random").mean()


def test_a_case_is_let_go_once_its_tasks_are_done():
    held = []

    def count(*_):
        held.append(sum(type(thing) is Case for thing in gc.get_objects()))

    gc.collect()
    gc.disable()
    try:
        tb.run(scenarios=TINY, estimators=[], seeds=6, jobs=0, progress=count)
    finally:
        gc.enable()
    assert max(held) - held[0] <= 2
