import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import made_up

import trajbench as tb
from trajbench.harness.ranking import mean_ranks
from trajbench.harness.results import collect
from trajbench.harness.statistics import holm
from trajbench.harness.tasks import Record
from trajbench.report import tables
from trajbench.report.summary import Summary


def contest(kind="simulated", sweeps=(), **methods):
    """One ranked metric, with a null of 100 and a floor of 0."""
    zero = np.zeros(np.shape(next(iter(methods.values()))))
    rows = {**methods, "random": zero + 100, "oracle": zero}
    return made_up({name: {"path_energy": values} for name, values in rows.items()}, kind, sweeps)


@pytest.mark.parametrize("n_seeds", [3, 5, 20])
def test_intervals_cover_the_true_mean_95_times_in_100(n_seeds):
    found = tb.intervals(contest(a=np.random.default_rng(0).normal(10, 2, (400, n_seeds)))).sel(estimator="a")
    for name, true in {"value": 10, "skill": 0.9}.items():
        assert ((found[f"{name}_low"] < true) & (true < found[f"{name}_high"])).mean() == pytest.approx(
            0.95, abs=0.03
        )


def test_more_splits_of_one_snapshot_do_not_narrow_an_interval():
    """The half-sample means of 400 cells of sd 20 vary as the whole's mean does: by 1."""
    rng = np.random.default_rng(0)
    cells = rng.normal(10, 20, 400)
    results = contest("measured", a=[rng.permutation(cells)[:200].mean() for _ in range(200)])
    found = tb.intervals(results).sel(estimator="a")
    assert (found["value_high"] - found["value_low"]).item() == pytest.approx(2 * 1.96, rel=0.15)


def test_paired_tests_agree_with_scipy_and_use_the_pairing():
    rng = np.random.default_rng(0)
    a = rng.normal(30, 8, 6)
    b = a + rng.normal(1, 0.2, 6)
    row, reference = tb.paired(contest(a=a, b=b)).iloc[0], stats.ttest_rel(a, b)
    assert row["p"] == pytest.approx(reference.pvalue)
    assert (row["low"], row["high"]) == pytest.approx(reference.confidence_interval())
    assert row["better"] == "a"
    assert stats.ttest_ind(a, b).pvalue > 0.5


def test_equal_methods_are_rarely_told_apart():
    rng = np.random.default_rng(0)
    pairs = tb.paired(contest(**{name: rng.normal(10, 1, (400, 5)) for name in "abcde"}))
    pairs = pairs[pairs["second"] != "random"]
    assert (pairs["p"] < 0.05).groupby(pairs["scenario"]).any().mean() > 0.2
    assert (pairs["better"] != "").groupby(pairs["scenario"]).any().mean() <= 0.06


def test_holm_by_hand():
    np.testing.assert_allclose(holm([0.04, np.nan, 0.01, 0.03, 0.5]), [0.09, np.nan, 0.04, 0.09, 0.5])


@given(st.lists(st.floats(0, 1), min_size=1, max_size=9))
def test_holm_lies_between_no_correction_and_bonferroni(p):
    assert np.all((np.array(p) <= holm(p)) & (holm(p) <= np.array(p) * len(p)))


def test_a_higher_score_wins_where_higher_is_better():
    rows = {"a": [0.8, 0.81, 0.82], "b": [0.5, 0.52, 0.5], "random": [0, 0.01, 0], "oracle": [1, 1, 1]}
    row = tb.paired(made_up({name: {"order_spearman": values} for name, values in rows.items()})).iloc[0]
    assert (row["better"], row["difference"]) == ("a", pytest.approx(0.91 / 3))


def test_ties_are_shown_as_ties_and_a_failure_loses():
    same, near = np.array([1, 5, 2, 4]), [4, 1, 5, 2.5]
    summary = Summary(contest(a=same, b=same * (1 + 1e-12), c=near, d=same + 20, e=[0, 0, 0, np.inf]))
    shown = [[cell.text for cell in row[:3]] for row in tables.ranking(summary).rows]
    assert shown[:4] == [["=1", "a", "1-2"], ["=1", "b", "1-2"], ["3", "c", "1-3"], ["4", "d", "4"]]
    assert shown[-1] == ["6", "e", "6"]
    assert [row[0].text for row in tables.scenario_scores(summary, "s").rows if row[1].bold] == [
        "a",
        "b",
        "c",
    ]
    assert [cell.text for cell in tables.head_to_head(summary).rows[0][2:]] == ["0-1-0"] * 2 + ["1-0-0"] * 3


def test_one_seed_claims_nothing():
    results = contest(a=[1], b=[2])
    assert tb.intervals(results)["value_low"].isnull().all()
    assert set(tb.paired(results)["better"]) == {""}
    assert tb.leaderboard(results)["rank_low"].isna().all()
    assert mean_ranks(results, "path_energy") is None


def test_friedman_and_nemenyi_against_published_values():
    rng = np.random.default_rng(0)
    losses = {
        name: rng.normal(mean, 1, (7, 2)).round() for name, mean in {"a": 10, "b": 10.3, "c": 14}.items()
    }
    found = mean_ranks(contest(**losses), "path_energy")
    columns = [*(values.ravel() for values in losses.values()), np.full(14, 100)]
    assert found.p == pytest.approx(stats.friedmanchisquare(*columns).pvalue)
    assert found.critical_difference == pytest.approx(1.25, abs=0.005)  # Demšar 2006: 4 methods, 14 data sets
    assert [list(found.ranks.index[i : j + 1]) for i, j in found.cliques][-1] == ["c", "random"]
    assert set(found.ranks.index[: found.cliques[0][1] + 1]) == {"a", "b"}


def test_the_points_of_a_sweep_are_one_data_set_for_each_seed():
    sweeps = {"s": ("s", "n_cells", "1"), "s'": ("s", "n_cells", "2")}
    assert mean_ranks(contest(sweeps=sweeps, a=np.ones((3, 4))), "path_energy").n_data_sets == 8


def test_a_method_with_fewer_seeds_meets_the_others_on_those_seeds():
    """The last seeds are easy, so the mean over all would flatter the method that ran them."""
    rows = {"quick": [30, 41, 52, 1, 1], "slow": [20, 30, 40, None, None], "random": [100] * 3 + [90] * 2}
    records = {
        ("s", name, seed): Record(status="not applicable") if v is None else Record(scores={"path_energy": v})
        for name, values in (rows | {"oracle": [0] * 5}).items()
        for seed, v in enumerate(values)
    }
    methods = {name: tb.estimator("random" if name == "random" else "wot") for name in rows}
    results = collect(records, methods, {"s": ""}, kind="simulated", name="", title="")
    board, pairs = tb.leaderboard(results), tb.paired(results).set_index(["first", "second"])
    assert board.index.tolist() == ["slow", "quick", "random"]
    assert board["path_energy"].tolist() == pytest.approx([0.7, 1 - 25 / 96, 0])
    assert pairs.loc[("quick", "slow"), ["difference", "better"]].tolist() == [11, "slow"]
    assert pairs.loc[("quick", "random"), "difference"] == 25 - 96
    found = tb.intervals(results).sel(estimator="slow")
    assert found["value_low"] < found["value"] == 30 < found["value_high"]
