from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from misbehaving import Actor
from scipy import sparse
from support import course, fork, made_up

import trajbench as tb
from trajbench.core import registry
from trajbench.fits.direct import Direct
from trajbench.fits.fit import Solution
from trajbench.harness import budget
from trajbench.harness.ranking import leaderboard
from trajbench.report import tables

QUICK = ["exact-ot", "entropic-ot", "wot", "gwot"]


def test_transport_beats_the_controls_on_a_spreading_population():
    data = tb.simulate("tristable", rng=0, n_times=4, n_cells=400).data
    results = tb.compare(data, estimators=["exact-ot"], seeds=4)
    assert results.sizes["scenario"] == 3
    assert leaderboard(results).index[0] == "exact-ot"
    assert abs(results["floor"].sel(metric="heldout_energy")).max() < 0.01


def test_nothing_of_the_held_out_time_reaches_a_method():
    seen = []

    @dataclass(frozen=True, kw_only=True)
    class Spy(type(tb.estimator("exact-ot"))):
        def fit(self, data, priors=None, rng=None):
            seen.append((data.x, data.time, priors.growth))
            return super().fit(data, priors, rng)

    rng, time = np.random.default_rng(0), np.tile([0, 1, 2], 20)
    counts, other = rng.poisson(3, (60, 80)), rng.poisson(np.arange(80), (60, 80))
    for matrix in (counts, np.where(time[:, None] == 1, other, counts)):
        data = tb.Snapshots(counts=matrix, time=time)
        tb.compare(data, tb.Priors(growth=time), estimators=[Spy()], all_cells=False, seeds=1, jobs=0)
    np.testing.assert_equal(seen[0], seen[1])
    assert set(seen[0][1]) == set(seen[0][2]) == {0, 2}


def test_a_collapsed_prediction_does_not_win_after_preprocessing():
    """All times have one law, so copying a snapshot is right, and midpoints of pairs are too narrow."""
    data = tb.Snapshots(counts=np.random.default_rng(0).poisson(2, (300, 500)), time=np.tile([0, 1, 2], 100))
    errors = (
        tb.compare(data, estimators=[], seeds=3)["value"]
        .sel(metric="heldout_energy")
        .mean(["scenario", "seed"])
    )
    assert errors.sel(estimator="stationary") < 0.5 * errors.sel(estimator="independent")


def test_a_first_place_below_the_controls_is_said_to_be_so():
    rows = {"random": [4, 4.1], "oracle": [0, 0]}
    for wot, is_said in (([5, 5.1], True), ([3, 3.1], False)):
        results = made_up(
            {name: {"heldout_energy": v} for name, v in (rows | {"wot": wot}).items()}, "measured"
        )
        assert any("No method beats" in line for line in tables.remarks(results)) == is_said


def test_row_order_makes_no_difference():
    data = tb.simulate("ou", rng=0, n_times=3, n_cells=30).data
    first, second = (
        tb.compare(d, estimators=["wot"], seeds=2, jobs=0) for d in (data, data.subset(slice(None, None, -1)))
    )
    np.testing.assert_array_equal(first["value"], second["value"])


def test_a_time_with_too_few_cells_is_named_and_not_held_out():
    rng = np.random.default_rng(0)
    results = tb.compare(
        course([rng.normal(size=(n, 2)) for n in (1, 3, 12, 5)]),
        estimators=QUICK,
        all_cells=False,
        seeds=2,
        jobs=0,
    )
    assert results["scenario"].values.tolist() == ["time 2"]
    assert "under 4 cells: time '1.0'" in results.attrs["remark"]
    assert (results["status"] == "ok").all()


@pytest.mark.parametrize(
    ("sizes", "message"), [((9, 9), "at least 3 times"), ((9, 3, 9), "at least 4 cells")]
)
def test_too_little_data(sizes, message):
    with pytest.raises(tb.InputError, match=message):
        tb.compare(course([np.arange(n)[:, None] for n in sizes]), all_cells=False)


@dataclass(frozen=True, kw_only=True)
class Sided(tb.Estimator):
    """On a fork: it follows the first axis, and sends a cell to its side of the second, or the other."""

    name, family, min_times, outputs = "sided", "mine", 0, frozenset({"fates", "velocity", "pseudotime"})
    wrong_after: float = np.inf
    rescale: bool = False

    def solve(self, data, priors, rng):
        assert data.clones is None
        sign = np.where(data.x[:, 0] > self.wrong_after, -1, 1)
        up, velocity = sign * data.x[:, 1] > 0, np.outer(sign, [1.0, 0])
        fates = np.column_stack([~up, up]).astype(float), ["down", "up"]
        return Solution([Direct(fates=fates, velocity=velocity, pseudotime=sign * data.x[:, 0])], "direction")


SIDED = {"right": Sided(), "same": Sided(wrong_after=9), "half": Sided(wrong_after=1.3)}


def test_agreement_is_found_cell_by_cell(tmp_path):
    data, priors, *_ = fork(300)
    data = data.replace(labels=np.where(data.x[:, 0] > 1.3, "<b>late", "=early"))
    results = tb.compare(data, priors, estimators=SIDED, jobs=0, out=tmp_path)
    late, terminal = data.x[:, 0] > 1.3, np.isin(range(300), np.concatenate(list(priors.terminal.values())))
    np.testing.assert_allclose(results["direction_agreement"], np.where(late, -1 / 3, 1), rtol=1e-6)
    np.testing.assert_allclose(
        results["fate_agreement"], np.where(terminal, np.nan, np.where(late, 1 / 3, 1))
    )
    pairs = results["direction_pairs"].sel(estimator="half", other="right")
    assert pairs == pytest.approx(1 - 2 * late.mean())
    assert set(pd.read_csv(tmp_path / "agreement.csv")["cell_label"]) == {"<b>late", "'=early"}
    assert "agree least in &lt;b&gt;late" in tb.write_report(tb.load_results(tmp_path), tmp_path).read_text()
    tb.export(results, tmp_path / "export")
    assert (tmp_path / "export" / "agreement.pdf").exists()


