import numba
import numpy as np
import pytest
from scipy.stats import norm
from trajbench.simulators.fields import constant_rate, quadratic_well

import trajbench as tb
from trajbench.core.registry import scenarios

RATES, START = np.array([1.0, 3.0]), np.array([2.0, 1.0])


def ou_moments(t):
    decay = np.exp(-RATES * t)
    return START * decay, 0.16 * decay**2 + 0.25 * (1 - decay**2) / (2 * RATES)


def test_ou_snapshots_laws_and_paths_match_the_closed_form():
    simulation = tb.simulate("ou", rng=0, n_times=3, n_cells=40_000)
    paths = simulation.truth.paths([0.5, 1], 40_000, rng=1)
    for cells in (simulation.data.clouds[1], simulation.truth.marginal(0.5, 40_000, rng=2), paths[:, 0]):
        np.testing.assert_allclose(cells.mean(axis=0), ou_moments(0.5)[0], atol=0.006)
        np.testing.assert_allclose(cells.var(axis=0), ou_moments(0.5)[1], rtol=0.025)
    covariances = [np.cov(paths[:, 0, k], paths[:, 1, k])[0, 1] for k in range(2)]
    np.testing.assert_allclose(covariances, ou_moments(0.5)[1] * np.exp(-RATES / 2), atol=0.002)
    np.testing.assert_allclose(simulation.truth.velocity(), -RATES * simulation.data.x)


def test_ou_fates_match_the_closed_form():
    simulation = tb.simulate("ou", rng=0, n_times=3, n_cells=30, fates={"near": [0, 0], "far": [1.5, 0]})
    early = simulation.data.time < 1
    decay = np.exp(simulation.data.time[early] - 1)
    expected = norm.sf(0.75, simulation.data.x[early, 0] * decay, np.sqrt(0.125 * (1 - decay**2)))
    np.testing.assert_allclose(simulation.truth.fates(repeats=3000)["far"][early], expected, atol=0.03)


def potential(name, x):
    """Written for NumPy or PyTorch."""
    wells = scenarios()[name].fates.values()
    product = {"bistable": 1, "tristable": 4}[name]
    for well in wells:
        product = product * sum((x[:, k] - well[k]) ** 2 for k in range(4))
    return product


@pytest.mark.parametrize("name", ["bistable", "tristable"])
def test_the_drift_is_minus_the_gradient(name):
    x = np.random.default_rng(0).normal(size=(9, 4))
    slopes = [(potential(name, x + step) - potential(name, x - step)) / 2e-6 for step in 1e-6 * np.eye(4)]
    np.testing.assert_allclose(tb.simulate(name, rng=0).truth.drift(x, 0), -np.transpose(slopes), rtol=1e-5)


def test_bistable_growth():
    simulation = tb.simulate("bistable", rng=0)
    expected = 2.5 * (1 + np.tanh(2 * simulation.data.x[:, 0]))
    np.testing.assert_allclose(simulation.truth.growth(), expected)
    np.testing.assert_allclose(simulation.priors.growth, expected)


def test_family_sizes_follow_the_birth_death_law():
    truth = tb.simulate("ou", rng=0, birth=constant_rate(3), death=constant_rate(2), step=5e-3).truth
    rng = np.random.default_rng(0)
    sizes = np.array([len(truth.process.population(1, 1, rng)) for _ in range(2500)])
    assert truth.mass(1) == pytest.approx(np.e)
    assert sizes.mean() == pytest.approx(np.e, rel=0.1)
    assert (sizes == 0).mean() == pytest.approx(2 * (np.e - 1) / (3 * np.e - 2), abs=0.03)


