"""Outputs derived from couplings, against the Gaussian bridge and small cases worked by hand."""

import numpy as np
import pytest
from support import course, gaussian_quantiles

import trajbench as tb


@pytest.fixture(scope="module")
def bridge():
    """N(0, 1) to N(3, 1) with σ²Δt = 1, where σ and Δt are not 1."""
    data = course([gaussian_quantiles(1500), gaussian_quantiles(1400, mean=3)], [1, 5])
    return tb.estimator("entropic-ot").fit(data, tb.Priors(sigma=0.5))


def test_endpoint_covariance(bridge):
    x, y = (cloud[:, 0] for cloud in bridge.data.clouds)
    assert x @ bridge.coupling(1, 5).pull(y) == pytest.approx(0.618, abs=0.002)


def test_the_law_between_times(bridge):
    cells = bridge.marginal(3, 200_000, rng=0)
    assert (cells.mean(), cells.var()) == pytest.approx((1.5, 1.059), abs=0.012)


@pytest.mark.parametrize(("t", "slope"), [(1, -0.382), (3, -0.472), (5, -0.618)])
def test_the_drift(bridge, t, slope):
    offsets = np.linspace(-1, 1, 41)
    line = np.polyfit(offsets, 4 * bridge.drift(0.75 * (t - 1) + offsets, t)[:, 0], 1)
    assert line == pytest.approx([slope, 3], abs=0.01)


def test_velocity_is_the_drift_at_each_cell(bridge):
    np.testing.assert_allclose(bridge.velocity(), bridge.data.at_cells(bridge.drift))


def test_paths_are_brownian_between_their_ends(bridge):
    paths = bridge.paths(np.linspace(1, 5, 401), 4000, rng=0)[..., 0]
    assert (np.diff(paths) ** 2).sum(axis=1).mean() == pytest.approx(1 + 9 / 400, rel=0.01)
    assert np.cov(paths[:, 0], paths[:, -1])[0, 1] == pytest.approx(0.618, abs=0.05)
    assert paths[:, 200].var() == pytest.approx(1.059, abs=0.07)


@pytest.fixture(scope="module")
def fork():
    """One cell splits between two lanes, and the upper lane then triples. Rows are out of order."""
    x = [[2, 1], [0, 0], [1, -1], [2, -1], [2, 1.001], [1, 1], [2, 0.999]]
    data = tb.Snapshots(np.multiply(x, [1, 10]), [2, 0, 1, 2, 2, 1, 2], cell_names=list("abcdefg"))
    priors = tb.Priors(terminal={"up": [0], "down": [3]}, growth=[0, 0, 0, 0, 0, np.log(3), 0])
    return tb.estimator("wot", epsilon=1e-3, source_penalty=1e3, target_penalty=1e3).fit(data, priors)


def test_fates_follow_one_cell_or_its_descendants(fork):
    np.testing.assert_allclose(fork.fates()["up"], [1, 0.5, 0, 0, 1, 1, 1], atol=0.005)
    assert fork.fates(by_descendants=True).loc["b", "up"] == pytest.approx(0.75, abs=0.005)


def test_paths_ignore_growth_and_laws_do_not(fork):
    assert (fork.paths([2], 20_000, rng=0)[:, 0, 1] > 0).mean() == pytest.approx(0.5, abs=0.015)
    share = np.sqrt(3) / (1 + np.sqrt(3))
    assert (fork.marginal(1.5, 20_000, rng=0)[:, 1] > 0).mean() == pytest.approx(share, abs=0.015)


def test_a_coupling_is_in_the_users_row_order(fork):
    np.testing.assert_allclose(
        fork.coupling(1, 2).to_array().round(2), [[0, 0.25, 0, 0], [0.25, 0, 0.25, 0.25]]
    )
    np.testing.assert_allclose(fork.coupling(0, 2).to_array(), [[1 / 6, 1 / 2, 1 / 6, 1 / 6]], atol=0.005)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.marginal(2.1, 5), "from 0 to 2, not 2.1"),
        (lambda fit: fit.paths([-1, 1], 5), "from 0 to 2, not -1"),
        (lambda fit: fit.paths([1, 0], 5), "increasing"),
        (lambda fit: fit.marginal(1, 0), "n must be"),
        (lambda fit: fit.coupling(0, 0.5), "No cells were observed at time 0.5"),
        (lambda fit: fit.coupling(2, 1), "t0 must come before"),
        (lambda fit: fit.drift(np.ones((1, 3)), 1), "3 features where 2"),
    ],
)
def test_bad_questions(fork, call, message):
    with pytest.raises(tb.InputError, match=message):
        call(fork)


def test_states_are_found_when_none_are_given():
    rng = np.random.default_rng(0)
    lanes = np.repeat([[-5.0], [0.0], [5.0]], 20, axis=0)
    data = course([lanes + 0.1 * rng.normal(size=(60, 1)) for _ in range(2)])
    fates = tb.estimator("exact-ot").fit(data).fates().to_numpy()
    np.testing.assert_allclose(fates[:60], fates[60:], atol=1e-9)
    np.testing.assert_allclose(fates.sum(axis=0), [40, 40, 40])
    assert tb.estimator("exact-ot").fit(data, tb.Priors(n_states=2)).fates().shape == (120, 2)
    labelled = data.replace(labels=["stem"] * 60 + ["a"] * 20 + ["b"] * 40)
    assert tb.estimator("exact-ot").fit(labelled).fates().sum().to_dict() == pytest.approx({"a": 40, "b": 80})


@pytest.mark.parametrize("off_the_sheet", [0.0, 1.0])
def test_among_many_features_a_bridge_has_noise_only_where_the_cells_vary(off_the_sheet):
    rng, scales = np.random.default_rng(0), np.where(np.arange(60) < 2, 1.0, off_the_sheet)
    turn = np.linalg.qr(rng.normal(size=(60, 60)))[0]
    data = course([rng.normal(size=(300, 60)) * scales @ turn for _ in range(2)])
    paths = tb.estimator("entropic-ot").fit(data, tb.Priors(sigma=2.0)).paths([0, 0.5, 1], 4000, rng=0)
    noise = (paths[:, 1] - paths[:, ::2].mean(axis=1)) @ turn.T
    np.testing.assert_allclose(noise.std(axis=0), scales, atol=0.05)  # σ √(Δt / 4) is 1
