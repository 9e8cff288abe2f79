from dataclasses import dataclass

import numpy as np
import pytest
from support import course

import trajbench as tb
from trajbench.harness.ranking import leaderboard


def test_transport_beats_the_controls_on_a_spreading_population():
    data = tb.simulate("tristable", rng=0, n_times=4, n_cells=400).data
    results = tb.compare(data, estimators=["exact-ot"], seeds=4)
    assert results.sizes["scenario"] == 2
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
        tb.compare(data, tb.Priors(growth=time), estimators=[Spy()], seeds=1, jobs=0)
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


def test_row_order_makes_no_difference():
    data = tb.simulate("ou", rng=0, n_times=3, n_cells=30).data
    first, second = (
        tb.compare(d, estimators=["wot"], seeds=2, jobs=0) for d in (data, data.subset(slice(None, None, -1)))
    )
    np.testing.assert_array_equal(first["value"], second["value"])


def test_a_time_with_too_few_cells_is_named_and_not_held_out():
    rng = np.random.default_rng(0)
    results = tb.compare(course([rng.normal(size=(n, 2)) for n in (1, 3, 12, 5)]), seeds=2, jobs=0)
    assert results["scenario"].values.tolist() == ["time 2"]
    assert "under 4 cells: time '1.0'" in results.attrs["source"]
    assert (results["status"] == "ok").all()


@pytest.mark.parametrize(
    ("sizes", "message"), [((9, 9), "at least 3 times"), ((9, 3, 9), "at least 4 cells")]
)
def test_too_little_data(sizes, message):
    with pytest.raises(tb.InputError, match=message):
        tb.compare(course([np.arange(n)[:, None] for n in sizes]))


def test_staying_put_on_emt_has_the_known_distance(public_data):
    data = tb.read(public_data / "emt" / "emt.csv", time="samples")
    assert [len(cloud) for cloud in data.clouds] == [577, 885, 788, 883]
    assert tb.metrics.wasserstein(data.clouds[0], data.clouds[1], p=1) == pytest.approx(0.3680, abs=1e-4)


@pytest.mark.parametrize(
    ("file", "time"),
    [
        ("reprogramming/moscot_temporal_tests.h5ad", "day"),
        ("emt/emt.csv", "samples"),
        pytest.param("haematopoiesis-2d/mouse_hematopoiesis.csv", "samples", marks=pytest.mark.slow),
    ],
)
def test_real_time_courses(public_data, file, time):
    results = tb.compare(tb.read(public_data / file, time), seeds=3)
    assert (results["status"] == "ok").all()
    errors = results["value"].sel(metric="heldout_energy").mean(["scenario", "seed"])
    assert (
        errors.sel(estimator=["exact-ot", "entropic-ot", "wot", "gwot"]) < errors.sel(estimator="stationary")
    ).all()