def test_clones_and_a_known_order_are_scored():
    data, priors, time, side = fork(300, noise=0.001)
    clones = np.where((side != 0) & (time > 1.1), side * (2 + np.arange(300) % 3), np.nan)
    labels = np.where(side == 0, "stem", np.where(time < 1.5, "young", np.where(side > 0, "A", "B")))
    data, order = data.replace(clones=clones, labels=labels), ["stem", "young", ["A", "B"]]
    results = tb.compare(data, priors.replace(root=None), estimators=SIDED, order=order, jobs=0)
    values = results["value"].mean(["scenario", "seed"]).to_pandas()
    scored = ~np.isnan(clones) & (time <= 1.97)
    assert values.loc["right", "clone_brier"] == 0
    assert values.loc["half", "clone_brier"] == pytest.approx(2 * (data.x[scored, 0] > 1.3).mean(), abs=0.03)
    assert values.loc["right", "order_spearman"] == pytest.approx(
        np.sqrt(8 / 9), abs=0.01
    )  # three equal stages
    assert "most central cell of the first stage" in results["note"].item()
    for wrong, message in (
        (["stem", "yuong"], "'young'"),
        (["A", "stem", "A"], "twice"),
        (["A"], "two stages"),
    ):
        with pytest.raises(tb.InputError, match=message):
            tb.compare(data, order=wrong)


def test_clones_come_as_names_or_as_a_matrix(tmp_path):
    members = np.array([[0, 1], [0, 0], [1, 0], [0, 1]])
    pd.DataFrame({"a": [0.1, 0.2, 0.4, 0.3], "Lineage": [1, None, 0, 1]}).to_csv(
        tmp_path / "t.csv", index=False
    )
    read = tb.read(tmp_path / "t.csv", clones="lineage")
    assert read.dim == 1
    for given in (members, members > 0, sparse.csr_matrix(members), ["x", None, "y", "x"], read.clones):
        clones = read.replace(clones=given).clones
        assert (clones[1], clones[0] == clones[3] != clones[2] != "") == ("", True)


def test_by_default_all_that_apply_take_turns_within_the_budget(monkeypatch, tmp_path):
    """The clock moves only when a method's task starts."""
    now, names = [0.0], ["gwot", "dpt", "velocyto", "wot", "tigon", *registry.control_names()]
    monkeypatch.setattr(registry, "estimator_names", lambda: names)
    monkeypatch.setattr(budget, "monotonic", lambda: now[0])

    def tick(task, *_):
        now[0] += {"wot": 5, "dpt": 5, "gwot": 24}.get(task.split()[0], 0)

    data = tb.simulate("ou", rng=0, n_times=3, n_cells=20).data
    how = {"seeds": 2, "jobs": 0, "progress": tick, "out": tmp_path, "budget": 40}
    first, second = (tb.compare(data, **how) for _ in range(2))
    assert first["estimator"].values[:3].tolist() == ["gwot", "dpt", "wot"]
    assert first["status"].sel(estimator="gwot", seed=0).values.tolist() == ["ok", "not applicable"]
    assert second["status"].sel(estimator="gwot", seed=0).values.tolist() == ["ok", "ok"]
    assert first["left_out"].to_series().to_dict() == {
        "velocyto": "needs spliced, which was not given",
        "tigon": budget.OVER_BUDGET,
    }
    assert "velocyto: left out. needs spliced, which was not given" in tables.remarks(first)


def test_a_method_that_overruns_the_budget_is_stopped_and_not_blamed(monkeypatch):
    monkeypatch.setattr(budget, "monotonic", lambda: 0.0)  # so that the controls leave it time to start
    data, started = tb.simulate("ou", rng=0, n_times=4, n_cells=20).data, []
    how = {"budget": 9, "seeds": 2, "jobs": 1, "progress": lambda task, *_: started.append(task)}
    results = tb.compare(data, estimators=[Actor(acts="hang")], **how)
    assert any(task.startswith("actor") for task in started)
    assert (results["message"].sel(estimator="actor", scenario="all cells") == budget.OVER_BUDGET).all()
    assert leaderboard(results)["failures"].sum() == 0


def test_staying_put_on_emt_has_the_known_distance(public_data):
    data = tb.read(public_data / "emt" / "emt.csv", time="samples")
    assert [len(cloud) for cloud in data.clouds] == [577, 885, 788, 883]
    assert tb.metrics.wasserstein(data.clouds[0], data.clouds[1], p=1) == pytest.approx(0.3680, abs=1e-4)


@pytest.mark.parametrize(
    ("file", "time"),
    [
        ("reprogramming/moscot_temporal_tests.h5ad", "day"),
        pytest.param("emt/emt.csv", "samples", marks=pytest.mark.slow),
        pytest.param("haematopoiesis-2d/mouse_hematopoiesis.csv", "samples", marks=pytest.mark.slow),
    ],
)
def test_real_time_courses(public_data, file, time):
    results = tb.compare(tb.read(public_data / file, time), estimators=QUICK, all_cells=False, seeds=3)
    assert (results["status"] == "ok").all()
    errors = results["value"].sel(metric="heldout_energy").mean(["scenario", "seed"])
    assert (errors.sel(estimator=QUICK) < errors.sel(estimator="stationary")).all()