def test_branching_agrees_with_weighted_paths():
    truth, rng = tb.simulate("bistable", rng=0).truth, np.random.default_rng(0)
    population, weighted = truth.process.population(0.75, 20_000, rng), truth.marginal(0.75, 20_000, rng)
    assert len(population) / 20_000 == pytest.approx(truth.mass(0.75), rel=0.05)
    assert (population[:, 0] > 0).mean() == pytest.approx((weighted[:, 0] > 0).mean(), abs=0.012)
    assert (weighted[:, 0] > 0).mean() > 0.8 > 0.35 > (truth.paths([0.75], 2000, rng)[:, 0, 0] > 0).mean()
    assert len(np.unique(weighted, axis=0)) == 20_000


def test_each_snapshot_is_its_own_population_and_rows_are_shuffled():
    data = tb.simulate("ou", rng=0, n_times=2, n_cells=300, duration=1e-3, sigma=1e-6).data
    assert tb.metrics.wasserstein(*data.clouds) > 0.05  # the same cells would have moved by 0.004
    assert abs(np.corrcoef(np.arange(len(data)), data.time)[0, 1]) < 0.12


def test_one_seed_gives_one_result_on_any_number_of_threads():
    threaded = tb.simulate("bistable", rng=3, n_cells=400, n_times=3).data.x
    numba.set_num_threads(1)
    try:
        assert np.array_equal(tb.simulate("bistable", rng=3, n_cells=400, n_times=3).data.x, threaded)
    finally:
        numba.set_num_threads(numba.config.NUMBA_NUM_THREADS)
    assert not np.array_equal(tb.simulate("bistable", rng=4, n_cells=400, n_times=3).data.x, threaded)


@pytest.mark.parametrize("name", tb.scenario_names())
def test_every_scenario_is_consistent(name):
    simulation = tb.simulate(name, rng=0)
    data, priors = simulation.data, simulation.priors.matched_to(simulation.data)
    shape = {"sparse": (50, 20), "dense": (6, 500)}.get(name.rpartition("-")[2], (11, 100))
    assert (len(data.times), len(data.clouds[0])) == shape
    assert data.time[priors.root] == 0
    assert not np.isin(simulation.held_out, data.times).any()
    for fate, rows in (priors.terminal or {}).items():
        assert (simulation.truth.fates(repeats=1)[fate][rows] == 1).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"drift": quadratic_well([0, 0], 1e5)}, "diverged"),
        ({"birth": constant_rate(1e4)}, "population passes"),
        ({"n_times": 1}, "n_times"),
        ({"n_cells": 10**8}, "limit"),
        ({"sigma": -1}, "sigma"),
        ({"start": [0, 0, 0]}, "3 features where 2"),
    ],
)
def test_a_bad_scenario_stops_with_the_cause(changes, message):
    with pytest.raises(tb.InputError, match=message):
        tb.simulate("ou", rng=0, **changes)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bistable", "tristable"])
def test_paths_agree_with_torchsde(name):
    import torch
    import torchsde

    class Landscape:
        noise_type, sde_type = "diagonal", "ito"

        def f(self, t, x):
            return -torch.func.grad(lambda x: potential(name, x).sum())(x)

        def g(self, t, x):
            return torch.full_like(x, 0.5)

    scenario, n = scenarios()[name], 6000
    times = np.linspace(0, scenario.duration, 5)
    start = torch.tensor(np.random.default_rng(0).normal(0, scenario.spread, (n, 4)))
    noise = torchsde.BrownianInterval(0.0, scenario.duration, (n, 4), dtype=torch.float64, entropy=0)
    theirs = (
        torchsde.sdeint(Landscape(), start, torch.tensor(times), noise, "euler", 1e-3).numpy().swapaxes(0, 1)
    )
    ours, noisier = (tb.simulate(name, rng=0, sigma=sigma).truth.paths(times, n, 1) for sigma in (0.5, 0.7))
    assert abs(tb.metrics.path_energy(ours, theirs)) < 1e-3 < tb.metrics.path_energy(noisier, theirs)
    np.testing.assert_allclose(ours.std(axis=0), theirs.std(axis=0), rtol=0.06)
