import numpy as np
import pytest
import torch
from scipy.linalg import expm
from support import course, gaussian_quantiles

import trajbench as tb
from trajbench.estimators.newer.wfr_fm import geodesic

PULL, TURN = -np.diag([1.5, 0.6]), np.array([[0, -2.0], [2.0, 0]])


def linear(matrix=PULL, sigma=0.5, n=300, n_times=5, start=(2.0, -1.5), spread=0.2, seed=0):
    """Exact snapshots of dX = matrix X dt + σ dW."""
    rng, times, clouds = np.random.default_rng(seed), np.linspace(0, 1, n_times), []
    for t in times:
        flows = [expm(matrix * s) for s in (np.arange(200) + 0.5) * t / 200]
        noise, flow = sigma**2 * t * np.mean([f @ f.T for f in flows], axis=0), expm(matrix * t)
        clouds.append(rng.multivariate_normal(flow @ start, spread**2 * flow @ flow.T + noise, n))
    return course(clouds, times)


def drift_error(fit, matrix=PULL):
    return tb.metrics.relative_error(fit.velocity(), fit.data.x @ matrix.T)


def driftfit(data, priors=None, **settings):
    return tb.estimator("driftfit", **settings).fit(data, priors, rng=0)


def test_jkonet_star_recovers_the_potential_and_the_noise_of_a_gaussian_flow():
    times = np.linspace(0, 1, 41)
    sds = np.sqrt(0.125 + (1 - 0.125) * np.exp(-2 * times))  # dX = −X dt + 0.5 dW
    data = course(
        [gaussian_quantiles(200, 2 * np.exp(-t), sd) for t, sd in zip(times, sds, strict=True)], times
    )
    fit = tb.estimator("jkonet-star", n_bumps=0, n_gaussians=1, ridge=1e-9).fit(data, rng=0)
    assert fit.sigma == pytest.approx(0.5, rel=0.05)
    assert drift_error(fit, -np.eye(1)) < 0.03


def test_appex_recovers_a_turning_drift_and_the_noise():
    data = linear(PULL + TURN, n_times=11, n=1000, spread=0.05)
    fit = tb.estimator("appex").fit(data, rng=0)
    assert drift_error(fit, PULL + TURN) < 0.2
    assert fit.sigma == pytest.approx(0.5, rel=0.25)


def test_a_geodesic_grows_as_a_square_and_has_the_speeds_that_it_states():
    def at(done, step):
        arguments = [[step]], [[np.log(4)]], [[done]]
        return [value.item() for value in geodesic(*(torch.tensor(a, dtype=float) for a in arguments), 2.0)]

    assert at(0.5, 0.0)[3] == pytest.approx(2.25)
    assert at(1.0, 1.5)[::3] == pytest.approx([1.5, 4])
    before, (_, speed, growth, _), after = (at(done, 1.5) for done in (0.299, 0.3, 0.301))
    assert speed == pytest.approx((after[0] - before[0]) / 0.002, rel=1e-4)
    assert growth == pytest.approx(np.log(after[3] / before[3]) / 0.002, rel=1e-4)


def test_wfr_fm_grows_a_far_cluster_and_does_not_carry_cells_to_it():
    clouds = [
        np.vstack([gaussian_quantiles(100, -3, 0.2), gaussian_quantiles(n, 3, 0.2)]) for n in (100, 300)
    ]
    method = tb.estimator("wfr-fm", growth_cost=1.0).with_preset("gate")
    fit = method.fit(course(clouds), tb.Priors(population={0: 1, 1: 2}), rng=0)
    assert fit.mass(1) == pytest.approx(2, rel=0.1)
    assert (fit.marginal(1, 2000, 0) > 0).mean() == pytest.approx(0.75, abs=0.05)
    assert (fit.paths([1], 2000, 0) > 0).mean() == pytest.approx(0.5, abs=0.05)


def test_driftfit_finds_a_plain_landscape_and_adds_nothing_to_it():
    fit = driftfit(linear())
    assert drift_error(fit) < 0.1
    assert fit.sigma == pytest.approx(0.5, rel=0.1)
    assert not any(fit.diagnostics.chosen[part] for part in tb.estimator("driftfit").parts)
    assert "sigma" not in fit.diagnostics.unidentified


def test_driftfit_adds_a_rotation_that_the_data_shows():
    fit = driftfit(linear(PULL + TURN))
    assert fit.diagnostics.chosen["rotation"]
    assert drift_error(fit, PULL + TURN) < 0.2


def test_driftfit_says_that_a_steady_state_hides_noise_and_rotation():
    data = linear(TURN - np.eye(2), n=150, start=(0, 0), spread=0.5 / 2**0.5)
    assert {"sigma", "rotation"} <= set(driftfit(data).diagnostics.unidentified)


