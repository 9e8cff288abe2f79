from pathlib import Path

import numpy as np
import pytest
from scipy.stats import spearmanr
from trajbench.simulators import Counts, Kinetics
from trajbench.simulators.fields import linear

import trajbench as tb
from trajbench.core.registry import scenarios

GALLERY = (Path(__file__).parents[2] / "docs" / "gallery.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", tb.scenario_names())
def test_every_scenario_is_consistent_and_leaks_nothing(name):
    simulation = tb.simulate(name, rng=0)
    data, truth, priors = simulation.data, simulation.truth, simulation.priors.matched_to(simulation.data)
    time, chance = truth.pseudotime(), 4.5 / np.sqrt(len(data))
    assert f"| `{name}` | {scenarios()[name].summary} | {simulation.identifies} |" in GALLERY
    assert len(simulation.identifies) > 20
    assert data.labels is data.cell_names is data.gene_names is None
    assert (data.time is None) == scenarios()[name].design.pooled
    assert time[priors.root] == 0
    assert not np.isin(simulation.held_out, data.times).any()
    assert truth.velocity().shape == data.x.shape
    assert truth.paths([0, time.max()], 3, rng=0).shape == (3, 2, data.dim)

    secrets = [time]
    if "fates" in truth.offers:
        fates = truth.fates(repeats=2)
        assert all((fates[fate][rows] == 1).all() for fate, rows in priors.terminal.items())
        secrets += [column for column in fates.to_numpy().T if np.ptp(column)]
    for secret in secrets:
        assert abs(spearmanr(secret, np.arange(len(data))).statistic) < chance
        assert abs(spearmanr(secret[1:], secret[:-1]).statistic) < chance
    for output in {"fates", "gene_velocity", "lineage", "topology", "aligned", "migration"} - truth.offers:
        with pytest.raises(tb.NotOffered):
            getattr(truth, output)()


def test_designs():
    assert [len(c) for c in tb.simulate("bistable-sparse", rng=0).data.clouds] == [20] * 50
    assert [len(c) for c in tb.simulate("tristable-dense", rng=0).data.clouds] == [500] * 6
    simulation = tb.simulate("ou", rng=0, times=[0.2, 0.3, 1], n_cells=[3, 1, 2], held_out=[0.9])
    assert np.sort(simulation.data.time).tolist() == [0.2, 0.2, 0.2, 0.3, 1, 1]
    assert simulation.held_out.tolist() == [0.9]


def test_paths_start_from_the_first_snapshots_law():
    simulation = tb.simulate("bistable", rng=0, times=[0.5, 0.75], n_cells=2000)
    starts = simulation.truth.paths([0.5, 0.75], 2000, rng=0)[:, 0]
    assert abs(tb.metrics.energy(starts, simulation.data.clouds[0])) < 0.005


def test_each_snapshot_is_its_own_population():
    data = tb.simulate("ou", rng=0, n_times=2, n_cells=300, duration=1e-3, sigma=1e-6).data
    assert tb.metrics.wasserstein(*data.clouds) > 0.05  # the same cells would have moved by 0.004


def test_each_seed_has_its_own_landscape_whose_wells_all_draw_cells():
    simulations = [tb.simulate("random-landscape", rng=seed, n_times=2, n_cells=500) for seed in range(12)]
    assert len({(s.data.dim, len(s.truth.process.fates)) for s in simulations}) > 4
    assert all(len(s.priors.terminal) == len(s.truth.process.fates) for s in simulations)
    assert tb.simulate("random-landscape", rng=0, sigma=0.123).priors.sigma == 0.123


@pytest.mark.parametrize("name", ["bistable", "three-gene-tigon"])
def test_the_quality_of_priors_changes_only_the_priors(name):
    exact, noisy, wrong, absent = (
        tb.simulate(name, rng=0, priors=q) for q in ("exact", "noisy", "wrong", "absent")
    )
    assert all(np.array_equal(s.data.x, exact.data.x) for s in (noisy, wrong, absent))
    assert absent.priors.given == ()
    assert exact.priors.given == noisy.priors.given == wrong.priors.given
    agreement = [
        tb.metrics.growth_correlation(s.priors.growth, exact.truth.growth()) for s in (exact, noisy, wrong)
    ]
    assert agreement == pytest.approx([1, 0.8, -1], abs=0.15)
    assert wrong.priors.sigma == pytest.approx(3 * exact.priors.sigma)
    assert wrong.data.time[wrong.priors.root] == wrong.data.times[-1]
    fate = next(iter(exact.priors.terminal))
    kept = [
        np.isin(s.priors.terminal[fate], exact.priors.terminal[fate]).mean() for s in (exact, noisy, wrong)
    ]
    assert kept[0] > kept[1] > kept[2]