def test_driftfit_sees_that_rotation_in_velocities_of_any_scale():
    matrix = TURN - np.eye(2)
    data = linear(matrix, n=150, start=(0, 0), spread=0.5 / 2**0.5)
    measured = 7 * (data.x @ matrix.T + 0.5 * np.random.default_rng(1).normal(size=data.x.shape))
    fit = driftfit(data.replace(velocity=measured), tb.Priors(sigma=0.5))
    assert drift_error(fit, matrix) < 0.3


def test_driftfit_adds_time_dependence_for_a_population_that_turns_back():
    times, rng = np.linspace(0, 1, 9), np.random.default_rng(0)
    clouds = [rng.normal(2 * np.sin(np.pi * t), np.sqrt(0.04 + 0.09 * t), (100, 1)) for t in times]
    fit = driftfit(course(clouds, times), tb.Priors(sigma=0.3))
    assert fit.diagnostics.chosen["time dependence"]
    assert tb.metrics.relative_error(fit.velocity(), 2 * np.pi * np.cos(np.pi * fit.data.time)[:, None]) < 0.2


@pytest.mark.parametrize("told", ["rates", "sizes"])
def test_driftfit_takes_growth_for_growth(told):
    """Two wells that no cell leaves, of which one grows at the rate 1.5."""
    times, rng = np.linspace(0, 1, 5), np.random.default_rng(0)
    sizes = (1 + np.exp(1.5 * times)) / 2
    data = course(
        [rng.normal(np.where(np.arange(200) < 100 / size, -2, 2), 0.3)[:, None] for size in sizes], times
    )
    right = data.x[:, 0] > 0
    known = (
        {"growth": 1.5 * right} if told == "rates" else {"population": dict(zip(times, sizes, strict=True))}
    )
    fit = driftfit(data, tb.Priors(sigma=0.4, **known))
    assert [fit.growth()[side].mean() for side in (~right, right)] == pytest.approx([0, 1.5], abs=0.3)
    assert (fit.paths([1], 2000, 0) > 0).mean() == pytest.approx(0.5, abs=0.06)
    assert fit.mass(1) == pytest.approx(sizes[-1], rel=0.1)


@pytest.mark.slow
def test_driftfit_tells_the_noise_of_measurement_from_the_cells_own():
    """A fork widens the cells' own spread, and not the measurement's."""
    simulation = tb.simulate("bistable", rng=100, n_times=8, n_cells=300)
    noise = 0.3 * np.random.default_rng(0).normal(size=simulation.data.x.shape)
    data, priors = simulation.data.replace(x=simulation.data.x + noise), simulation.priors
    full, plain = driftfit(data, priors), driftfit(data, priors, parts=["growth"])
    errors = [tb.metrics.relative_error(fit.velocity(), simulation.truth.velocity()) for fit in (full, plain)]
    assert full.diagnostics.chosen["measurement noise"]
    assert errors[0] < errors[1]


def test_driftfit_takes_a_jolt_to_each_snapshot_for_a_batch_effect():
    data = linear(n_times=7)
    jolts = 0.2 * np.random.default_rng(1).normal(size=(7, 2))
    fit = driftfit(data.replace(x=data.x + jolts[data.snapshot_of]))
    assert (fit.diagnostics.chosen["batch shifts"], fit.diagnostics.chosen["time dependence"]) == (1, 0)
    assert tb.metrics.relative_error(fit.velocity(), data.x @ PULL.T) < 0.3


def test_driftfit_gives_further_axes_their_own_gaussian_laws():
    data = linear(-np.diag([1.5, 0.6, 1.0, 1.0]), start=(2.0, -1.5, 0, 0), spread=0.1)
    drawn = driftfit(data, tb.Priors(sigma=0.5), n_components=2).marginal(0.75, 5000, 0)
    np.testing.assert_allclose(drawn.std(axis=0), data.clouds[3].std(axis=0), rtol=0.12)


def test_driftfits_intervals_hold_the_truth_and_narrow_with_more_cells():
    widths = []
    for n_cells in (12, 120):
        simulation = tb.simulate("bifurcation", rng=100, n_times=6, n_cells=n_cells)
        found = driftfit(simulation.data, simulation.priors, repeats=120).fate_intervals()
        true = simulation.truth.fates(repeats=400)
        undecided = true["up"].between(0.1, 0.9)
        assert ((found["low"] <= true) & (true <= found["high"]))["up"][undecided].mean() > 0.6
        widths.append((found["high"] - found["low"])["up"][undecided].mean())
    assert widths[1] < 0.7 * widths[0]


@pytest.mark.slow
def test_driftfit_adds_no_part_for_the_noise_of_its_own_paths_among_many_cells():
    simulation = tb.simulate("random-terrain", rng=2027, n_times=5, n_cells=10_000, dimension=10)
    fit = driftfit(simulation.data)
    assert not any(fit.diagnostics.chosen[part] for part in tb.estimator("driftfit").parts)
    assert tb.metrics.relative_error(fit.velocity(), simulation.truth.velocity()) < 0.2