@pytest.mark.parametrize(("sigma", "growth"), [(3, 1), (1, 0), (1, -2)])
def test_a_factor_changes_only_its_own_prior(sigma, growth):
    exact, told = (
        tb.simulate("bistable", rng=0, n_cells=20, **factors)
        for factors in ({}, {"sigma_factor": sigma, "growth_factor": growth})
    )
    assert np.array_equal(told.data.x, exact.data.x)
    assert (told.priors.sigma, told.priors.root) == (sigma * exact.priors.sigma, exact.priors.root)
    np.testing.assert_allclose(told.priors.growth, growth * exact.truth.growth())
    logs = [np.log(list(s.priors.population.values())) for s in (exact, told)]
    np.testing.assert_allclose(logs[1], growth * logs[0], atol=1e-12)


def test_any_process_takes_any_observation_and_any_kinetics():
    kinetics = Kinetics(
        transcription=lambda x: 30 * x[:, :3], splicing=[3, 4, 5], degradation=[2, 2, 2], burst_size=2
    )
    simulation = tb.simulate(
        "stvcr-3d", rng=0, n_cells=30, kinetics=kinetics, observation=Counts(n_genes=40), spot_size=1.0
    )
    data, truth = simulation.data, simulation.truth
    assert data.spliced.shape == truth.gene_velocity().shape == (len(data), 40)
    assert truth.migration().shape == data.spatial.shape
    np.testing.assert_allclose(truth.fates(repeats=3).sum(axis=1), 1)


def counting(function, calls):
    return lambda x: (calls.append(len(x)), function(x))[1]


@pytest.mark.parametrize(
    ("setting", "function", "message"),
    [
        ("drift", lambda x: x**3, "diverged before time 0.[01]"),
        ("drift", lambda x: 40 * x, "diverged"),
        ("birth", lambda x: 20 + 0 * x[:, 0], "population passes"),
        ("death", lambda x: 50 + 0 * x[:, 0], "dies out"),
        ("birth", lambda x: x[:, 1], "rate is negative"),
    ],
)
def test_an_explosion_is_found_before_the_cells_are_simulated(setting, function, message):
    calls = []
    with pytest.raises(tb.InputError, match=message):
        tb.simulate("ou", rng=0, n_cells=500_000, **{setting: counting(function, calls)})
    assert max(calls) <= 256


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("ou", {"drift": linear(-1e5 * np.eye(2))}, "diverged"),
        ("ou", {"drift": lambda x: x[:, 0]}, "start has 2 axes, but drift and migration give 1"),
        ("ou", {"drift": lambda x: np.ones(2)}, "a row for each cell"),
        ("ou", {"drift": "x"}, "must be a function"),
        ("ou", {"start": [0]}, "needs 2 axes"),
        ("ou", {"n_times": 1}, "n_times"),
        ("ou", {"n_cells": 10**8}, "limit"),
        ("ou", {"n_times": 10**9}, "limit"),
        ("ou", {"n_cells": [1, 2]}, "2 entries, but there are 11"),
        ("ou", {"times": [0, 2]}, "end at the duration"),
        ("ou", {"held_out": [0.5]}, "between the observed times"),
        ("ou", {"sigma": -1}, "sigma"),
        ("ou", {"sigma_factor": 0}, "sigma_factor"),
        ("ou", {"step": 1e-12}, "step"),
        ("ou", {"priors": "noizy"}, "Did you mean 'noisy'"),
        ("ou", {"fates": {"a": [0, 0, 0]}}, "centres in fates"),
        ("ou", {"fates": 3}, "fates cannot be 3"),
        ("ou", {"axes": 3}, "axes must be some of 0 to 1"),
        ("ou", {"observation": "counts"}, "must be a trajbench.simulators Observation"),
        ("bifurcation-counts", {"dropout": 1.5}, "dropout must be from 0 to 0.95"),
        ("splicing", {"n_genes": 50}, "at least 100"),
        ("wave", {"pooled": True}, "cannot be pooled"),
    ],
)
def test_a_bad_scenario_stops_with_the_cause(name, changes, message):
    with pytest.raises(tb.InputError, match=message):
        tb.simulate(name, rng=0, **changes)


@pytest.mark.parametrize("name", ["bistable", "three-gene-tigon", "random-landscape"])
def test_added_dimensions_are_stationary_noise_and_change_nothing_else(name):
    plain, wide = (tb.simulate(name, rng=0, n_cells=20, **more) for more in ({}, {"dimension": 9}))
    dim, (start, end) = plain.data.dim, plain.data.times[[0, -1]]
    first, last = (wide.truth.marginal(t, 1500, rng=0) for t in (start, end))
    assert wide.data.dim - dim >= 4
    assert tb.metrics.energy(first[:, dim:], last[:, dim:]) < 0.02 * first[:, dim:].std()
    true = plain.truth.marginal(end, 1500, rng=1)
    assert tb.metrics.energy(last[:, :dim], true) < 0.02 * true.std()
